import type { ModelVerdict, OpenCall } from '../../domain/control.js';
import type { AgentDefinition, ToolSpec } from '../../domain/definition.js';
import type { ModelReply } from '../../domain/transcript.js';
import { Statement } from '../../platform/store/statements.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { type JudgedCall, type Judging, askApprovals, previewBatch } from '../approvals/ask.js';
import type { Config } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { hasUnreadMessage } from '../journal/messages.js';
import { findStep, openCall, openStep } from '../journal/steps.js';
import { type RunAuthority, authorityOf } from '../policy/authority.js';
import { type Vetted, columnsOf, readCall, refuseCall, vetCalls } from '../policy/vet.js';

export interface VettedReply {
  authority: RunAuthority;
  calls: { name: string; vetted: Vetted }[];
}

/** It writes nothing, and may start the transaction again, so it comes first in a commit. */
export async function vetReply(judging: Judging, change: RunChange, reply: ModelReply): Promise<VettedReply> {
  const { config } = judging;
  const authority = await authorityOf(change, config);
  const read = reply.calls.map((call) => readCall(config, authority, reply, call));
  const names = reply.calls.map((call) => config.tools.unwrap(authority.tools, call).name);
  const vetted = await vetCalls(change, config, authority, read);
  const open = vetted.flatMap((each) =>
    'verdict' in each && 'arguments' in each && each.verdict ? [{ ...each, verdict: each.verdict }] : [],
  );
  // Its approval will need these, when it is too late to start again. Under `smart`, the judge's step opens that.
  if (!open.some(({ verdict }) => verdict.kind === 'ask' && verdict.isWaivable))
    await previewBatch(change, judging, authority, open);
  return { authority, calls: vetted.map((each, at) => ({ name: names[at] ?? '', vetted: each })) };
}

/** Gives each of a reply's calls its step: with an error result, behind an approval or the judge, or ready to run. */
export async function openCalls(
  judging: Judging,
  change: RunChange,
  turnStep: number,
  { authority, calls }: VettedReply,
): Promise<void> {
  const open: JudgedCall[] = [];
  for (const [index, { name, vetted }] of calls.entries()) {
    const step = turnStep + 1 + index;
    const row = await openCall(change, {
      step,
      turn_step: turnStep,
      name: pack(name),
      ...('arguments' in vetted && columnsOf(vetted)),
    });
    if ('status' in vetted) await refuseCall(change, row, vetted);
    // A call whose arguments could not be checked is vetted in its claim, which can wait.
    else if ('verdict' in vetted && vetted.verdict) open.push({ ...vetted, row, verdict: vetted.verdict });
  }

  if (!open.some(({ verdict }) => verdict.kind === 'ask' && verdict.isWaivable))
    return askApprovals(change, judging, authority, open);
  await openStep(change, {
    step: turnStep + 1 + calls.length,
    turn_step: turnStep,
    kind: 'model',
    purpose: 'judge',
    name: pack((authority.judge ?? authority.model).name),
  });
}

/** What the workflow should do about a finished model step. It depends only on the store. */
export async function verdictOfStep(
  change: RunChange,
  config: Config,
  row: Pick<StepRow, 'step' | 'turn_step' | 'purpose' | 'reply'>,
): Promise<ModelVerdict> {
  if (row.purpose === 'summary') return { kind: 'unfinished', nextStep: row.step + 1 };
  const turn = row.purpose === 'judge' ? await findStep(change.db, change.run.id, row.turn_step) : row;
  return verdictOfTurn(change, config, row.turn_step, unpack(turn?.reply ?? null));
}

const STEPS_OF_TURN = new Statement((db, runId: string, step: number, afterCalls: number) =>
  db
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
    .where('steps.run_id', '=', runId)
    .where('steps.step', '>', step)
    .where('steps.step', '<=', afterCalls)
    .where('steps.turn_step', '=', step)
    .orderBy('steps.step'),
);

export async function verdictOfTurn(
  change: RunChange,
  config: Config,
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

  const rows = await STEPS_OF_TURN.rows(change.db, change.run.id, step, afterCalls);
  const judge = rows.find(({ purpose }) => purpose === 'judge');
  if (judge && judge.status !== 'completed') return { kind: 'unfinished', nextStep: judge.step };

  const definition = await definitionOf(change.db, change.run);
  const calls = rows
    .filter(({ status }) => status === 'pending' || status === 'running')
    .map(({ step: callStep, name, approvalId, expiresAt }) => ({
      step: callStep,
      gate: approvalId === null ? null : { approvalId, expiresAt },
      ...orderOf(config, definition, unpack(name)),
    }));
  const onlyReads = calls.every(
    ({ gate, tool }) => !gate && isPlainRead(toolNamed(config, definition, tool)),
  );
  return { kind: 'calls', calls, nextStep: afterCalls + (judge ? 1 : 0), ...(onlyReads && { onlyReads }) };
}

function toolNamed(
  config: Config,
  definition: AgentDefinition,
  name: string | undefined,
): ToolSpec | undefined {
  const tool = config.toolsOf(definition).find((each) => each.name === name);
  return tool && config.tools.withTraits(tool);
}

function isPlainRead(tool: ToolSpec | undefined): boolean {
  return tool?.effect === 'read' && !tool.isFork && tool.workspace !== 'runs_code';
}

/** How a call to this tool takes its place among the others. */
export function orderOf(
  config: Config,
  definition: AgentDefinition,
  name: string | undefined,
): Pick<OpenCall, 'tool' | 'isOrdered' | 'isFork'> {
  const tool = toolNamed(config, definition, name);
  if (definition.tool_graph || tool?.workspace || tool?.effect === 'workspace')
    return { tool: tool?.name, isOrdered: true };
  return { tool: tool?.name, ...(tool?.isFork && { isFork: true }) };
}
