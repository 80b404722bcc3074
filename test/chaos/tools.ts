// The mock tools. They ignore idempotency keys, as a careless API would, and keep their own books.
import { once } from 'node:events';
import { type AddressInfo, type Socket, connect, createServer } from 'node:net';
import { pipeline } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Hit, Outside } from '../support/outside.js';
import type { Defer } from '../support/scratch.js';
import { type Ledger, type ToolCall, centsOf, now, receiptOf } from './ledger.js';
import { chance } from './plan.js';
import type { Senders } from './senders.js';
import { Traps } from './traps.js';

/** `error` comes before the effect and `cut` after it, and the caller cannot tell which it was. `see_other` is a 303 after it. */
type Harm = 'error' | 'cut' | 'see_other' | 'unavailable';
/** What goes wrong with the call, or what its answer waits for. */
export type ToolEffect = { harm?: Harm; heldUntil?: Promise<unknown> };

export function serveTools(
  outside: Outside,
  ledger: Ledger,
  seed: number,
  senders: Senders,
): Traps<ToolCall, ToolEffect> {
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
    const { harm, heldUntil } = traps.spring(call) ?? {};
    call.isSpoiled = harm !== undefined;
    if (harm === 'unavailable') call.refusal = 503;
    else if (tool === 'refund' && centsOf(args.amount) % 5 === 0) call.refusal = 402;
    call.tookEffect = harm !== 'error' && !call.refusal;
    const isDeferred = tool === 'render' && call.tookEffect;
    await Promise.all([
      heldUntil ?? sleep(50 + chance(seed, call.id) * 300),
      isDeferred && senders.callBack(call, String(headers['perdure-callback'])),
    ]);
    call.answeredAt = now();
    if (harm === 'error') return { status: 500 };
    if (harm === 'see_other') return { status: 303, headers: { location: '/receipts' } };
    if (harm === 'cut') return { reset: true as const };
    if (call.refusal) return { status: call.refusal };
    return isDeferred ? { status: 202 } : receiptOf(call);
  };
  const leak = (hit: Hit) =>
    serve({ ...hit, args: Object.fromEntries(new URL(hit.url, outside.url).searchParams) });
  for (const tool of ['look', 'save', 'pay', 'render', 'refund', 'stock']) outside.tools[tool] = serve;
  outside.tools.leak = leak;
  return traps;
}

/** A second port for the mock tools. While it is closed, connections are refused, and those that are open go on. */
export async function openDoor(defer: Defer, outside: Outside) {
  const server = createServer();
  const open = (port: number) => once(server.listen(port, '127.0.0.1'), 'listening');
  await open(0);
  const { port } = server.address() as AddressInfo;
  // An open connection keeps the system from giving the port to anyone else meanwhile.
  const keeper = connect(port, '127.0.0.1');
  const [kept] = (await once(server, 'connection')) as [Socket];
  server.on('connection', (socket) =>
    pipeline(socket, connect(Number(new URL(outside.url).port), '127.0.0.1'), socket, () => undefined),
  );
  let isOver = false;
  defer(() => {
    isOver = true;
    for (const socket of [keeper, kept]) socket.destroy();
    server.close();
  });
  return {
    url: `http://127.0.0.1:${port}`,
    stop: async () => void server.close(),
    start: async () => isOver || open(port),
  };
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
