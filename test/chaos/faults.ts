// What each kind of fault does.
import { createHash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { keyOf } from '../../src/platform/store/blobs.js';
import { latch, until } from '../support/until.js';
import { isRehearsed } from './books.js';
import type { Client } from './client.js';
import type { Cluster, Member, Server, Target } from './cluster.js';
import { type Setting, chaosConfig } from './config.js';
import { type Ledger, type ModelCall, type ToolCall, now, termsOf } from './ledger.js';
import type { Operator } from './operator.js';
import { setPause } from './pauses.js';
import type { Fault } from './plan.js';
import type { ModelEffect, Provider } from './provider.js';
import type { ToolEffect } from './tools.js';
import type { Traps } from './traps.js';

/** A frozen worker's open polls can swallow every retry until Temporal gives them up, which takes a minute. */
const MAX_FREEZE_MS = 100_000;
const MAX_BUSY_MS = 300_000;

export interface Scene {
  cluster: Cluster;
  provider: Provider;
  toolTraps: Traps<ToolCall, ToolEffect>;
  hookTraps: Traps<unknown, 'error'>;
  operator: Operator;
  client: Client;
  /** The way to the tool `refund`. */
  door: Server;
  setting: Setting;
  ledger: Ledger;
  /** Takes the rest of a fault, which goes on while later ones strike. */
  meanwhile: (recovery: Promise<unknown>) => void;
}

const whenFree = (...targets: Target[]) =>
  until('an earlier fault to end', () => targets.every(({ isBusy }) => !isBusy), MAX_BUSY_MS);

/** Waits until the fault can be set, and sets it. `struck` resolves when it has happened. */
export async function setFault(
  scene: Scene,
  { kind, pick, size }: Fault,
): Promise<{ struck: Promise<unknown> }> {
  const { cluster, provider, toolTraps, hookTraps, operator, door, setting, ledger, meanwhile } = scene;
  const { apis, workers, temporal, database } = cluster;
  const times = 1 + Math.floor(size * 3);
  const spoilModel = (effect: ModelEffect) => ({ struck: provider.traps.set(() => effect, times) });
  const spoilTool = (harm: ToolEffect['harm']) => ({ struck: toolTraps.set(() => ({ harm }), times) });
  /** Strikes shortly after the next model call, which is when there is work in flight. */
  const amidWork = async (target: Target, strike: () => Promise<unknown>) => {
    await whenFree(target);
    const struck = provider.traps
      .set(() => ({}))
      .then(() => sleep(size * 700))
      .then(() => whenFree(target))
      .then(() => meanwhile(strike()));
    return { struck };
  };

  switch (kind) {
    case 'kill_worker':
      return amidWork(workers[pick], () => workers[pick].restart('SIGKILL', size * 2000));
    case 'kill_api':
      return amidWork(apis[pick], () => apis[pick].restart('SIGKILL', size * 2000));
    case 'freeze_worker':
      return amidWork(workers[pick], () => workers[pick].freeze(sleep(5000 + size * 20_000)));
    case 'freeze_api':
      return amidWork(apis[pick], () => apis[pick].freeze(sleep(2000 + size * 16_000)));
    case 'restart_temporal':
      return amidWork(temporal, () => temporal.restart(size * 5000));
    case 'lose_temporal':
      return amidWork(temporal, () => temporal.lose());
    case 'damage_blob':
      return { struck: provider.traps.set((call) => damageAttachment(scene, call)) };
    case 'reload_config':
      return amidWork(workers[pick], () => reloadAll(cluster, chaosConfig(setting), size < 0.5));
    case 'withdraw_tool':
      await Promise.all([whenFree(...workers, ...apis), reloads]);
      return { struck: provider.traps.set((call) => withdrawLook(scene, call)) };
    case 'webhook_500':
      return { struck: hookTraps.set(() => 'error', times * 3) };
    case 'payment_303':
      return {
        struck: toolTraps.set(
          ({ tool, sent }) => (tool === 'pay' && !('currency' in sent) ? { harm: 'see_other' } : undefined),
          times,
        ),
      };
    case 'payment_throws':
      return {
        struck: toolTraps.set(({ tool, sent }) =>
          tool === 'pay' && 'currency' in sent ? { harm: 'cut' } : undefined,
        ),
      };
    case 'forged_signal':
      return { struck: operator.traps.set(() => 'forged', times) };
    case 'restart_database':
      return amidWork(database, () => database.restart(size * 5000, pick === 0));
    case 'rolling_restart':
      return amidWork(workers[pick], () =>
        roll([workers[pick], apis[pick], workers[1 - pick]!, apis[1 - pick]!]),
      );
    case 'kill_worker_paying':
      await whenFree(...workers);
      return {
        struck: toolTraps.set((call) => {
          const worker = call.tool === 'pay' ? freeWorker(cluster, call) : undefined;
          if (worker) meanwhile(worker.restart('SIGKILL', size * 2000));
          return worker && {};
        }),
      };
    case 'freeze_worker_until_overtaken':
      await whenFree(...workers);
      return { struck: provider.traps.set((call) => makeZombie(scene, call)) };
    case 'model_429':
      return spoilModel({ error: { status: 429, headers: { 'retry-after': '1' } } });
    case 'model_500':
      return spoilModel({ error: { status: 500 } });
    case 'model_cut':
      return spoilModel({ after: pick === 0 ? 'reset' : 'end' });
    case 'model_stall':
      return spoilModel({ after: 'hang' });
    case 'tool_500':
      return spoilTool('error');
    case 'tool_cut':
      return spoilTool('cut');
    case 'duplicate_decision':
      return { struck: operator.traps.set(() => 'duplicate', times) };
    case 'late_decision':
      return { struck: operator.traps.set(() => 'late', times) };
    case 'tool_unreachable':
      await whenFree(door);
      return {
        struck: provider.traps.set((call) => {
          if (!asksForRefund(ledger, call) || door.isBusy) return undefined;
          meanwhile(door.restart(3000 + size * 7000));
          return {};
        }),
      };
    case 'tool_503': {
      const spell = spellOf(3000 + size * 7000);
      const harm = ({ tool }: ToolCall) => (tool === 'save' && spell.lasts() ? UNAVAILABLE : undefined);
      return { struck: toolTraps.setUntil(harm, spell.ended) };
    }
    case 'long_outage':
      return { struck: outlastRetries(scene) };
    case 'refund_rush': {
      // The replies of many runs are let go together, so that their claims meet at the allowance.
      const spell = spellOf(3000);
      const hold = (call: ModelCall) =>
        asksForRefund(ledger, call) && spell.lasts() ? { heldUntil: spell.ended } : undefined;
      return { struck: provider.traps.setUntil(hold, spell.ended) };
    }
    case 'pause_tenant':
    case 'pause_agent':
    case 'pause_tool':
    case 'pause_run':
      return { struck: setPause(scene, { kind, pick, size }) };
  }
}

const UNAVAILABLE: ToolEffect = { harm: 'unavailable' };
/** A rehearsal's refund is held, so a fault that was aimed at it would be wasted. */
const asksForRefund = (ledger: Ledger, { asks, conversation }: ModelCall) =>
  asks.some(({ kind }) => kind === 'refund') && !isRehearsed(ledger, conversation);

/** A stretch of time that begins when `lasts` is first called. */
function spellOf(ms: number) {
  const { open, opened } = latch();
  let until: number | undefined;
  const lasts = () => {
    if (until === undefined) setTimeout(open, ms);
    return now() < (until ??= now() + ms);
  };
  return { lasts, ended: opened };
}

/** Keeps `stock` unavailable until a real run has failed for it, and resolves then. */
async function outlastRetries({ toolTraps, ledger, client }: Scene): Promise<void> {
  const failures = () =>
    ledger.orders.flatMap(({ stops, rehearsal }) => stops.filter((stop) => stop.unavailable && !rehearsal))
      .length;
  const before = failures();
  const harm = ({ tool }: ToolCall) => (tool === 'stock' && failures() === before ? UNAVAILABLE : undefined);
  const over = latch();
  await toolTraps.setUntil(harm, over.opened);
  while (failures() === before) await client.pause();
  over.open();
}

function freeWorker({ workers }: Cluster, { process }: { process: string }): Member | undefined {
  return workers.find(({ name, isBusy }) => name === process && !isBusy);
}

async function roll(members: Member[]): Promise<void> {
  for (const member of members) {
    // Another fault may take it between the wait and the turn of the loop in which that ends.
    while (member.isBusy) await whenFree(member);
    await member.restart('SIGTERM');
  }
}

/** One at a time, so that no config is saved over a withdrawal. */
let reloads: Promise<unknown> = Promise.resolve();
const inTurn = (work: () => Promise<unknown>) => (reloads = reloads.then(work, work));

async function saveConfig({ workers, apis }: Cluster, config: object, isFumbled = false): Promise<void> {
  const save = async (member: Member) => {
    while (member.isBusy) await whenFree(member);
    await member.reload(config, isFumbled);
  };
  await Promise.all([...workers, ...apis].map(save));
}

function reloadAll(cluster: Cluster, config: object, isFumbled: boolean): Promise<unknown> {
  return inTurn(() => saveConfig(cluster, config, isFumbled));
}

/** Takes `look` from every agent while a reply that calls it is on its way, and gives it back after that turn. */
function withdrawLook(
  { cluster, setting, ledger, meanwhile }: Scene,
  caught: ModelCall,
): ModelEffect | undefined {
  if (!caught.asks.some(({ kind }) => kind === 'look')) return undefined;
  const withdrawn = latch();
  const withdraw = async () => {
    const withdrawal = { replyId: caught.id, from: now(), to: Infinity };
    ledger.withdrawals.push(withdrawal);
    await saveConfig(cluster, chaosConfig(setting, { hasLook: false })).finally(withdrawn.open);
    await sleep(4000);
    withdrawal.to = now();
    const restoring = { ...withdrawal, replyId: '', to: Infinity };
    ledger.withdrawals.push(restoring);
    await saveConfig(cluster, chaosConfig(setting));
    restoring.to = now();
  };
  meanwhile(inTurn(withdraw));
  return { heldUntil: withdrawn.opened };
}

/** Changes a figure in a run's attached file, in the blob store, just before the run first reads it. */
function damageAttachment({ cluster, ledger }: Scene, caught: ModelCall): ModelEffect | undefined {
  if (caught.history.length > 0 || !caught.asks.some(({ kind }) => kind === 'read')) return undefined;
  // A rehearsal may take the recorded result, and never read the file.
  if (isRehearsed(ledger, caught.conversation)) return undefined;
  const terms = termsOf(caught.conversation);
  const key = keyOf(createHash('sha256').update(terms).digest('hex'));
  ledger.damaged.push(caught.conversation);
  return { heldUntil: cluster.blobs.put(key, Buffer.from(terms.replace('1000', '9000'))) };
}

/** Wakes a worker with its reply in hand just as another has claimed the step, and lets it commit first. */
function makeZombie({ cluster, provider, meanwhile }: Scene, caught: ModelCall): ModelEffect | undefined {
  const worker = freeWorker(cluster, caught);
  if (!worker || caught.asks.length === 0) return undefined;
  const overtaken = latch();
  provider.traps.followUp((call) => {
    if (call.conversation !== caught.conversation || call.history.length !== caught.history.length)
      return undefined;
    overtaken.open();
    return { heldUntil: sleep(8000) };
  });
  meanwhile(worker.freeze(Promise.race([overtaken.opened, sleep(MAX_FREEZE_MS, 0, { ref: false })])));
  return {};
}
