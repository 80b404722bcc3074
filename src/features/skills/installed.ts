import { Refusal } from '../../domain/refusal.js';
import { type Caller, audit } from '../../kernel/index.js';
import type { Store } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import type { Skill } from './skill.js';

const MAX_INSTALLED = 1000;

export function listInstalled(db: Db, tenant: string) {
  return db.selectFrom('installed_skills').selectAll().where('tenant', '=', tenant).orderBy('name').execute();
}

/** Replaces the tenant's skill of that name. Doing it again changes nothing. */
export function install(store: Store, tenant: string, runId: string, { name, entry }: Skill): Promise<void> {
  return store.transact(async (tx) => {
    await tx.lockName(`skills:${tenant}`);
    const installed = await listInstalled(tx.db, tenant);
    const earlier = installed.find((row) => row.name === name);
    if (earlier?.tree === entry.hash) return;
    if (!earlier && installed.length >= MAX_INSTALLED)
      throw new Error(
        `A tenant may have at most ${MAX_INSTALLED} installed skills. An admin can delete some.`,
      );
    const version = { tree: entry.hash, run_id: runId, installed_at: Date.now() };
    await tx.db
      .insertInto('installed_skills')
      .values({ tenant, name, ...version })
      .onConflict((conflict) => conflict.columns(['tenant', 'name']).doUpdateSet(version))
      .execute();
    const data = { name, version: entry.hash };
    await audit(tx.db, { tenant, type: 'skill.installed', run_id: runId, data });
  });
}

/** Runs that have the skill keep it. */
export function uninstall(store: Store, caller: Caller, name: string): Promise<void> {
  const { tenant } = caller;
  return store.transact(async (tx) => {
    await tx.lockName(`skills:${tenant}`);
    const row = (await listInstalled(tx.db, tenant)).find((each) => each.name === name);
    if (!row)
      throw new Refusal('not_found', `There is no installed skill "${name}". Others go with their folders.`);
    await tx.db
      .deleteFrom('installed_skills')
      .where('tenant', '=', tenant)
      .where('name', '=', name)
      .execute();
    await audit(tx.db, { tenant, type: 'skill.deleted', by: caller, data: { name, version: row.tree } });
  });
}
