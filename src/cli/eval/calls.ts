// The checks on which tools a run has called.
import { isDeepStrictEqual } from 'node:util';
import type { Action } from '../../domain/backtest.js';
import { isJsonObject } from '../../domain/json.js';
import { count, oneLine } from '../../sdk/client/format.js';
import type { Approval, Perdure } from '../../sdk/client/index.js';
import type { CallPattern } from './suite.js';

/**
 * The calls of a run and its sub-agents that its policy did not deny. A held call counts, and so does one that an
 * approver denied, so that a task is graded alike whether or not it is rehearsed.
 */
export async function callsOf(client: Perdure, runId: string): Promise<Action[]> {
  const steps = (await client.steps(runId)).filter((step) => step.kind === 'tool');
  const hasDenials = steps.some(({ status }) => status === 'denied');
  const approvals = hasDenials ? await client.all<Approval>('/v1/approvals', { run_id: runId }) : [];
  const asked = new Set(
    approvals.flatMap((approval) => (approval.calls ?? [approval]).map(({ step }) => step)),
  );
  const calls = steps.flatMap(({ step, name, arguments: args, status }) =>
    args && (status !== 'denied' || asked.has(step)) ? [{ tool: name, arguments: args }] : [],
  );
  for (const child of new Set(steps.flatMap(({ child_run_id }) => child_run_id ?? [])))
    calls.push(...(await callsOf(client, child)));
  return calls;
}

/** Returns why the calls do not fit the pattern, or false. With no `times`, one call or more fits. */
export function faultOfCalls(
  { tool, arguments: wanted, times }: CallPattern,
  calls: Action[],
): string | false {
  const own = calls.filter((call) => call.tool === tool);
  const found = own.filter((call) => !wanted || holds(call.arguments, wanted)).length;
  if (times === undefined ? found > 0 : found === times) return false;
  const what = `call ${tool}${wanted ? ` with ${oneLine(JSON.stringify(wanted), 200)}` : ''}`;
  const expected = times === 0 ? `not ${what}` : `${what}${times ? ` ${count(times, 'time')}` : ''}`;
  const made = oneLine(own.map((call) => JSON.stringify(call.arguments)).join(', '), 400);
  return `It should ${expected}, but it ${own.length === 0 ? 'never called it' : `called it with ${made}`}`;
}

/** An object may have more keys than those that are wanted, at any depth. */
function holds(value: unknown, wanted: unknown): boolean {
  if (!isJsonObject(value) || !isJsonObject(wanted)) return isDeepStrictEqual(value, wanted);
  return Object.entries(wanted).every(([name, each]) => holds(value[name], each));
}
