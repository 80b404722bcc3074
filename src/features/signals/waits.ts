import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import type { Activities } from '../../domain/control.js';
import type { ToolFrom } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { firstIdAt, timeOfId, timestamp } from '../../domain/scalars.js';
import { MAX_SIGNAL_KEY_CHARS } from '../../domain/signal.js';
import { contextValue, fillText, referenceOf } from '../../domain/template.js';
import {
  type Execution,
  type ExecutorResult,
  type Executors,
  type Park,
  type Resumption,
  familyOf,
} from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { Signals, topicOfSignal } from './signals.js';

const DELETE_EVERY_MS = 600_000;

/** `got` is the id of the signal that the call has been given. */
const Memo = z.object({
  topic: z.string(),
  until: z.number(),
  detail: z.string(),
  got: z.string().optional(),
});

/** Makes the calls of `wait` tools. */
@Injectable()
export class SignalWaits implements WorkerPlugin {
  readonly executors: Executors = { wait: { resume, run: (execution) => this.#run(execution) } };
  readonly activities: Partial<Activities> = { takeSignal: (sent) => this.signals.takeFromWorkflow(sent) };
  readonly chores = [new Chore('signals', DELETE_EVERY_MS, (stop) => this.signals.deleteOld(stop))];

  constructor(
    private readonly store: Store,
    private readonly signals: Signals,
  ) {}

  async #run({ step, perform }: Execution<ToolFrom<'wait'>>): Promise<ExecutorResult | Park> {
    const { signal: name, key: template, wait_ms } = step.tool.source;
    if (!step.isResumed) {
      const key = template && fillKey(template, { arguments: step.arguments, context: step.context });
      // The model is not shown the run's context, so it is not shown a key that comes of it.
      const isShown = key !== undefined && !template?.includes('${context.');
      const detail = `the signal ${name}${isShown ? ` with the key ${JSON.stringify(key)}` : ''}`;
      const memo = { topic: topicOfSignal(step.tenant, name, key), until: Date.now() + wait_ms, detail };
      return { kind: 'parked', reason: 'wait', memo };
    }
    const { got, until, detail } = Memo.parse(step.memo);
    if (got === undefined)
      return { kind: 'failed', text: `Nothing came: the wait for ${detail} ended at ${timestamp(until)}.` };
    const signal = await this.store.db
      .selectFrom('signals')
      .select('data')
      .where('id', '=', got)
      .executeTakeFirst();
    if (!signal)
      return { kind: 'failed', text: 'The signal came, but so long ago that its data has been deleted.' };
    const data = unpack(signal.data) ?? 'The signal came, with no data.';
    return perform(() => Promise.resolve(typeof data === 'string' ? data : JSON.stringify(data)));
  }
}

async function resume(change: RunChange, row: StepRow): Promise<Resumption | undefined> {
  if (row.memo === null) return undefined;
  const memo = Memo.parse(unpack(row.memo));
  const { topic, until, detail } = memo;
  if (memo.got !== undefined) return { kind: 'resumed' };
  await change.lockName(topic);
  const got = await findNextSignal(change, topic);
  if (got) return { kind: 'resumed', memo: { ...memo, got } };
  return change.now >= until
    ? { kind: 'resumed' }
    : { kind: 'waiting', wait: { kind: 'signal', until, topic, detail } };
}

/**
 * The oldest signal that the run has not had. A sub-agent or a replay also gets those that came before it was made,
 * back to when the first run of its family was submitted.
 */
async function findNextSignal(change: RunChange, topic: string): Promise<string | undefined> {
  const runIds = change.chain.map(({ run }) => run.id);
  const signals = change.db
    .selectFrom('signals')
    .select('id')
    .where('topic', '=', topic)
    .where('id', '>=', firstIdAt('sig', timeOfId(familyOf(change))))
    .where((eb) => eb.or([eb('run_id', 'is', null), eb('run_id', 'in', runIds)]))
    .orderBy('id');
  if (!(await signals.limit(1).executeTakeFirst())) return undefined;
  const had = await signalsHadBy(change);
  return (await signals.limit(had.size + 1).execute()).find(({ id }) => !had.has(id))?.id;
}

/** Those that the run has been given, and those that its family had used up before the run was made. */
async function signalsHadBy(change: RunChange): Promise<Set<unknown>> {
  const { db, run } = change;
  const family = familyOf(change);
  const runs = db.selectFrom('runs').select('id');
  const roots = runs.where('id', '=', family).unionAll(runs.where('first_original_id', '=', family));
  const calls = await db
    .selectFrom('steps')
    .select('memo')
    .where('run_id', 'in', roots.unionAll(runs.where('root_run_id', 'in', roots)))
    .where('memo', 'is not', null)
    .where((eb) =>
      eb.or([
        eb('run_id', '=', run.id),
        eb.and([eb('status', '=', 'completed'), eb('ended_at', '<=', run.created_at)]),
      ]),
    )
    .execute();
  return new Set(calls.map(({ memo }) => unpack(memo)?.got));
}

/** Throws a `Refusal` for a key that no signal could have. */
function fillKey(template: string, values: JsonObject): string {
  const key = fillText(template, (placeholder) => {
    const path = referenceOf(placeholder);
    const value = contextValue(values, path);
    if (['string', 'number', 'boolean'].includes(typeof value)) return value;
    throw Refusal.ofField(
      path.replace(/^arguments\./, ''),
      'it says which signal to wait for, so it must be text or a number',
    );
  });
  if (key.length <= MAX_SIGNAL_KEY_CHARS) return key;
  throw new Refusal('invalid_request', `A signal’s key has at most ${MAX_SIGNAL_KEY_CHARS} characters.`);
}
