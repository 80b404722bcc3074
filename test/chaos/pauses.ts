// The faults that pause work. Each holds an answer back until the pause is in force, so that a step is sure to come due under it.
import { setTimeout as sleep } from 'node:timers/promises';
import { latch } from '../support/until.js';
import { isRehearsed, rootOf } from './books.js';
import type { Scene } from './faults.js';
import { type Pause, now, replyOf } from './ledger.js';
import type { Fault } from './plan.js';

/** Every API may be down, and a call that was held for long would time out. */
const MAX_HOLD_MS = 5000;

type Scope = Pick<Pause, 'agent' | 'tool' | 'run'>;
type PauseFault = Fault & { kind: `pause_${string}` };

/** Resolves when the pause has been asked for. */
export function setPause(scene: Scene, fault: PauseFault): Promise<void> {
  const { provider, toolTraps, ledger, meanwhile } = scene;
  const spring = (conversation: string | undefined, tools: string[]) => {
    const scope = conversation && scopeOf(scene, fault, conversation, tools);
    if (!scope) return undefined;
    const paused = latch();
    meanwhile(pauseFor(scene, scope, 4000 + fault.size * 6000, paused.open));
    return { heldUntil: Promise.race([paused.opened, sleep(MAX_HOLD_MS)]) };
  };
  // After a model's reply a tool's call is due, and after a tool's answer a model's.
  return fault.kind === 'pause_tool' || (fault.kind !== 'pause_run' && fault.pick === 0)
    ? provider.traps.set(({ conversation, asks }) =>
        asks.length > 0
          ? spring(
              conversation,
              asks.map(({ kind }) => kind),
            )
          : undefined,
      )
    : toolTraps.set(({ ref }) => spring(replyOf(ledger, ref)?.conversation, []));
}

/** Gives nothing if the conversation does not suit the fault. */
function scopeOf(
  { ledger }: Scene,
  { kind, size }: PauseFault,
  conversation: string,
  tools: string[],
): Scope | undefined {
  if (kind === 'pause_tenant') return {};
  // A rehearsal holds most calls and passes a pause of its agent, so no step of it would be sure to come due.
  if (isRehearsed(ledger, conversation)) return undefined;
  if (kind === 'pause_tool') {
    const tool = tools.find((name) => ['look', 'save', 'render', 'refund'].includes(name));
    return tool ? { tool } : undefined;
  }
  // These two wait for a sub-agent, which a pause of the run or the agent above it must stop too.
  const order = ledger.orders.find(({ name }) => name === rootOf(conversation))!;
  const [root, below] = order.agents;
  if (!below || conversation === order.name) return undefined;
  if (kind === 'pause_agent') return { agent: size < 0.5 ? root : below };
  return order.ids.length > 0 && order.stops.length === 0 ? { run: order.name } : undefined;
}

async function pauseFor(
  { client, ledger }: Scene,
  scope: Scope,
  ms: number,
  onPaused: () => void,
): Promise<void> {
  const { run, ...rest } = scope;
  const run_id = ledger.orders.find(({ name }) => name === run)?.ids[0];
  // The same pause made twice is one, so the request is safe to repeat, and the reason tells it from any other.
  const body = { ...rest, run_id, reason: `Chaos at ${now()}` };
  const made = await client.insist('POST', '/v1/pauses', body);
  const pause = { ...scope, from: now(), to: Infinity };
  onPaused();
  // The run has ended meanwhile.
  if (made.status === 409) return;
  if (made.status !== 201) throw new Error(`A pause got ${made.text}`);
  ledger.pauses.push(pause);
  await client.pause(ms);
  pause.to = now();
  const lifted = await client.insist('DELETE', `/v1/pauses/${made.json.id}`);
  if (lifted.status >= 300 && lifted.status !== 404) throw new Error(`Lifting a pause got ${lifted.text}`);
}
