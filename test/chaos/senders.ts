// The outside systems that end a call's wait: one sends signals, and one calls back. Each writes down a request before sending it.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client } from './client.js';
import {
  type Callback,
  type Ledger,
  type ModelCall,
  type ToolCall,
  dataOf,
  failureOf,
  now,
  receiptOf,
} from './ledger.js';
import { chance } from './plan.js';

/** An answer is held back for an early signal or callback no longer than this, since every API may be down. */
const MAX_HOLD_MS = 3000;
/** Early is before the answer that leads to the wait. The next two race the transaction that parks the call. */
const DELAYS_MS = ['early', 'early', 300, 1000, 5000, 8000] as const;

export class Senders {
  /** The end of the last signal of each key. */
  readonly #lines = new Map<string, Promise<unknown>>();

  constructor(
    private readonly client: Client,
    private readonly ledger: Ledger,
    private readonly seed: number,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** Sends a signal for each wait that a reply asks for. Resolves when the reply may go out. */
  async signalWaitsOf({ id: key, asks }: ModelCall): Promise<void> {
    const waits = asks.filter(({ kind }) => kind === 'wait');
    if (waits.length === 0) return;
    const delayMs = this.#delayOf(key);
    for (const _ of waits) this.signalLater(key, delayMs === 'early' ? 0 : delayMs);
    if (delayMs !== 'early') return;
    // One too many, which no wait may take before the older ones. A late one would make up for a wake-up that was lost.
    this.signalLater(key, 0);
    await Promise.race([this.#lines.get(key), sleep(MAX_HOLD_MS)]);
  }

  /** The delay counts from the key's last signal. */
  signalLater(key: string, delayMs = 2000): void {
    const send = async () => {
      await this.client.pause(delayMs);
      const signal = { id: `s${this.ledger.signals.length}`, key, at: now() };
      this.ledger.signals.push(signal);
      const post = (name: string, data: string) =>
        this.client.json(
          'POST',
          '/v1/signals',
          { name, key, data },
          { 'idempotency-key': `${name} ${signal.id}` },
        );
      const variant = chance(this.seed, signal.id);
      if (variant < 0.25) await post('build.started', 'a signal of another name');
      const copies = variant < 0.75 ? 1 : 2;
      await Promise.all(Array.from({ length: copies }, () => post('build.finished', dataOf(signal))));
    };
    this.#lines.set(key, (this.#lines.get(key) ?? Promise.resolve()).then(send).catch(this.onError));
  }

  /** Ends a deferred call, perhaps twice and perhaps beside a rival. Resolves when the call may be answered. */
  async callBack(call: ToolCall, url: string): Promise<void> {
    const delayMs = this.#delayOf(call.id);
    const [own, rival] = [receiptOf(call), failureOf(call)];
    const variants = [[[own]], [[own, own]], [[own, rival]], [[own], [rival, own]]];
    const rounds = variants[Math.floor(chance(this.seed, call.id, 'variant') * variants.length)]!;
    const send = async () => {
      await this.client.pause(delayMs === 'early' ? 0 : delayMs);
      for (const texts of rounds)
        await Promise.all(
          texts.map((text) => this.#post(call, url, text === own ? { result: own } : { error: rival })),
        );
    };
    const sending = send().catch(this.onError);
    if (delayMs === 'early') await Promise.race([sending, sleep(MAX_HOLD_MS)]);
  }

  /** It gives up on any refusal but the one that says that a replay makes the URL work again. */
  async #post({ key }: ToolCall, url: string, body: { result: string } | { error: string }): Promise<void> {
    for (; ; await this.client.pause(1000)) {
      const text = 'result' in body ? body.result : body.error;
      const entry: Callback = { key, text, at: now(), reply: 'unknown' };
      this.ledger.callbacks.push(entry);
      const response = await this.client.once('POST', new URL(url).pathname, body, { authorization: '' });
      if (!response) continue;
      if (response.status !== 200 && response.status !== 409)
        throw new Error(`A callback got ${response.text}`);
      const hasRunEnded = response.json.code === 'run_ended';
      entry.reply = response.status === 200 ? 'accepted' : hasRunEnded ? 'run_ended' : 'refused';
      if (!hasRunEnded) return;
    }
  }

  #delayOf(id: string): number | 'early' {
    const longest = DELAYS_MS[Math.floor(chance(this.seed, id, 'timing') * DELAYS_MS.length)]!;
    return longest === 'early' ? longest : longest * (0.5 + chance(this.seed, id, 'delay') / 2);
  }
}
