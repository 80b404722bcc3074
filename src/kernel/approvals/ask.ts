import { APPROVAL_KINDS, type ApprovalKind, type BatchedCall } from '../../domain/approval.js';
import type { Gate } from '../../domain/control.js';
import type { JsonObject } from '../../domain/json.js';
import { asSentence } from '../../domain/policy/explain.js';
import { type Verdict, commonApprovers } from '../../domain/policy/judge-call.js';
import { durationMs, newId } from '../../domain/scalars.js';
import type { RunChange } from '../../platform/store/store.js';
import { type ApprovalRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { EditPreview } from '../../platform/workspace/describe.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { refreshWaiting } from '../journal/progress.js';
import { tieToApproval, writeStep } from '../journal/steps.js';
import { planDraw } from '../money/allowances.js';
import { type RunAuthority, auditVerdict } from '../policy/authority.js';
import { type Made, findRepeat } from '../policy/repeats.js';
import { gateOf, viewApproval } from './approvals.js';
import { type Judging, captionOf, filesOf, secretsOf, storyOf } from './context.js';
import { type Previewed, previewCalls, previewerOf } from './previews.js';

export type { Judging };

export interface JudgedCall {
  row: StepRow;
  arguments: JsonObject;
  given?: JsonObject;
  verdict: Exclude<Verdict, { kind: 'deny' }>;
  alreadyMade?: Made;
  /** The allowances that it does not fit. */
  allowances?: string[];
}

/** What is shown of one call, beside its arguments. */
interface Description {
  diff?: string;
  shown?: JsonObject;
  preview?: string;
}

type Question = Pick<ApprovalRow, 'kind' | 'tool'> &
  Description & {
    rows: [StepRow, ...StepRow[]];
    arguments: JsonObject;
    detail: string;
    why: string;
    approvers?: string[];
    calls?: BatchedCall[];
    alreadyMade?: Made;
    allowances?: string[];
  };

/**
 * The previews for a turn that may be asked about as a batch. Any other call is previewed in its own claim, where a slow
 * preview holds up nothing else. It may start the transaction again, and gives the same answer each time that it is called.
 */
export async function previewBatch(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  turn: Omit<JudgedCall, 'row'>[],
): Promise<Map<object, Previewed | undefined>> {
  const isBatch = authority.approval.batch && turn.some(({ verdict }) => verdict.kind === 'ask');
  if (!isBatch || change.run.rehearsal !== null) return new Map();
  const calls = turn.filter(({ verdict }) => !previewerOf(judging.config, verdict.tool)?.usesFiles);
  const previews = await previewCalls(change, judging, calls.map(proposalOf));
  return new Map(calls.map((call, at) => [call, previews[at]]));
}

/** Opens the approvals that a turn's calls need: one for each, or one for them all. A rehearsal asks nobody. */
export async function askApprovals(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  turn: JudgedCall[],
): Promise<void> {
  if (change.run.rehearsal !== null) return;
  const previews = await previewBatch(change, judging, authority, turn);
  const isAsked = ({ verdict, row }: JudgedCall) => verdict.kind === 'ask' && !row.waived;
  // A review is of the files that the earlier calls leave, so such a call asks when its turn comes.
  // So does one that a related run has made, since its claim decides whether it is to be made at all,
  // and one that is past an allowance, so that one approval gives every reason, and one that has yet to be previewed.
  const calls: JudgedCall[] = [];
  for (const call of turn) {
    const wanted = { ...call, ...call.verdict, locks: false };
    const asksLater =
      call.verdict.tool.always_asks ||
      (isAsked(call) && previewerOf(judging.config, call.verdict.tool) && !previews.has(call)) ||
      (await findRepeat(change, call.row, wanted))?.made ||
      (await planDraw(change, judging.config, call.row, wanted)).exceeded.length > 0;
    if (!asksLater) calls.push(call);
  }
  if (!calls.some(isAsked)) return;
  const describe = await describerOf(change, judging);
  const described = [];
  for (const call of calls) described.push({ ...call, ...(await describe(call, previews.get(call))) });

  const together = authority.approval.batch
    ? described.filter(({ verdict }) => verdict.tool.asks !== 'question')
    : [];
  const approvers = commonApprovers(
    together.flatMap(({ verdict }) => (verdict.kind === 'ask' ? [verdict] : [])),
  );
  const [first, ...rest] = together;
  // With no approver in common, nobody could decide a batch.
  const isBatch = first && rest.length > 0 && together.some(isAsked) && approvers?.length !== 0;
  if (isBatch) {
    for (const { row, verdict } of together.filter(isAsked)) await auditVerdict(change, row, verdict);
    await openApproval(change, judging, authority, {
      kind: 'tool_call',
      tool: 'batch',
      arguments: {},
      approvers,
      rows: [first.row, ...rest.map(({ row }) => row)],
      detail: [...new Set(together.filter(isAsked).map(({ verdict }) => verdict.reason))].join('; '),
      why: [...new Set(together.filter(isAsked).map(whyOf))].join(' '),
      calls: together.map((call) => ({
        step: call.row.step,
        tool: call.verdict.tool.name,
        arguments: call.arguments,
        diff: call.diff ?? null,
        shown: call.shown ?? null,
        preview: call.preview ?? null,
      })),
    });
  }
  // Under a tool graph it is not known yet which calls may run, so each asks when its turn comes.
  const alone = authority.tool_graph
    ? []
    : described.filter((call) => isAsked(call) && !(isBatch && together.includes(call)));
  for (const call of alone) await askAbout(change, judging, authority, call);
  await refreshWaiting(change);
}

/** Opens one call's approval, unless its review finds a fault: nobody is asked about what cannot succeed. */
export async function askApproval(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  call: JudgedCall,
): Promise<Gate | { fault: string }> {
  const [previewed] = await previewCalls(change, judging, [proposalOf(call)]);
  if (previewed?.fault !== undefined) return { fault: previewed.fault };
  let description: Description;
  try {
    description = await (await describerOf(change, judging))(call, previewed);
  } catch (error) {
    if (!(error instanceof WorkspaceError)) throw error;
    return { fault: error.message };
  }
  if (previewerOf(judging.config, call.verdict.tool)?.usesFiles)
    await writeStep(change, call.row, { memo: packed(previewed?.memo) });
  const gate = await askAbout(change, judging, authority, { ...call, ...description });
  await refreshWaiting(change);
  return gate;
}

/** A `retry` sends the call, so whoever may say it must be someone who could have approved it. */
export async function askOutcome(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  call: Omit<JudgedCall, 'verdict'> & Pick<Question, 'detail' | 'approvers'>,
): Promise<Gate> {
  const { row, arguments: args, detail, approvers, alreadyMade, allowances } = call;
  const tool = authority.tools.find(({ name }) => name === unpack(row.name));
  const { redact } = await secretsOf(change, judging);
  const gate = await openApproval(change, judging, authority, {
    ...(tool && (await captionOf(change, judging.config, { tool, arguments: args }, redact))),
    arguments: args,
    detail,
    why: `Nobody knows whether this call took effect, so it is not sent again unless a person says so. ${asSentence(detail)}`,
    alreadyMade,
    allowances,
    kind: 'unknown_outcome',
    tool: unpack(row.name),
    rows: [row],
    approvers,
  });
  await refreshWaiting(change);
  return gate;
}

async function askAbout(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  call: JudgedCall & Description,
): Promise<Gate> {
  const { row, verdict, ...about } = call;
  await auditVerdict(change, row, verdict);
  const kind: ApprovalKind = verdict.tool.asks === 'question' ? 'question' : 'tool_call';
  return openApproval(change, judging, authority, {
    ...about,
    kind,
    tool: verdict.tool.name,
    rows: [row],
    detail: verdict.reason,
    why: whyOf(call),
    approvers: verdict.kind === 'ask' ? verdict.approvers : undefined,
  });
}

function whyOf({ verdict }: JudgedCall): string {
  return verdict.kind === 'ask' ? verdict.why : verdict.reason;
}

function proposalOf({ verdict, arguments: args, given }: Omit<JudgedCall, 'row'>) {
  return { tool: verdict.tool, arguments: args, given };
}

function packed<T>(value: T | undefined) {
  return value === undefined ? null : pack(value);
}

/** For calls in call order: each edit is shown against the files as the earlier edits would leave them. */
async function describerOf(change: RunChange, judging: Judging) {
  const { redact } = await secretsOf(change, judging);
  const edits = new EditPreview(filesOf(change), redact);
  const diffOf = async ({ verdict: { tool }, arguments: args }: JudgedCall) => {
    const source = judging.config.tools.sourceOf(tool);
    const review = tool.always_asks && (await source.review?.(tool, args, filesOf(change)));
    if (review) return redact(review, { keepsLines: true });
    const edit = source.edit?.(tool, args);
    return edit && edits.diff(edit);
  };
  return async (call: JudgedCall, previewed: Previewed | undefined): Promise<Description> => {
    const { shown, preview } = await captionOf(change, judging.config, proposalOf(call), redact);
    return { shown, preview: previewed?.text || preview, diff: previewed?.diff || (await diffOf(call)) };
  };
}

async function openApproval(
  change: RunChange,
  judging: Judging,
  { approval: { timeout } }: RunAuthority,
  { rows, kind, tool, ...question }: Question,
): Promise<Gate> {
  const { task, said } = await storyOf(change, rows[0], (await secretsOf(change, judging)).redact);
  const approval: ApprovalRow = {
    id: newId('apr'),
    ...change.owner,
    step: rows[0].step,
    epoch: rows[0].epoch,
    kind,
    tool,
    status: 'pending',
    arguments: pack(question.arguments),
    agent: change.run.agent,
    task: pack(task),
    said: packed(said),
    why: pack(question.why),
    detail: pack(question.detail),
    shown: packed(question.shown),
    preview: packed(question.preview),
    approvers: packed(question.approvers),
    diff: packed(question.diff),
    calls: packed(question.calls),
    already_made: packed(question.alreadyMade),
    allowances: packed(question.allowances),
    decision: null,
    created_at: change.now,
    expires_at:
      timeout !== undefined && APPROVAL_KINDS[kind].whenExpired ? change.now + durationMs(timeout) : null,
    decided_at: null,
  };
  await change.db.insertInto('approvals').values(approval).execute();
  await tieToApproval(
    change,
    rows.map(({ step }) => step),
    approval.id,
  );
  change.emitUpwards('approval.requested', viewApproval(approval));
  return gateOf(approval);
}
