import { z } from 'zod';
import type { InnerCalls } from '../domain/control.js';
import { JsonObject, parseJson } from '../domain/json.js';
import { isFinished } from '../domain/step.js';
import { knownNames } from '../domain/text.js';
import type { Answerer } from '../sandbox/requests.js';
import { unpack } from '../store/stored.js';
import type { Db, StepRow } from '../store/tables.js';
import { getStep, holdsClaim, lastStepOf } from './journal.js';
import {
  type KeyedCall,
  findKeyed,
  isSameCall,
  mayHaveGoneOut,
  openKeyed,
  outcomeOf,
} from './keyed-calls.js';
import { MADE_CALL_COLUMNS, describeMadeCalls, wasMade } from './made-calls.js';
import { waitOnRun } from './read/wait.js';
import type { Services } from './services.js';
import type { ClaimedToolStep } from './tool-claim.js';

/** Keeps a turn well inside the size of a Temporal history. */
const MAX_CALLS = 1000;
/** How long a script stays alive for an answer: while its run waits for a person or for money, and at all. */
const [PARKED_MS, MAX_WAIT_MS] = [1000, 10 * 60_000];

const Request = z
  .array(z.object({ name: z.string().max(128), arguments: JsonObject }))
  .max(MAX_CALLS, `at most ${MAX_CALLS} calls`);

const DIVERGED =
  'The script was started again after a wait or a crash, and this call is not the one that it made before. ' +
  'Its calls must not depend on the time, on chance or on threads.';

/** The script is to end now, and to run again once its open calls have results. */
export class Suspended extends Error {}

class Refused extends Error {}

/** Answers the calls of one run of a script. Each is a step of its own, or is answered from one. */
export function answerScript(services: Services, script: ClaimedToolStep): Answerer {
  let made = 0;
  let hasDiverged = false;

  return async (line, signal) => {
    try {
      const request = readRequest(line);
      for (const { name } of request) requireCallable(script, name);
      const calls = request.map((call) => ({ ...call, key: `#${script.key}#${++made}` }));
      if (made > MAX_CALLS) throw new Refused(`A script may make at most ${MAX_CALLS} calls.`);

      const recorded = await findKeyed(services.store.db, script.claim.runId, calls);
      // For good: what follows would be counted from the wrong place, and could repeat a finished call.
      hasDiverged ||= calls.some((call) => differs(recorded.get(call.key), call));
      if (hasDiverged) throw new Refused(await describeDivergence(services.store.db, script));

      // A tool graph is checked call by call.
      const results = [];
      for (const batch of script.definition.tool_graph ? calls.map((call) => [call]) : [calls])
        results.push(...(await resultsOf(services, script, batch, { recorded, signal })));
      const outcomes = await Promise.all(results.map((row) => outcomeOf(services.store.blobs, row)));
      return { results: outcomes.map(({ ok, text, output, notice }) => ({ ok, text, output, notice })) };
    } catch (error) {
      if (error instanceof Refused) return { error: error.message };
      throw error;
    }
  };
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

async function resultsOf(
  services: Services,
  script: ClaimedToolStep,
  calls: KeyedCall[],
  { recorded, signal }: { recorded: Map<string, StepRow>; signal: AbortSignal },
): Promise<StepRow[]> {
  const finished = (rows: Map<string, StepRow>) =>
    calls.flatMap(({ key }) => rows.get(key) ?? []).filter(isFinished);
  if (finished(recorded).length === calls.length) return finished(recorded);
  await handToWorkflow(services, script, calls);
  await waitForResults(services, script, signal);
  const results = finished(await findKeyed(services.store.db, script.claim.runId, calls));
  if (results.length < calls.length) throw new Suspended();
  return results;
}

function handToWorkflow({ store }: Services, { claim }: ClaimedToolStep, calls: KeyedCall[]): Promise<void> {
  return store.changeRun(claim.runId, async (change) => {
    const row = await getStep(change, claim.step);
    if (!holdsClaim(row, claim)) throw new Suspended();
    const before = await lastStepOf(change.db, claim.runId);
    const opened = (await openKeyed(change, calls, row)).filter(({ step }) => step > before);
    const last = opened.at(-1)?.step;
    if (last === undefined) return;
    if (unpack(row.call_key) === null && last - row.turn_step > MAX_CALLS + 1)
      throw new Refused(`A turn may make at most ${MAX_CALLS} calls, with those of its scripts.`);
    await change.tellWorkflow({ kind: 'inner_calls', ...forWorkflow(opened) });
  });
}

async function waitForResults(
  { store }: Services,
  { claim }: ClaimedToolStep,
  signal: AbortSignal,
): Promise<void> {
  const { db } = store;
  const read = () => openCallsOf(db, claim);
  const run = db.selectFrom('runs').select('status').where('id', '=', claim.runId);
  const until = ({ steps }: InnerCalls) => steps.length === 0;
  for (let waitedMs = 0; waitedMs < MAX_WAIT_MS && !signal.aborted; waitedMs += PARKED_MS) {
    if (until(await waitOnRun(store, claim.runId, { read, until, timeoutMs: PARKED_MS, signal }))) return;
    if ((await run.executeTakeFirstOrThrow()).status === 'waiting') return;
  }
}

/** A script's calls that have no result yet. */
export async function openCallsOf(db: Db, script: { runId: string; step: number }): Promise<InnerCalls> {
  const rows = await db
    .selectFrom('steps')
    .select(['step', 'name'])
    .where('run_id', '=', script.runId)
    .where('caller_step', '=', script.step)
    .where('ended_at', 'is', null)
    .execute();
  return forWorkflow(rows.sort((a, b) => a.step - b.step));
}

/** The names have passed `requireCallable`, so they are no script's own words. */
function forWorkflow(rows: Pick<StepRow, 'step' | 'name'>[]): InnerCalls {
  return { steps: rows.map(({ step }) => step), tools: rows.map(({ name }) => unpack(name)) };
}
