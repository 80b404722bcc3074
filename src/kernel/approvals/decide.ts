import {
  type Approval,
  Decision,
  type DecisionSource,
  type RecordedDecision,
} from '../../domain/approval.js';
import type { Settlement } from '../../domain/control.js';
import { isJsonObject } from '../../domain/json.js';
import { Refusal, check } from '../../domain/refusal.js';
import type { Log } from '../../platform/service/log.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import { type ApprovalRow, pack, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { reasonToStop, refreshWaiting } from '../journal/progress.js';
import { waitOnRun } from '../journal/runs.js';
import type { Caller } from '../tenants/caller.js';
import { closeApproval, findApproval, viewApproval } from './approvals.js';
import { requireUnrounded, senderOf } from './signal-tokens.js';
import { vetDecision } from './vet-decision.js';

export const WAIT_FOR_WORKER_MS = 5000;

interface DecisionRequest {
  approvalId: string;
  decision: Decision;
  /** The way by which it came. Default: `api`. */
  via?: Exclude<DecisionSource, 'signal' | 'late_result'>;
}

/** Takes people's decisions on approvals, from requests and from signals. */
export class Decisions {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly log: Log,
  ) {}

  /**
   * Stores a decision and signals the workflow to take it. Returns the approval, which is still
   * `pending` if no worker has done so in time. The decision stands all the same.
   */
  async decide(caller: Caller, request: DecisionRequest): Promise<Approval> {
    return this.awaitWorker(await this.record(caller, request), WAIT_FOR_WORKER_MS);
  }

  /** The first half of `decide`. A dry run is refused as the decision would be, and stores nothing. */
  async record(caller: Caller, request: DecisionRequest & { isDryRun?: boolean }): Promise<ApprovalRow> {
    const { store } = this;
    const read = (db = store.db) => findApproval(db, caller.tenant, request.approvalId);
    const { token } = caller;
    const found = await read();

    await store.changeRun(found.run_id, async (change) => {
      const approval = await read(change.db);
      if (approval.status !== 'pending' || approval.decision !== null) throw closed(approval);
      if (reasonToStop(change.run)) throw closed({ ...approval, status: 'cancelled' });
      if (hasExpired(approval, change.now)) throw closed({ ...approval, status: 'expired' });
      const vetted = await vetDecision(change, this.live.current, approval, {
        decision: request.decision,
        caller,
      });
      if (request.isDryRun) return;
      const decision = pack<RecordedDecision>({
        ...vetted,
        via: request.via ?? 'api',
        key: caller.key,
        keyId: caller.keyId,
        token: token && { id: token.id, subject: token.subject },
      });
      await change.db.updateTable('approvals').set({ decision }).where('id', '=', approval.id).execute();
      await change.tellWorkflow({ kind: 'decision', approvalId: approval.id });
    });
    return found;
  }

  /** The second half of `decide`. */
  async awaitWorker({ id, tenant, run_id }: ApprovalRow, timeoutMs: number): Promise<Approval> {
    const approval = await waitOnRun(this.store, run_id, {
      read: () => findApproval(this.store.db, tenant, id),
      until: ({ status }) => status !== 'pending',
      timeoutMs,
    });
    // Only a cancel, which leaves no decision, or the call's own result can replace a stored decision.
    const standing = unpack(approval.decision);
    if (!standing || standing.via === 'late_result') throw closed(approval);
    return viewApproval(approval);
  }

  /** The workflow's half: acts on a signal or a timer. Returns whether the approval has left `pending`. */
  settle(settlement: Settlement): Promise<boolean> {
    return this.store.changeRun(settlement.runId, async (change) => {
      const approval = await findApproval(change.db, change.run.tenant, settlement.approvalId);
      if (approval.status !== 'pending') return true;
      const isInTime = 'signal' in settlement && !hasExpired(approval, change.now);
      // A stored decision came first, whatever has woken the workflow.
      const how =
        unpack(approval.decision) ??
        (isInTime ? await this.#readSignal(change, approval, settlement.signal) : 'expired');
      if (!how) return false;
      await closeApproval(change, approval.id, how);
      await refreshWaiting(change);
      return true;
    });
  }

  async #readSignal(
    change: RunChange,
    approval: ApprovalRow,
    signal: unknown,
  ): Promise<RecordedDecision | undefined> {
    const { approval_id: _id, token, ...body } = isJsonObject(signal) ? signal : {};
    const parsed = check(Decision, body);
    try {
      if (!parsed.ok) throw Refusal.ofFields(parsed.errors);
      requireUnrounded(body, 'arguments');
      const source = 'the approval’s `signal_token`, as a key that may decide it reads it';
      const within = { db: change.db, config: this.live.current };
      const caller = await senderOf(this.store, within, { id: approval.id, source }, token);
      const vetted = await vetDecision(change, this.live.current, approval, {
        decision: parsed.value,
        caller,
      });
      return { ...vetted, via: 'signal', key: caller?.key ?? null, keyId: caller?.keyId };
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const fields = { run_id: approval.run_id, approval_id: approval.id, cause: error.message };
      this.log.warn(
        fields,
        `ignored a ${error.code === 'forbidden' ? 'forbidden' : 'malformed'} decide signal`,
      );
      return undefined;
    }
  }
}

function hasExpired({ expires_at }: ApprovalRow, now: number): boolean {
  return expires_at !== null && expires_at <= now;
}

function closed({ id, status, decision }: ApprovalRow): Refusal {
  const first = unpack(decision)?.decision.decision;
  const state = first ? `has already been decided ("${first}")` : `is ${status}`;
  return new Refusal('approval_closed', `${id} ${state}.`);
}
