// Finds the original's call that a rehearsal's call stands for. Each of the original's is used once.
import { LRUCache } from 'lru-cache';
import stringify from 'safe-stable-stringify';
import type { Accepted } from '../../domain/tool-schema.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { recoveryOf } from '../journal/progress.js';
import { type RecordedCall, loadCalls } from './recorded-calls.js';
import { termsOf } from './terms.js';

const IDS_AT_ONCE = 500;

export interface Counterpart extends RecordedCall {
  /** Both come of the very same reply, and all that went before them was the same. */
  isInStep: boolean;
}

interface Index {
  byId: Map<string, RecordedCall>;
  /** Under the tool's name alone, under that with each form of its arguments, and under that with its key. */
  byLook: Map<string, RecordedCall[]>;
  chars: number;
}

// By the id of the rehearsal, since the original of a replay may still be going.
const indexes = new LRUCache<string, Index>({ max: 64, maxSize: 64_000_000, ttl: 600_000 });

const lookOf = (...parts: unknown[]) => stringify(parts);

async function indexOf({ db, root: { run } }: RunChange, config: Config): Promise<Index> {
  const known = indexes.get(run.id);
  if (known) return known;
  const { fromStep = 0 } = termsOf(run) ?? {};
  const calls = run.original_id === null ? [] : await loadCalls(db, config, run.original_id);
  const index: Index = { byId: new Map(), byLook: new Map(), chars: 1 };
  for (const call of calls.filter(({ runId, step }) => runId !== run.original_id || step >= fromStep)) {
    index.byId.set(call.id, call);
    const forms = [call.proposed, call.arguments, call.key].filter((form) => form !== null);
    for (const look of new Set([lookOf(call.tool), ...forms.map((form) => lookOf(call.tool, form))])) {
      if (!index.byLook.get(look)?.push(call)) index.byLook.set(look, [call]);
      index.chars += 2 * look.length;
    }
  }
  indexes.set(run.id, index, { size: index.chars });
  return index;
}

/** With `byKey`, a call from code also stands for one that has its key and other arguments. */
export async function findCounterpart(
  change: RunChange,
  config: Config,
  row: StepRow,
  { byKey, ...accepted }: Accepted & { byKey: boolean },
): Promise<Counterpart | undefined> {
  const index = await indexOf(change, config);
  const { follows } = recoveryOf(change);
  if (follows && row.turn_step === follows.own && row.call_key === null) {
    const twin = index.byId.get(`${change.run.original_id}-${follows.original + row.step - follows.own}`);
    if (twin) return { ...twin, isInStep: true };
  }
  const [tool, key] = [unpack(row.name), unpack(row.call_key)];
  const forms = [accepted.given, accepted.arguments, byKey && key].filter(Boolean);
  const alike = [...new Set(forms.flatMap((form) => index.byLook.get(lookOf(tool, form)) ?? []))];
  const rankOf = (call: RecordedCall) =>
    (call.runId === change.run.original_id ? 0 : 2) + (call.key === key ? 0 : 1);
  alike.sort((a, b) => rankOf(a) - rankOf(b));
  const found = alike.find(({ id }) => id === row.counterpart) ?? (await firstUnused(change, alike));
  return found && { ...found, isInStep: false };
}

/** The next call of this tool that the original completed, whatever its arguments were. */
export async function findNextOfTool(
  change: RunChange,
  config: Config,
  tool: string,
): Promise<RecordedCall | undefined> {
  const calls = (await indexOf(change, config)).byLook.get(lookOf(tool)) ?? [];
  return firstUnused(
    change,
    calls.filter(({ status }) => status === 'completed'),
  );
}

async function firstUnused(
  { db, root }: RunChange,
  calls: RecordedCall[],
): Promise<RecordedCall | undefined> {
  for (let from = 0; from < calls.length; from += IDS_AT_ONCE) {
    const some = calls.slice(from, from + IDS_AT_ONCE);
    const rows = await db
      .selectFrom('steps')
      .innerJoin('runs', 'runs.id', 'steps.run_id')
      .select('counterpart')
      .where(
        'counterpart',
        'in',
        some.map(({ id }) => id),
      )
      .where((eb) => eb(eb.fn.coalesce('runs.root_run_id', 'runs.id'), '=', root.run.id))
      .execute();
    const used = new Set(rows.map(({ counterpart }) => counterpart));
    const unused = some.find(({ id }) => !used.has(id));
    if (unused) return unused;
  }
  return undefined;
}
