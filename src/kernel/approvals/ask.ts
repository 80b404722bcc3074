import { APPROVAL_KINDS, type ApprovalKind, type BatchedCall } from '../../domain/approval.js';
import type { Gate } from '../../domain/control.js';
import type { JsonObject } from '../../domain/json.js';
import { type Verdict, commonApprovers } from '../../domain/policy/judge-call.js';
import type { Redact } from '../../domain/redaction.js';
import { durationMs, newId } from '../../domain/scalars.js';
import type { RunChange } from '../../platform/store/store.js';
import { type ApprovalRow, type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { EditPreview } from '../../platform/workspace/describe.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import type { Config } from '../config/config.js';
import { refreshWaiting } from '../journal/progress.js';
import { tieToApproval } from '../journal/steps.js';
import { planDraw } from '../money/allowances.js';
import { type RunAuthority, auditVerdict } from '../policy/authority.js';
import { type Made, findRepeat } from '../policy/repeats.js';
import type { Vault } from '../tenants/vault.js';
import { gateOf, viewApproval } from './approvals.js';

/** What it takes to judge a call and to ask about it. The vault is for redacting what an approver is shown. */
export interface Judging {
  config: Config;
  vault: Vault;
}

export interface JudgedCall {
  row: StepRow;
  arguments: JsonObject;
  verdict: Exclude<Verdict, { kind: 'deny' }>;
  alreadyMade?: Made;
  /** The allowances that it does not fit. */
  allowances?: string[];
}

type Question = Pick<ApprovalRow, 'kind' | 'tool'> & {
  rows: [StepRow, ...StepRow[]];
  arguments: JsonObject;
  detail: string;
  approvers?: string[];
  diff?: string;
  calls?: BatchedCall[];
  alreadyMade?: Made;
  allowances?: string[];
};

/** Opens the approvals that a turn's calls need: one for each, or one for them all. A rehearsal asks nobody. */
export async function askApprovals(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  turn: JudgedCall[],
): Promise<void> {
  if (change.run.rehearsal !== null) return;
  // A review is of the files that the earlier calls leave, so such a call asks when its turn comes.
  // So does one that a related run has made, since its claim decides whether it is to be made at all,
  // and one that is past an allowance, so that one approval gives every reason.
  const calls: JudgedCall[] = [];
  for (const call of turn) {
    const wanted = { ...call, ...call.verdict, locks: false };
    const asksLater =
      call.verdict.tool.always_asks ||
      (await findRepeat(change, call.row, wanted))?.made ||
      (await planDraw(change, judging.config, call.row, wanted)).exceeded.length > 0;
    if (!asksLater) calls.push(call);
  }
  const isAsked = ({ verdict, row }: JudgedCall) => verdict.kind === 'ask' && !row.waived;
  if (!calls.some(isAsked)) return;
  const preview = previewOf(change, judging);
  const described = [];
  for (const call of calls) described.push({ ...call, diff: await preview(call) });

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
    await openApproval(change, authority, {
      kind: 'tool_call',
      tool: 'batch',
      arguments: {},
      approvers,
      rows: [first.row, ...rest.map(({ row }) => row)],
      detail: [...new Set(together.filter(isAsked).map(({ verdict }) => verdict.reason))].join('; '),
      calls: together.map((call) => ({
        step: call.row.step,
        tool: call.verdict.tool.name,
        arguments: call.arguments,
        diff: call.diff ?? null,
      })),
    });
  }
  // Under a tool graph it is not known yet which calls may run, so each asks when its turn comes.
  const alone = authority.tool_graph
    ? []
    : described.filter((call) => isAsked(call) && !(isBatch && together.includes(call)));
  for (const call of alone) await askAbout(change, authority, call, call.diff);
  await refreshWaiting(change);
}

/** Opens one call's approval, unless its review finds a fault: nobody is asked about what cannot succeed. */
export async function askApproval(
  change: RunChange,
  judging: Judging,
  authority: RunAuthority,
  call: JudgedCall,
): Promise<Gate | { fault: string }> {
  const { tool } = call.verdict;
  let diff: string | undefined;
  try {
    diff = await (tool.always_asks ? reviewOf(change, judging, call) : previewOf(change, judging)(call));
  } catch (error) {
    if (!(error instanceof WorkspaceError)) throw error;
    return { fault: error.message };
  }
  const gate = await askAbout(change, authority, call, diff);
  await refreshWaiting(change);
  return gate;
}

/** A `retry` sends the call, so whoever may say it must be someone who could have approved it. */
export async function askOutcome(
  change: RunChange,
  authority: RunAuthority,
  {
    row,
    arguments: args,
    detail,
    approvers,
    alreadyMade,
    allowances,
  }: Omit<JudgedCall, 'verdict'> & Pick<Question, 'detail' | 'approvers'>,
): Promise<Gate> {
  const gate = await openApproval(change, authority, {
    arguments: args,
    detail,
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
  authority: RunAuthority,
  { row, verdict, arguments: args, alreadyMade, allowances }: JudgedCall,
  diff: string | undefined,
): Promise<Gate> {
  await auditVerdict(change, row, verdict);
  const kind: ApprovalKind = verdict.tool.asks === 'question' ? 'question' : 'tool_call';
  const approvers = verdict.kind === 'ask' ? verdict.approvers : undefined;
  return openApproval(change, authority, {
    kind,
    tool: verdict.tool.name,
    rows: [row],
    arguments: args,
    detail: verdict.reason,
    approvers,
    diff,
    alreadyMade,
    allowances,
  });
}

async function reviewOf(change: RunChange, judging: Judging, { verdict, arguments: args }: JudgedCall) {
  const review = await judging.config.tools
    .sourceOf(verdict.tool)
    .review?.(verdict.tool, args, filesOf(change));
  return review && (await redactorOf(change, judging))(review, { keepsLines: true });
}

function filesOf({ blobs, run }: RunChange): Snapshot {
  return new Snapshot(blobs, unpack(run.workspace).tree);
}

async function redactorOf({ db, run }: RunChange, { config, vault }: Judging): Promise<Redact> {
  return config.secrets.with(await vault.open(run.tenant, db)).redact;
}

/** For calls in call order: each edit is shown against the files as the earlier edits would leave them. */
function previewOf(change: RunChange, judging: Judging): (call: JudgedCall) => Promise<string | undefined> {
  let preview: EditPreview | undefined;
  return async ({ verdict, arguments: args }) => {
    const edit = judging.config.tools.sourceOf(verdict.tool).edit?.(verdict.tool, args);
    return (
      edit && (preview ??= new EditPreview(filesOf(change), await redactorOf(change, judging))).diff(edit)
    );
  };
}

async function openApproval(
  change: RunChange,
  { approval: { timeout } }: RunAuthority,
  { rows, kind, tool, ...question }: Question,
): Promise<Gate> {
  const packed = <T>(value: T | undefined) => (value === undefined ? null : pack(value));
  const approval: ApprovalRow = {
    id: newId('apr'),
    ...change.owner,
    step: rows[0].step,
    epoch: rows[0].epoch,
    kind,
    tool,
    status: 'pending',
    arguments: pack(question.arguments),
    detail: pack(question.detail),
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
