import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import type { InnerCalls } from '../../domain/control.js';
import { JsonObject, parseJson } from '../../domain/json.js';
import { isFinished } from '../../domain/step.js';
import { knownNames } from '../../domain/text.js';
import {
  type ClaimedToolStep,
  type KeyedCall,
  MADE_CALL_COLUMNS,
  Suspended,
  asInnerCalls,
  describeMadeCalls,
  findKeyed,
  getStep,
  holdsClaim,
  isHeldUp,
  isSameCall,
  lastStepOf,
  mayHaveGoneOut,
  openInnerCalls,
  openKeyed,
  outcomeOf,
  waitOnRun,
  wasMade,
} from '../../kernel/index.js';
import type { Answerer } from '../../platform/sandbox/execute.js';
import { Store } from '../../platform/store/store.js';
import { type Db, type StepRow, unpack } from '../../platform/store/tables.js';

/** Keeps a turn well inside the size of a Temporal history. */
const MAX_CALLS = 1000;
/** How long a script stays alive for an answer while its run waits. */
const PARKED_MS = 1000;
const MAX_WAIT_MS = 10 * 60_000;

const Request = z
  .array(z.object({ name: z.string().max(128), arguments: JsonObject }))
  .max(MAX_CALLS, `at most ${MAX_CALLS} calls`);

const DIVERGED =
  'The script was started again after a wait or a crash, and this call is not the one that it made before. ' +
  'Its calls must not depend on the time, on chance or on threads.';

class Refused extends Error {}

/** Answers the calls that a script in the sandbox makes to tools and agents. */
@Injectable()
export class Scripts {
  constructor(private readonly store: Store) {}

  /** Answers the calls of one run of a script. Each is a step of its own, or is answered from one. */
  answererFor(script: ClaimedToolStep): Answerer {
    let made = 0;
    let hasDiverged = false;

    return async (line, signal) => {
      try {
        const request = readRequest(line);
        for (const { name } of request) requireCallable(script, name);
        const calls = request.map((call) => ({ ...call, key: `#${script.key}#${++made}` }));
        if (made > MAX_CALLS) throw new Refused(`A script may make at most ${MAX_CALLS} calls.`);

        const recorded = await findKeyed(this.store.db, script.claim.runId, calls);
        // This is permanent: later calls would be numbered wrongly, and could repeat a finished one.
        hasDiverged ||= calls.some((call) => differs(recorded.get(call.key), call));
        if (hasDiverged) throw new Refused(await describeDivergence(this.store.db, script));

        // A tool graph is checked call by call.
        const results = [];
        for (const batch of script.definition.tool_graph ? calls.map((call) => [call]) : [calls])
          results.push(...(await this.#resultsOf(script, batch, { recorded, signal })));
        const outcomes = await Promise.all(results.map((row) => outcomeOf(this.store.blobs, row)));
        return { results: outcomes.map(({ ok, text, output, notice }) => ({ ok, text, output, notice })) };
      } catch (error) {
        if (error instanceof Refused) return { error: error.message };
        throw error;
      }
    };
  }

  async #resultsOf(
    script: ClaimedToolStep,
    calls: KeyedCall[],
    { recorded, signal }: { recorded: Map<string, StepRow>; signal: AbortSignal },
  ): Promise<StepRow[]> {
    const finished = (rows: Map<string, StepRow>) =>
      calls.flatMap(({ key }) => rows.get(key) ?? []).filter(isFinished);
    if (finished(recorded).length === calls.length) return finished(recorded);
    await this.#handToWorkflow(script, calls);
    await this.#waitForResults(script, signal);
    const results = finished(await findKeyed(this.store.db, script.claim.runId, calls));
    if (results.length < calls.length) throw new Suspended();
    return results;
  }

  #handToWorkflow({ claim }: ClaimedToolStep, calls: KeyedCall[]): Promise<void> {
    return this.store.changeRun(claim.runId, async (change) => {
      const row = await getStep(change, claim.step);
      if (!holdsClaim(row, claim)) throw new Suspended();
      const before = await lastStepOf(change.db, claim.runId);
      const opened = (await openKeyed(change, calls, row)).filter(({ step }) => step > before);
      const last = opened.at(-1)?.step;
      if (last === undefined) return;
      if (unpack(row.call_key) === null && last - row.turn_step > MAX_CALLS + 1)
        throw new Refused(`A turn may make at most ${MAX_CALLS} calls, with those of its scripts.`);
      await change.tellWorkflow({ kind: 'inner_calls', ...asInnerCalls(opened) });
    });
  }

  async #waitForResults({ claim }: ClaimedToolStep, signal: AbortSignal): Promise<void> {
    const { store } = this;
    const { db } = store;
    const read = () => openInnerCalls(db, claim);
    const until = ({ steps }: InnerCalls) => steps.length === 0;
    for (let waitedMs = 0; waitedMs < MAX_WAIT_MS && !signal.aborted; waitedMs += PARKED_MS) {
      if (until(await waitOnRun(store, claim.runId, { read, until, timeoutMs: PARKED_MS, signal }))) return;
      if (await isHeldUp(db, claim.runId)) return;
    }
  }
}

/** The script never got the results of the calls that it made before, and its author would make them again. */
async function describeDivergence(db: Db, { claim }: ClaimedToolStep): Promise<string> {
  const calls = await db
    .selectFrom('steps')
    .select(MADE_CALL_COLUMNS)
    .where('run_id', '=', claim.runId)
    .where('caller_step', '=', claim.step)
    .orderBy('step')
    .execute();
  const made = calls.filter(wasMade);
  return made.length === 0
    ? DIVERGED
    : `${DIVERGED} It has already made these calls, which stand. Do not make them again:\n${describeMadeCalls(made)}`;
}

function readRequest(line: string): z.infer<typeof Request> {
  try {
    return Request.parse(parseJson(line));
  } catch (error) {
    const fault = error instanceof z.ZodError ? error.issues[0]?.message : String(error);
    throw new Refused(`The request cannot be read: ${fault}`);
  }
}

function requireCallable({ effect, definition }: ClaimedToolStep, name: string): void {
  if (effect === 'external') {
    throw new Refused(
      'A script that can reach outside the sandbox cannot call tools or agents, as it could not safely be run again.',
    );
  }
  const tools = definition.tools.filter((tool) => !tool.isForStrategies);
  if (tools.some((tool) => tool.name === name && tool.workspace))
    throw new Refused(`${name} uses the workspace, so a script cannot call it. Use the files directly.`);
  if (!tools.some((tool) => tool.name === name)) {
    const callable = tools.filter((tool) => !tool.workspace).map((tool) => tool.name);
    throw new Refused(`There is no tool named "${name}" ${knownNames(callable)}.`);
  }
}

function differs(row: StepRow | undefined, call: KeyedCall): boolean {
  return row !== undefined && !isSameCall(row, call) && (row.status !== 'cancelled' || mayHaveGoneOut(row));
}
