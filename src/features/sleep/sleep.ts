import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import type { ToolSpec } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import { timestamp, toIsoTime } from '../../domain/scalars.js';
import { toJsonSchema } from '../../domain/tool-schema.js';
import { faultOfWakeTime } from '../../domain/wait.js';
import {
  type Execution,
  type ExecutorResult,
  type Executors,
  type Park,
  type Plugin,
  type Resumption,
  clockOf,
  messagesTopicOf,
} from '../../kernel/index.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type Db, type RunRow, type StepRow, unpack } from '../../platform/store/tables.js';

declare module '../../domain/definition.js' {
  interface ToolSources {
    sleep: object;
  }
}

const Asked = z.object({
  seconds: z.number().min(0).optional(),
  until: z.string().optional().describe('ISO time'),
});

export const SLEEP: ToolSpec = {
  name: 'sleep',
  description: 'Wait, at no cost. Call it alone.',
  parameters: toJsonSchema(Asked),
  hasOwnSchema: true,
  effect: 'read',
  requires_approval: false,
  timeout_ms: 60_000,
  source: { type: 'sleep' },
};

/** `inputs` counts the messages that the run and those above it had when the sleep began. */
const Memo = z.object({ until: z.number(), inputs: z.number(), reason: z.string().optional() });

const WOKEN_BY_OWN_MESSAGE = 'A message has come for this run.';
const WOKEN_FROM_ABOVE =
  'A message has come for the agent that you work for, which cannot read it until you have finished.';

/** A sleep is a parked call, whose deadline is fixed once and kept on its step. */
@Injectable()
export class Sleeps implements Plugin {
  readonly executors: Executors = { sleep: { resume, run: (execution) => this.#run(execution) } };

  constructor(private readonly store: Store) {}

  async #run({ step }: Execution): Promise<ExecutorResult | Park> {
    if (step.isResumed) {
      const { reason } = Memo.parse(step.memo);
      return wokenAt(Date.now(), reason);
    }
    const until = wakeTimeOf(Asked.parse(step.arguments), clockOf(step.run, Date.now()));
    return {
      kind: 'parked',
      reason: 'wait',
      memo: { until, inputs: (await inputsOf(this.store.db, step.run)).length },
      inRehearsal: wokenAt(until),
    };
  }
}

function wokenAt(now: number, reason?: string): ExecutorResult {
  const woken = { now: timestamp(now), ended_early: reason !== undefined, reason };
  return { kind: 'returned', text: JSON.stringify(woken) };
}

async function resume(change: RunChange, row: StepRow): Promise<Resumption | undefined> {
  if (row.memo === null) return undefined;
  const memo = Memo.parse(unpack(row.memo));
  if (change.now >= memo.until) return { kind: 'resumed' };
  const inputs = await inputsOf(change.db, change.run);
  const hasUnread = inputs.some(({ run_id, step }) => run_id === row.run_id && step === null);
  // Code cannot read a message, so one that came before its sleep must not end it.
  if (inputs.length <= memo.inputs && !(hasUnread && row.call_key === null))
    return {
      kind: 'waiting',
      wait: { kind: 'time', until: memo.until, topic: messagesTopicOf(change), detail: 'the end of a sleep' },
    };
  return { kind: 'resumed', memo: { ...memo, reason: hasUnread ? WOKEN_BY_OWN_MESSAGE : WOKEN_FROM_ABOVE } };
}

function inputsOf(db: Db, run: RunRow) {
  return db
    .selectFrom('messages')
    .select(['run_id', 'step'])
    .where('run_id', 'in', [...unpack(run.lineage), run.id])
    .where('kind', '=', 'input')
    .execute();
}

const Time = z.union([z.iso.datetime({ offset: true, local: true }), z.iso.date()]);

/** Throws a `Refusal`. A time that names no zone is in UTC. */
export function wakeTimeOf({ seconds, until }: z.infer<typeof Asked>, now: number): number {
  // Some models fill in every argument, with zero or nothing in the one that they do not mean.
  if (until ? seconds : seconds === undefined)
    throw new Refusal('invalid_request', 'Give either `seconds` or `until`.');
  const field = until ? 'until' : 'seconds';
  const text = until && toIsoTime(until);
  if (text && !Time.safeParse(text).success)
    throw Refusal.ofField(field, `expected a time such as ${timestamp(now)}, which is now`);
  const time = text
    ? Date.parse(/T[\d:.]+$/.test(text) ? `${text}Z` : text)
    : now + Math.ceil((seconds ?? 0) * 1000);
  const fault = faultOfWakeTime(time, now);
  if (fault) throw Refusal.ofField(field, fault);
  return time;
}
