import type { ModelVerdict, OpenCall } from '../domain/control.js';
import type { AgentDefinition } from '../domain/definition.js';
import { type Verdict, judgeCall } from '../domain/policy/judge-call.js';
import type { Call } from '../domain/policy/rules.js';
import { describeFields } from '../domain/refusal.js';
import { type ModelReply, type ToolCall, readArguments } from '../domain/transcript.js';
import { unwrap } from '../remote/catalogue.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { type JudgedCall, askApprovals } from './ask.js';
import { type RunAuthority, auditVerdict, authorityOf } from './authority.js';
import { definitionOf } from './definitions.js';
import { type ToolResult, findStep, recordResult } from './journal.js';
import { hasUnreadMessage } from './messages.js';
import type { Services } from './services.js';
import type { Accepted } from '../tools/arguments.js';
import { type Refused, type Vetted, readCall, vetCalls } from './vet.js';

export function idempotencyKeyOf(runId: string, step: number): string {
  return `${runId}-${step}`;
}

export interface VettedReply {
  authority: RunAuthority;
  calls: { name: string; vetted: Vetted }[];
}

/** It writes nothing, and may start the transaction again, so it comes first in a commit. */
export async function vetReply(
  { config }: Services,
  change: RunChange,
  reply: ModelReply,
): Promise<VettedReply> {
  const authority = await authorityOf(change, config);
  const read = reply.calls.map((call) => readCall(authority, reply, call));
  const names = reply.calls.map((call) => unwrap(authority.tools, call).name);
  const vetted = await vetCalls(change, config, authority, read);
  return { authority, calls: vetted.map((each, at) => ({ name: names[at] ?? '', vetted: each })) };
}

/** Gives each of a reply's calls its step: with an error result, behind an approval or the judge, or ready to run. */
export async function openCalls(
  services: Services,
  change: RunChange,
  turnStep: number,
  { authority, calls }: VettedReply,
): Promise<void> {
  const open: JudgedCall[] = [];
  for (const [index, { name, vetted }] of calls.entries()) {
    const step = turnStep + 1 + index;
    const row = await change.db
      .insertInto('steps')
      .values({
        ...change.owner,
        step,
        turn_step: turnStep,
        kind: 'tool',
        name: pack(name),
        status: 'pending',
        idempotency_key: idempotencyKeyOf(change.run.id, step),
        ...('arguments' in vetted && columnsOf(vetted)),
      })
      .returningAll()
      .executeTakeFirstOrThrow();
    if ('status' in vetted) await refuseCall(change, row, vetted);
    else open.push({ row, ...vetted });
  }

  if (!open.some(({ verdict }) => verdict.kind === 'ask' && verdict.isWaivable))
    return askApprovals(change, services, authority, open);
  const judge = {
    ...change.owner,
    step: turnStep + 1 + calls.length,
    turn_step: turnStep,
    name: pack((authority.judge ?? authority.model).name),
  };
  await change.db
    .insertInto('steps')
    .values({ ...judge, kind: 'model', purpose: 'judge', status: 'pending' })
    .execute();
}

export function columnsOf({ arguments: args, given }: Accepted): Pick<StepRow, 'arguments' | 'given'> {
  return { arguments: pack(args), given: given ? pack(given) : null };
}

export async function refuseCall(change: RunChange, row: StepRow, refused: Refused): Promise<void> {
  if (refused.verdict) await auditVerdict(change, row, refused.verdict);
  await recordResult(change, row, { ...refused, doubt: row.in_doubt });
}

/** What the workflow should do about a finished model step. It depends only on the store. */
export async function verdictOfStep(
  change: RunChange,
  row: Pick<StepRow, 'step' | 'turn_step' | 'purpose' | 'reply'>,
): Promise<ModelVerdict> {
  if (row.purpose === 'summary') return { kind: 'unfinished', nextStep: row.step + 1 };
  const turn = row.purpose === 'judge' ? await findStep(change.db, change.run.id, row.turn_step) : row;
  return verdictOfTurn(change, row.turn_step, unpack(turn?.reply ?? null));
}

export async function verdictOfTurn(
  change: RunChange,
  step: number,
  reply: ModelReply | null,
): Promise<ModelVerdict> {
  const made = reply?.calls ?? [];
  const afterCalls = step + 1 + made.length;
  if (made.length === 0) {
    const isAnswer = reply?.stop !== 'pause' && !(await hasUnreadMessage(change));
    // From here on a message would never be read, so none is taken.
    if (isAnswer) change.update({ answer_step: step });
    return isAnswer ? { kind: 'answer', step } : { kind: 'unfinished', nextStep: afterCalls };
  }

  const rows = await change.db
    .selectFrom('steps')
    .leftJoin('approvals', (join) =>
      join.onRef('approvals.id', '=', 'steps.approval_id').on('approvals.status', '=', 'pending'),
    )
    .select([
      'steps.step',
      'steps.name',
      'steps.status',
      'steps.purpose',
      'approvals.id as approvalId',
      'approvals.expires_at as expiresAt',
    ])
    .where('steps.run_id', '=', change.run.id)
    .where('steps.step', '>', step)
    .where('steps.step', '<=', afterCalls)
    .where('steps.turn_step', '=', step)
    .orderBy('steps.step')
    .execute();
  const judge = rows.find(({ purpose }) => purpose === 'judge');
  if (judge && judge.status !== 'completed') return { kind: 'unfinished', nextStep: judge.step };

  const definition = await definitionOf(change.db, change.run);
  const calls = rows
    .filter(({ status }) => status === 'pending' || status === 'running')
    .map(({ step: callStep, name, approvalId, expiresAt }) => ({
      step: callStep,
      gate: approvalId === null ? null : { approvalId, expiresAt },
      ...orderOf(definition, unpack(name)),
    }));
  const onlyReads = calls.every(({ gate, tool }) => !gate && isPlainRead(definition, tool));
  return { kind: 'calls', calls, nextStep: afterCalls + (judge ? 1 : 0), ...(onlyReads && { onlyReads }) };
}

function isPlainRead({ tools }: AgentDefinition, name: string | undefined): boolean {
  const tool = tools.find((each) => each.name === name);
  return tool?.effect === 'read' && tool.source.type !== 'agent' && tool.workspace !== 'runs_code';
}

/** How a call to this tool takes its place among the others. */
export function orderOf(
  { tools, tool_graph }: Pick<AgentDefinition, 'tools' | 'tool_graph'>,
  name: string | undefined,
): Pick<OpenCall, 'tool' | 'isOrdered' | 'isFork'> {
  const tool = tools.find((each) => each.name === name);
  if (tool_graph || tool?.workspace || tool?.effect === 'workspace')
    return { tool: tool?.name, isOrdered: true };
  return { tool: tool?.name, ...(tool?.source.type === 'agent' && { isFork: true }) };
}
