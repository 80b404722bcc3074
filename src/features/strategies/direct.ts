import { hash } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { stringify } from 'safe-stable-stringify';
import type { Direction, Outcome, RunError } from '../../domain/control.js';
import type { AgentDefinition } from '../../domain/definition.js';
import { parseKeepingDigits } from '../../domain/json.js';
import { Refusal, describeFields } from '../../domain/refusal.js';
import { isFinished } from '../../domain/step.js';
import { cutMiddle } from '../../domain/text.js';
import {
  Admission,
  type Executors,
  type KeyedCall,
  LiveConfig,
  type Plugin,
  admit,
  definitionOf,
  failRun,
  fallShort,
  findKeyed,
  fitInTree,
  getPlan,
  lastStepOf,
  markMessagesRead,
  openKeyed,
  openStep,
  openingCalls,
  openingStepsOf,
  orderOf,
  outcomeOf,
  reasonToStop,
  recoveryOf,
  remember,
  stopRunsBelow,
  workspaceAt,
} from '../../kernel/index.js';
import { checkValue } from '../../platform/checks/checks.js';
import { readOutput } from '../../platform/checks/output.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { pack, unpack } from '../../platform/store/tables.js';
import type { Resumed } from './director.js';
import { endedPlan } from './ended-plan.js';
import { type Program, startProgram } from './program.js';

const MAX_ERROR_CHARS = 4000;
const MAX_WARNINGS = 100;
const FREE_CALL = { price: { input: 0, output: 0 }, inputTokens: 0, outputTokens: 0 };

// Programs are cached, or each step of a long run would replay all the steps before it.
const programs = new LRUCache<string, Program>({ max: 500, ttl: 10 * 60_000, ttlAutopurge: true });

/** Runs the programs of directed runs, and makes the calls that only a program can. */
@Injectable()
export class DirectedRuns implements Plugin {
  readonly executors: Executors = {
    // Such a call is claimed only after its approval.
    confirm: {
      run: ({ step }) =>
        Promise.resolve({
          kind: 'returned',
          text: 'Approved.',
          report: { output: step.arguments.value ?? null, changed: [], conflicts: [] },
        }),
    },
    restore: {
      run: async ({ step, workspace }) => {
        // To a program, the run starts with the files that its opening calls have left.
        const start = (await openingStepsOf(this.store.db, step.run.id)).at(-1)?.step ?? 0;
        const after = Math.max(start, Number(step.arguments.after_step));
        const { tree } = await workspaceAt(this.store.db, step.run, after);
        await workspace?.replace(() => Promise.resolve(tree));
        return { kind: 'returned', text: 'The files are as they were.' };
      },
    },
  };

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly admission: Admission,
  ) {}

  async beforeRunEnd(change: RunChange, { status }: Outcome): Promise<void> {
    const { db, run } = change;
    if (status === 'completed' || recoveryOf(change).planHash === undefined) return;
    const { plan } = await getPlan(db, run.tenant, run.id);
    const { strategy } = await definitionOf(db, run);
    if (plan !== null) publish(change, JSON.stringify(endedPlan(strategy, plan, status)));
  }

  /**
   * Gives a directed run's program the outcomes that have come, and opens the calls that it then makes.
   * `recorded` is for a run that repeats a recording, whose steps are not in the store.
   */
  async direct(runId: string, recorded?: Resumed): Promise<Direction> {
    const { store } = this;
    const program = programs.get(runId) ?? (await this.#begin(runId, recorded));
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
        this.#record(change, program, { calls, hasNewCall }),
      );
      if (next?.kind === 'calls') programs.set(runId, program);
      if (next) return next;
    }
  }

  async #begin(runId: string, recorded?: Resumed): Promise<Program | Direction> {
    const { store } = this;
    const config = this.live.current;
    for (;;) {
      const admitted = await store.changeRun(
        runId,
        async (change) => (await admit(change, config)) ?? (await openingCalls(change)) ?? change.run,
      );
      if ('id' in admitted) {
        return startProgram(store.db, config, admitted, recorded).catch((error: unknown) => {
          if (!(error instanceof Refusal)) throw error;
          return store.changeRun(runId, (change) =>
            fail(change, { code: 'strategy_failed', message: error.message }),
          );
        });
      }
      const held = 'run' in admitted ? await this.admission.makeReady(admitted) : admitted;
      if (held) return held;
    }
  }

  /** Returns nothing if a call has ended meanwhile. */
  async #record(
    change: RunChange,
    program: Program,
    { calls, hasNewCall }: { calls: KeyedCall[]; hasNewCall: boolean },
  ): Promise<Direction | undefined> {
    const config = this.live.current;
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
          kind: 'parked',
          reason: 'budget',
          ...(pause.until !== null && { retryAfterMs: pause.until - change.now }),
        };
      // The working time is checked here, since a directed run may never make a model call.
      const fit = fitInTree(change, FREE_CALL, { isTurn: false });
      if ('of' in fit) return fallShort(change, fit);
    }
    const rows = await openKeyed(change, calls);
    if (rows.some(isFinished)) return undefined;
    const open = rows.map(({ step, name }) => ({
      step,
      gate: null,
      ...orderOf(config, definition, unpack(name)),
    }));
    return { kind: 'calls', calls: open.sort((a, b) => a.step - b.step) };
  }
}

function publish(change: RunChange, plan: string | undefined): void {
  const planHash = plan && hash('sha256', plan, 'base64url');
  if (!plan || planHash === recoveryOf(change).planHash) return;
  remember(change, { planHash });
  change.emit('plan.updated', { plan: JSON.parse(plan) });
}

/** Fails the run. Its own tool calls in flight may finish, so that none is left in doubt. */
async function fail(change: RunChange, { code, message }: RunError): Promise<Direction> {
  await stopRunsBelow(change);
  return failRun(change, { code, message: cutMiddle(message, MAX_ERROR_CHARS) });
}

/** Stores the output as a model's answer, so that the thread's next run reads it as one. */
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
  await openStep(change, {
    step,
    turn_step: step,
    kind: 'model',
    name: pack(strategy),
    status: 'completed',
    started_at: change.now,
    ended_at: change.now,
    reply: pack({ provider: 'perdure', model: strategy, text, calls: [], stop: 'end' }),
    output: output.value === text ? null : pack(output.value),
  });
  await markMessagesRead(change, step);
  change.update({ answer_step: step });
  return { kind: 'answer', step };
}
