// The mock tools. They ignore idempotency keys, as a careless API would, and keep their own books.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Hit, Outside } from '../support/outside.js';
import { type Ledger, type ToolCall, now, receiptOf } from './ledger.js';
import { chance } from './plan.js';
import { Traps } from './traps.js';

/** `error` comes before the effect and `cut` after it, and the caller cannot tell which it was. */
export type ToolEffect = 'error' | 'cut' | 'unharmed';

export function serveTools(outside: Outside, ledger: Ledger, seed: number): Traps<ToolCall, ToolEffect> {
  const traps = new Traps<ToolCall, ToolEffect>();
  const serve = async ({ tool, args, headers }: Hit) => {
    const call: ToolCall = {
      ...{ id: `h${ledger.toolCalls.length}`, at: now(), tool, ref: args.ref, amount: args.amount },
      ...{ key: String(headers['idempotency-key']), process: String(headers['x-process']) },
      ...{ isSpoiled: false, tookEffect: true },
    };
    ledger.toolCalls.push(call);
    const effect = traps.spring(call);
    call.isSpoiled = effect === 'error' || effect === 'cut';
    call.tookEffect = effect !== 'error';
    await sleep(50 + chance(seed, call.id) * 300);
    if (effect === 'error') return { status: 500 };
    return effect === 'cut' ? { reset: true as const } : receiptOf(call);
  };
  outside.tools = { look: serve, save: serve, pay: serve };
  return traps;
}
