import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { stringify } from 'safe-stable-stringify';
import type { Direction, RunError } from '../domain/control.js';
import type { AgentDefinition } from '../domain/definition.js';
import { checkValue } from '../checks/checks.js';
import { parseKeepingDigits } from '../domain/json.js';
import { Refusal, describeFields } from '../domain/refusal.js';
import { isFinished } from '../domain/step.js';
import { cutMiddle } from '../domain/text.js';
import { admit, fallShort, makeReady } from '../runs/admission.js';
import { readOutput } from '../runs/answer.js';
import { definitionOf } from '../runs/definitions.js';
import { fitInTree } from '../runs/funds.js';
import { lastStepOf } from '../runs/journal.js';
import { type KeyedCall, findKeyed, openKeyed, outcomeOf } from '../runs/keyed-calls.js';
import { markMessagesRead } from '../runs/messages.js';
import { doom, reasonToStop } from '../runs/progress.js';
import { recoveryOf, remember } from '../runs/recovery.js';
import type { Services } from '../runs/services.js';
import { stopRunsBelow } from '../runs/tree.js';
import { orderOf } from '../runs/turn.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { Program } from './program.js';
import { startProgram } from './start.js';
import { withStrategyTools } from './tools.js';

const MAX_ERROR_CHARS = 4000;
const MAX_WARNINGS = 100;
const FREE_CALL = { price: { input: 0, output: 0 }, inputTokens: 0, outputTokens: 0 };

// Without these, each step of a long run would go through all the steps before it.
const programs = new LRUCache<string, Program>({ max: 500, ttl: 10 * 60_000, ttlAutopurge: true });

/** Gives a directed run's program the outcomes that have come, and opens the calls that it then makes. */
export async function direct(services: Services, runId: string): Promise<Direction> {
  const { store } = services;
  const program = programs.get(runId) ?? (await begin(services, runId));
  if ('kind' in program) return program;
  // While it is in use, another attempt must make its own.
  programs.delete(runId);

  for (;;) {
    const calls = await program.waitingCalls();
    const steps = await findKeyed(store.db, runId, calls);
    const answered = calls.flatMap((call) => {
      const row = steps.get(call.key);
      return row && isFinished(row) ? [{ call, row }] : [];
    });
    // All are read first, so that the program gets them together, as it would with no blob to wait for.
    const outcomes = await Promise.all(
      answered.map(async ({ call, row }) => [call, await outcomeOf(store.blobs, row)] as const),
    );
    for (const [call, outcome] of outcomes) program.deliver(call, outcome);
    if (answered.length > 0) continue;
    const hasNewCall = calls.some(({ key }) => (steps.get(key)?.status ?? 'cancelled') === 'cancelled');
    const next = await store.changeRun(runId, (change) =>
      record(services, change, program, { calls, hasNewCall }),
    );
    if (next?.kind === 'calls') programs.set(runId, program);
    if (next) return next;
  }
}

async function begin(services: Services, runId: string): Promise<Program | Direction> {
  const { store, config } = services;
  for (;;) {
    const admitted = await store.changeRun(
      runId,
      async (change) => (await admit(change, config)) ?? change.run,
    );
    if ('id' in admitted) {
      return startProgram(services, admitted).catch((error: unknown) => {
        if (!(error instanceof Refusal)) throw error;
        return store.changeRun(runId, (change) =>
          fail(change, { code: 'strategy_failed', message: error.message }),
        );
      });
    }
    const held = 'run' in admitted ? await makeReady(services, admitted) : admitted;
    if (held) return held;
  }
}

/** Returns nothing if a call has ended meanwhile. */
async function record(
  { config }: Services,
  change: RunChange,
  program: Program,
  { calls, hasNewCall }: { calls: KeyedCall[]; hasNewCall: boolean },
): Promise<Direction | undefined> {
  const { db, run } = change;
  if (run.answer_step !== null) return { kind: 'answer', step: run.answer_step };
  const stopped = reasonToStop(run);
  if (stopped) return stopped;
  publish(change, program.plan);
  const definition = await definitionOf(db, run);
  const { ending } = program;
  if (ending && 'error' in ending)
    return fail(change, { ...ending.error, message: config.secrets.redact(ending.error.message) });
  // A call that was made and never awaited still runs to its end.
  if (ending && calls.length === 0) {
    const step = await lastStepOf(db, run.id);
    for (const { code, message } of program.warnings.slice(0, MAX_WARNINGS))
      change.emit('warning', {
        step,
        code,
        message: cutMiddle(config.secrets.redact(message), MAX_ERROR_CHARS),
      });
    return answer(change, definition, ending.output);
  }

  if (hasNewCall) {
    const { pause } = recoveryOf(change);
    if (pause && run.shortfall !== null && (pause.until ?? Infinity) > change.now)
      return {
        kind: 'out_of_budget',
        ...(pause.until !== null && { retryAfterMs: pause.until - change.now }),
      };
    // No model call need ever come to find that the working time is used.
    const fit = fitInTree(change, FREE_CALL, { isTurn: false });
    if ('of' in fit) return fallShort(change, fit);
  }
  const rows = await openKeyed(change, calls);
  if (rows.some(isFinished)) return undefined;
  const agent = { ...definition, tools: withStrategyTools(definition) };
  const open = rows.map(({ step, name }) => ({ step, gate: null, ...orderOf(agent, unpack(name)) }));
  return { kind: 'calls', calls: open.sort((a, b) => a.step - b.step) };
}

function publish(change: RunChange, plan: string | undefined): void {
  const planHash = plan && createHash('sha256').update(plan).digest('base64url');
  if (!plan || planHash === recoveryOf(change).planHash) return;
  remember(change, { planHash });
  change.emit('plan.updated', { plan: JSON.parse(plan) });
}

/** Its own tool calls in flight are let finish, so that none is left in doubt. */
async function fail(change: RunChange, { code, message }: RunError): Promise<Direction> {
  await stopRunsBelow(change);
  return doom(change, { code, message: cutMiddle(message, MAX_ERROR_CHARS) });
}

/** As a model's answer would be, so that the thread's next run reads it as one. */
async function answer(
  change: RunChange,
  { strategy, output_schema: schema }: AgentDefinition,
  returned: unknown,
): Promise<Direction> {
  const isText = typeof returned === 'string';
  const text = isText
    ? returned
    : (stringify.configure({ deterministic: false })(returned ?? null) ?? 'null');
  const value: unknown = isText ? returned : parseKeepingDigits(text);
  const { tenant } = change.run;
  const output = schema
    ? change.tx.outside('answer', async () => {
        const fits = await checkValue(schema, value, tenant);
        return !fits.ok && isText ? readOutput(text, schema, tenant) : fits;
      })
    : { ok: true as const, value };
  if (!output.ok) {
    const message = `The output does not fit output_schema: ${describeFields(output.errors).join('; ')}`;
    return fail(change, { code: 'output_invalid', message });
  }

  const step = (await lastStepOf(change.db, change.run.id)) + 1;
  await change.db
    .insertInto('steps')
    .values({
      ...{ ...change.owner, step, turn_step: step, kind: 'model', name: pack(strategy), status: 'completed' },
      ...{ started_at: change.now, ended_at: change.now },
      reply: pack({ provider: 'perdure', model: strategy, text, calls: [], stop: 'end' }),
      output: output.value === text ? null : pack(output.value),
    })
    .execute();
  await markMessagesRead(change, step);
  change.update({ answer_step: step });
  return { kind: 'answer', step };
}
