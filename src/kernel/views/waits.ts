import { sql } from 'kysely';
import type { Shortfall } from '../../domain/budget.js';
import type { RunError } from '../../domain/control.js';
import { hasEnded } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import type { RunWait, Wait } from '../../domain/wait.js';
import { type Db, type RunRow, unpack } from '../../platform/store/tables.js';

/** Something that holds up a run, and every run above that. */
export interface Holdup {
  wait: RunWait;
  /** The ids of the runs that it holds up. */
  holdsUp: string[];
  approvalId?: string;
  shortfall?: Shortfall;
  retrying?: RunError | null;
}

/** What is waited for in the trees of those runs that are live, by run and step. */
export async function findHoldups(db: Db, runs: RunRow[]): Promise<Holdup[]> {
  const roots = runs.filter((run) => !hasEnded(run)).map((run) => run.root_run_id ?? run.id);
  if (roots.length === 0) return [];
  const live = db.selectFrom('runs').select('id').where('ended_at', 'is', null);
  const ids = live.where('id', 'in', roots).unionAll(live.where('root_run_id', 'in', roots));
  const [tree, approvals, calls] = await Promise.all([
    db
      .selectFrom('runs')
      .select(['id', 'lineage', 'shortfall', 'wait', 'retrying'])
      .where('id', 'in', ids)
      .orderBy('id')
      .execute(),
    db
      .selectFrom('approvals')
      .select(['id', 'run_id', 'step', 'expires_at'])
      .where('run_id', 'in', ids)
      .where('status', '=', sql.lit('pending'))
      .execute(),
    db
      .selectFrom('steps')
      .select(['run_id', 'step', 'wait'])
      .where('run_id', 'in', ids)
      .where('wait', 'is not', null)
      .execute(),
  ]);
  const byRun = new Map(tree.map((run) => [run.id, { run, holdups: [] as Holdup[] }]));
  const add = (run_id: string, step: number | null, wait: Wait | null, more: Partial<Holdup> = {}) => {
    const found = byRun.get(run_id);
    if (!wait || !found) return;
    const { kind, until = null, detail = null } = wait;
    found.holdups.push({
      wait: { run_id, step, kind, until: timestamp(until), detail },
      holdsUp: [...unpack(found.run.lineage), run_id],
      ...(kind === 'outage' && { retrying: unpack(found.run.retrying) }),
      ...more,
    });
  };
  for (const { id, wait, shortfall } of tree) {
    add(id, null, unpack(wait));
    if (shortfall) add(id, null, { kind: 'budget' }, { shortfall: unpack(shortfall) });
  }
  for (const { id, run_id, step, expires_at } of approvals)
    add(
      run_id,
      step,
      { kind: 'approval', until: expires_at ?? undefined, detail: `a decision on ${id}` },
      { approvalId: id },
    );
  for (const { run_id, step, wait } of calls) add(run_id, step, unpack(wait));
  return [...byRun.values()].flatMap(({ holdups }) =>
    holdups.sort((a, b) => (a.wait.step ?? 0) - (b.wait.step ?? 0)),
  );
}
