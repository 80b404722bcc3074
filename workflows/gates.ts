import { condition, defineSignal, log, setHandler } from '@temporalio/workflow';
import { DECIDE_SIGNAL, type Gate } from '../src/domain/control.js';
import { settleApproval } from './activities.js';

/** A signal is passed on to an activity, whose input must stay under Temporal's limit on payloads. */
const MAX_SIGNAL_CHARS = 256 * 1024;

/** Holds calls until their approvals are settled. The store, not the signal, says what was decided. */
export class Gates {
  /** By approval. A signal can overtake the result of the step that asked for it. */
  readonly #unread = new Map<string, unknown[]>();
  readonly #passing = new Map<string, Promise<void>>();

  constructor(private readonly runId: string) {
    setHandler(defineSignal<[unknown]>(DECIDE_SIGNAL), (signal) => this.#receive(signal));
  }

  /** The calls of a batch share one gate. */
  pass(gate: Gate): Promise<void> {
    const passing = this.#passing.get(gate.approvalId) ?? this.#settle(gate);
    this.#passing.set(gate.approvalId, passing);
    return passing;
  }

  async #settle({ approvalId, expiresAt }: Gate): Promise<void> {
    const hasSignal = () => Boolean(this.#unread.get(approvalId)?.length);
    for (;;) {
      if (expiresAt === null) await condition(hasSignal);
      else await condition(hasSignal, Math.max(1, expiresAt - Date.now()));
      const cause = hasSignal()
        ? { signal: this.#unread.get(approvalId)?.shift() }
        : { expired: true as const };
      if (await settleApproval({ runId: this.runId, approvalId, ...cause })) return;
    }
  }

  dropStale(): void {
    for (const [approvalId, signals] of this.#unread) {
      if (signals.length > 0)
        log.warn('ignored a stale decide signal', { approvalId: approvalId.slice(0, 100) });
    }
    this.#unread.clear();
    this.#passing.clear();
  }

  #receive(signal: unknown): void {
    const approvalId = (signal as { approval_id?: unknown } | null | undefined)?.approval_id;
    if (typeof approvalId !== 'string' || JSON.stringify(signal).length > MAX_SIGNAL_CHARS) {
      log.warn(
        'ignored a malformed decide signal: expected a JSON object of at most 256 KiB with an approval_id',
      );
      return;
    }
    this.#unread.set(approvalId, [...(this.#unread.get(approvalId) ?? []), signal]);
  }
}
