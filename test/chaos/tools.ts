// The mock tools. They ignore idempotency keys, as a careless API would, and keep their own books.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Hit, Outside } from '../support/outside.js';
import { type Ledger, type ToolCall, now, receiptOf } from './ledger.js';
import { chance } from './plan.js';
import { Traps } from './traps.js';

/** `error` comes before the effect and `cut` after it, and the caller cannot tell which it was. `see_other` is a 303 after it. */
export type ToolEffect = 'error' | 'cut' | 'see_other' | 'unharmed';

export function serveTools(outside: Outside, ledger: Ledger, seed: number): Traps<ToolCall, ToolEffect> {
  const traps = new Traps<ToolCall, ToolEffect>();
  const serve = async ({ tool, args, headers }: Hit) => {
    const call: ToolCall = {
      id: `h${ledger.toolCalls.length}`,
      at: now(),
      tool,
      ref: args.ref,
      amount: args.amount,
      sent: args,
      key: String(headers['idempotency-key']),
      process: String(headers['x-process']),
      isSpoiled: false,
      tookEffect: true,
    };
    ledger.toolCalls.push(call);
    const effect = traps.spring(call);
    call.isSpoiled = effect !== undefined && effect !== 'unharmed';
    call.tookEffect = effect !== 'error';
    await sleep(50 + chance(seed, call.id) * 300);
    if (effect === 'error') return { status: 500 };
    if (effect === 'see_other') return { status: 303, headers: { location: '/receipts' } };
    return effect === 'cut' ? { reset: true as const } : receiptOf(call);
  };
  const leak = (hit: Hit) =>
    serve({ ...hit, args: Object.fromEntries(new URL(hit.url, outside.url).searchParams) });
  Object.assign(outside.tools, { look: serve, save: serve, pay: serve, leak });
  return traps;
}

/** The receiver of the service's webhook. */
export function serveWebhook(outside: Outside, ledger: Ledger): Traps<unknown, 'error'> {
  const traps = new Traps<unknown, 'error'>();
  outside.tools.hook = ({ args: { type, data }, headers }) => {
    if (traps.spring(data)) return { status: 500 };
    ledger.notices.push({ runId: data.run.id, type, webhookId: String(headers['webhook-id']) });
    return 'ok';
  };
  return traps;
}
