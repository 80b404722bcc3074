import { createHmac, timingSafeEqual } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { Refusal } from '../../domain/refusal.js';
import {
  type Caller,
  Decisions,
  LiveConfig,
  findApproval,
  holderById,
  requireDecider,
  requireRole,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import type { ApprovalRow } from '../../platform/store/tables.js';
import { outcomeOf } from '../../sdk/client/format.js';
import { type ChoiceName, decisionOf, standingOf } from '../shared/approval-sheet.js';
import { approverNamed } from '../shared/named-approver.js';
import { publicUrlOf } from '../shared/settings.js';
import { PAGE_PATH } from './serve-page.js';
import { type LinkView, isShownWhole, viewRequest } from './view.js';

// The signature is in hex, since mail programs leave a `-` or `_` at the end of an address out of the link.
const TOKEN = /^(apr_[0-9a-f]{32})\.(key_[0-9a-f]{32}|root)\.([0-9a-f]{64})$/;

type ByName = [name: string, text: string][];

/** A token is the ids of an approval and of a key, with a signature. None is stored. */
@Injectable()
export class ApprovalLinks {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly decisions: Decisions,
  ) {}

  /** A link for each of these approvers who may decide the approval now, and the reason for each who gets none. */
  async issue(
    tenant: string,
    approvalId: string,
    names: string[],
  ): Promise<{ issued: ByName; withheld: ByName }> {
    const { db } = this.store;
    const page = publicUrlOf(this.live.current, PAGE_PATH);
    const row = await findApproval(db, tenant, approvalId);
    const outcome = outcomeOf(standingOf(row));
    const issued: ByName = [];
    const withheld: ByName = [];
    for (const name of new Set(names)) {
      try {
        if (outcome) throw new Refusal('approval_closed', outcome);
        if (!page) throw new Refusal('invalid_request', 'The config has no "public_url".');
        const { keyId } = await approverNamed(db, row, name);
        issued.push([name, `${page}#${approvalId}.${keyId}.${this.#sign(approvalId, keyId)}`]);
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        withheld.push([name, error.message]);
      }
    }
    return { issued, withheld };
  }

  /** Changes nothing. */
  async open(token: string): Promise<LinkView> {
    const { row, caller } = await this.#admit(token);
    const approval = standingOf(row);
    const { status } = approval;
    if (status !== 'pending') return { status, outcome: outcomeOf(approval), request: null };
    // Its key may have steered the run since the link was sent.
    await requireDecider(this.store.db, row, caller);
    return { status, outcome: null, request: viewRequest(approval, caller.key) };
  }

  async decide(token: string, choice: ChoiceName, text: string | undefined): Promise<LinkView> {
    const { row, caller } = await this.#admit(token);
    const approval = standingOf(row);
    const decision = decisionOf(approval, { choice, text, isWhole: isShownWhole(approval) });
    await this.decisions.decide(caller, { approvalId: row.id, decision, via: 'link' });
    return this.open(token);
  }

  async #admit(token: string): Promise<{ row: ApprovalRow; caller: Caller }> {
    const { db } = this.store;
    const [, approvalId, keyId = '', signature = ''] = TOKEN.exec(token) ?? [];
    if (!approvalId || !timingSafeEqual(Buffer.from(signature), Buffer.from(this.#sign(approvalId, keyId))))
      throw new Refusal('not_found', 'This link is not valid. Check that all of it was copied.');
    const caller = await holderById(db, keyId);
    if (!caller) throw new Refusal('forbidden', 'The key that this link stands for has been revoked.');
    requireRole(caller, 'approve');
    const row = await findApproval(db, caller.tenant, approvalId).catch((error: unknown) => {
      throw error instanceof Refusal
        ? new Refusal('not_found', 'The run of this link has been deleted.')
        : error;
    });
    return { row, caller };
  }

  /** The first word keeps it from being the signature of a `signal_token`, which may also edit the call. */
  #sign(approvalId: string, keyId: string): string {
    return createHmac('sha256', this.store.signalKey).update(`link ${approvalId} ${keyId}`).digest('hex');
  }
}
