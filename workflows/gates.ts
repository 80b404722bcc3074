import { condition, defineSignal, log, setHandler } from '@temporalio/workflow';
import { DECIDE_SIGNAL, type Gate } from '../src/domain/control.js';
import { settleApproval } from './activities.js';

/** A signal is passed on to an activity, whose input must stay under Temporal's limit on payloads. */
export const MAX_SIGNAL_CHARS = 256 * 1024;

/** Holds calls until their approvals are settled. The store, not the signal, says what was decided. */
export class Gates {
  /** The signals that have not been acted on, by approval. A signal can overtake the result of the step that asked for it. */
  readonly #unread = new Map<string, unknown[]>();
  readonly #passing = new Map<string, Promise<void>>();

  #isOpen = false;

  constructor(
    private readonly runId: string,
    /** Gets each signal that no call of this run is waiting for. */
    private readonly onStray: (signal: unknown) => void,
  ) {
    setHandler(defineSignal<[unknown]>(DECIDE_SIGNAL), (signal) => this.#receive(signal));
  }

  /** The calls of a batch share one gate. */
  pass(gate: Gate): Promise<void> {
    const passing = this.#passing.get(gate.approvalId) ?? this.#settle(gate);
    this.#passing.set(gate.approvalId, passing);
    return passing;
  }

  /** Opens every gate of a run that is stopping. No call that passes can run, since the store refuses its claim. */
  open(): void {
    this.#isOpen = true;
  }

  async #settle({ approvalId, expiresAt }: Gate): Promise<void> {
    const hasSignal = () => Boolean(this.#unread.get(approvalId)?.length);
    for (;;) {
      const isWoken = () => hasSignal() || this.#isOpen;
      if (expiresAt === null) await condition(isWoken);
      else await condition(isWoken, Math.max(1, expiresAt - Date.now()));
      if (this.#isOpen) return;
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
    if (!this.#passing.has(approvalId)) this.onStray(signal);
    this.#unread.set(approvalId, [...(this.#unread.get(approvalId) ?? []), signal]);
  }
}
