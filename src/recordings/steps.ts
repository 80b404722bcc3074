import type { RunError } from '../domain/control.js';
import type { Emitted } from '../domain/event.js';
import type { Intervention, RecordedCall, RecordedMessage, RecordedRun } from '../domain/recording.js';
import { timestamp } from '../domain/scalars.js';
import type { Purpose } from '../domain/step.js';
import { pack, unpack } from '../store/stored.js';
import type { ApprovalRow, Db, MessageRow, StepRow } from '../store/tables.js';
import { wholeResultOf } from '../runs/long-results.js';
import type { Store } from '../store/store.js';

/** The failures that lead to another request, and not to the same one again. */
const MENDED = ['context_overflow', 'bad_tool_call', 'provider_rejected'];

export function viewMessage({ kind, text, images }: MessageRow): RecordedMessage {
  return { kind, text: unpack(text), images: unpack(images) ?? undefined };
}

export async function recordSteps(
  { db, blobs }: Store,
  runId: string,
  messages: MessageRow[],
): Promise<Pick<RecordedRun, 'steps' | 'last_changes'>> {
  const rows = await db.selectFrom('steps').selectAll().where('run_id', '=', runId).orderBy('step').execute();
  const { changes, refusals, last_changes } = await readEvents(db, runId);
  const approvals = await approvalsByStep(db, runId);
  const read = new Map<number | null, RecordedMessage[]>(messages.map(({ step }) => [step, []]));
  for (const message of messages) read.get(message.step)?.push(viewMessage(message));

  for (const row of rows)
    if (row.whole_blob) row.whole_result = pack((await wholeResultOf(blobs, row)) ?? '');
  const steps = rows
    // These only hold a key for a replay to take up.
    .filter(({ reused, status }) => !(reused && status === 'cancelled'))
    .map((row): RecordedRun['steps'][number] => {
      const { step, status } = row;
      const common = {
        step,
        status,
        name: unpack(row.name),
        reused: row.reused === 1,
        preceded_by: changes.get(step) ?? [],
      };
      if (row.kind === 'tool') return { kind: 'tool', ...common, ...viewCall(row, approvals.get(step)) };
      const reply = unpack(row.reply);
      return {
        kind: 'model',
        ...common,
        purpose: row.purpose as Purpose,
        messages: read.get(step) ?? [],
        without_tools: unpack(row.sent)?.withoutTools ?? [],
        refusals: refusals.get(step) ?? [],
        reply: reply && { ...reply, envelope: undefined },
        error: unpack(row.error),
        compacted: unpack(row.compacted),
      };
    });
  return { steps, last_changes };
}

function viewCall(row: StepRow, approval: ApprovalRow | undefined) {
  const decision = approval?.status === 'decided' ? unpack(approval.decision)?.decision : undefined;
  return {
    turn_step: row.turn_step,
    caller_step: row.caller_step,
    known_as: unpack(row.call_key),
    asked: unpack(row.asked),
    verdict: row.reused ? null : approval ? ('ask' as const) : verdictUnasked(row),
    approvers: unpack(approval?.approvers ?? null),
    decision:
      approval?.status === 'expired'
        ? ('expired' as const)
        : decision
          ? { ...decision, actor: undefined }
          : null,
    arguments: unpack(row.arguments),
    given: unpack(row.given) ?? undefined,
    was_sent: row.epoch > 0,
    result: unpack(row.result),
    whole_result: unpack(row.whole_result),
    images: unpack(row.images),
    report: unpack(row.output),
    child: row.child_run_id,
    ended_at: timestamp(row.ended_at),
  };
}

/** Of a call that nobody was asked about. Null if it has yet to be judged. */
export function verdictUnasked(row: StepRow): RecordedCall['verdict'] {
  if (row.status === 'denied') return 'deny';
  if (row.epoch > 0) return 'allow';
  return row.status === 'failed' ? 'invalid' : null;
}

async function approvalsByStep(db: Db, runId: string): Promise<Map<number, ApprovalRow>> {
  const rows = await db
    .selectFrom('approvals')
    .selectAll()
    .where('run_id', '=', runId)
    .where('kind', '!=', 'unknown_outcome')
    .execute();
  return new Map(rows.flatMap((row) => (unpack(row.calls) ?? [row]).map(({ step }) => [step, row] as const)));
}

async function readEvents(db: Db, runId: string) {
  const rows = await db
    .selectFrom('events')
    .select(['type', 'data'])
    .where('run_id', '=', runId)
    .where('type', 'in', ['budget.changed', 'mode.changed', 'model.started', 'model.failed', 'tool.started'])
    .orderBy('id')
    .execute();
  const [changes, refusals] = [new Map<number, Intervention[]>(), new Map<number, RunError[]>()];
  const pending: Intervention[] = [];
  let purpose: Purpose | undefined;
  for (const row of rows) {
    const { type, data } = { type: row.type, data: unpack(row.data) } as Emitted;
    if (type === 'budget.changed' || type === 'mode.changed') pending.push(data);
    if (type === 'model.started') purpose = data.purpose;
    if ((type === 'model.started' || type === 'tool.started') && pending.length > 0)
      changes.set(data.step, [...(changes.get(data.step) ?? []), ...pending.splice(0)]);
    if (
      type === 'model.failed' &&
      purpose === 'turn' &&
      data.retry_in_ms !== null &&
      MENDED.includes(data.error.code)
    )
      refusals.set(data.step, [...(refusals.get(data.step) ?? []), data.error]);
  }
  return { changes, refusals, last_changes: pending };
}
