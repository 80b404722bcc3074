import type { ModelVerdict } from '../domain/control.js';
import type { AgentDefinition } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { judgeCall } from '../domain/policy.js';
import { describeFields } from '../domain/refusal.js';
import { type ModelReply, type ToolCall, readArguments } from '../domain/transcript.js';
import type { RunChange } from '../store/run-change.js';
import { pack } from '../store/stored.js';
import type { Toolbox } from '../tools/toolbox.js';
import { askApproval } from './approvals.js';
import { type ToolResult, recordResult } from './journal.js';
import { hasUnreadMessage } from './messages.js';
import { refreshWaiting } from './progress.js';
import { definitionOf } from './definitions.js';

/** Keeps one turn well inside the size of a Temporal history. */
const MAX_CALLS_A_TURN = 256;

export interface Turn {
  step: number;
  reply: ModelReply;
  definition: AgentDefinition;
}

export function idempotencyKeyOf(runId: string, step: number): string {
  return `${runId}-${step}`;
}

/** Gives each of a reply's calls its step: with an error result, behind an approval, or ready to run. */
export async function openCalls(change: RunChange, turn: Turn, toolbox: Toolbox): Promise<void> {
  let hasAsked = false;
  for (const [index, call] of turn.reply.calls.entries()) {
    const step = turn.step + 1 + index;
    const vetted = vetCall(turn, call, toolbox);
    const row = await change.db
      .insertInto('steps')
      .values({
        ...change.owner,
        step,
        turn_step: turn.step,
        kind: 'tool',
        name: pack(call.name),
        status: 'pending',
        idempotency_key: idempotencyKeyOf(change.run.id, step),
        arguments: 'arguments' in vetted ? pack(vetted.arguments) : null,
      })
      .returningAll()
      .executeTakeFirstOrThrow();
    if ('status' in vetted) {
      await recordResult(change, row, vetted);
    } else if (judgeCall(turn.definition, { name: call.name, ...vetted }).kind === 'ask') {
      await askApproval(change, turn.definition, { row, arguments: vetted.arguments });
      hasAsked = true;
    }
  }
  if (hasAsked) await refreshWaiting(change);
}

/** The call's arguments if it can be made at all, or else its error result. */
export function vetCall(
  { reply, definition }: Turn,
  call: ToolCall,
  toolbox: Toolbox,
): { arguments: JsonObject } | ToolResult {
  if (reply.calls.indexOf(call) >= MAX_CALLS_A_TURN) {
    return { status: 'failed', text: `Not run: a turn may make at most ${MAX_CALLS_A_TURN} calls.` };
  }
  const read = readArguments(call);
  const verdict = judgeCall(definition, { name: call.name, arguments: read.ok ? read.value : {} });
  if (verdict.kind === 'deny') return { status: 'denied', text: verdict.reason };

  if (reply.stop === 'length' && call === reply.calls.at(-1) && (!read.ok || call.arguments.trim() === '')) {
    return {
      status: 'failed',
      text: 'Not run: the arguments were cut off at the output limit. Make a shorter call.',
    };
  }
  const invalid = (fault: string): ToolResult => ({
    status: 'failed',
    text: `Not run, as the arguments are invalid: ${fault}`,
  });
  if (!read.ok) return invalid(read.fault);
  const checked = toolbox.checkArguments(verdict.tool, read.value);
  return checked.ok ? { arguments: checked.value } : invalid(describeFields(checked.errors).join('; '));
}

/** What the workflow should do about a finished model step. It depends only on the store. A summary gives no `reply`. */
export async function verdictOfTurn(
  change: RunChange,
  step: number,
  reply: ModelReply | null,
): Promise<ModelVerdict> {
  const made = reply?.calls ?? [];
  const nextStep = step + 1 + made.length;
  if (made.length === 0 && (!reply || reply.stop === 'pause')) return { kind: 'unfinished', nextStep };
  if (made.length === 0)
    return (await hasUnreadMessage(change)) ? { kind: 'unfinished', nextStep } : { kind: 'answer', step };

  const open = await change.db
    .selectFrom('steps')
    .leftJoin('approvals', (join) =>
      join
        .onRef('approvals.run_id', '=', 'steps.run_id')
        .onRef('approvals.step', '=', 'steps.step')
        .on('approvals.status', '=', 'pending'),
    )
    .select(['steps.step', 'approvals.id as approvalId', 'approvals.expires_at as expiresAt'])
    .where('steps.run_id', '=', change.run.id)
    .where('steps.step', '>', step)
    .where('steps.step', '<', nextStep)
    .where('steps.status', 'in', ['pending', 'running'])
    .orderBy('steps.step')
    .execute();
  const { tools } = await definitionOf(change.db, change.run);
  const calls = open.map(({ step: callStep, approvalId, expiresAt }) => ({
    step: callStep,
    gate: approvalId === null ? null : { approvalId, expiresAt },
    isOrdered: tools.some(({ name, workspace }) => workspace && name === made[callStep - step - 1]?.name),
  }));
  return { kind: 'calls', calls, nextStep };
}
