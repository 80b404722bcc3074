// Pauses stop new steps. Every claim looks for one, below all sources of tools.
import { isDeepStrictEqual } from 'node:util';
import { type ToolSpec, matchesTool, nameInConfig } from '../../domain/definition.js';
import type { Page } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { idOf, newId, timeOfId, timestamp } from '../../domain/scalars.js';
import type { AuditType } from '../../domain/tenancy.js';
import { knownNames } from '../../domain/text.js';
import type { NewPause, Pause, Wait } from '../../domain/wait.js';
import { Statement } from '../../platform/store/statements.js';
import { type RunChange, SHARE_NAME, type Store } from '../../platform/store/store.js';
import { type Db, type PauseRow, pack, unpack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { findRun } from '../journal/runs.js';
import { wakeTopic } from '../journal/waits.js';
import { audit } from '../tenants/audit.js';
import { type Caller, isOperator, requireOperator, tenantFor } from '../tenants/caller.js';

const EVERY_TENANT = '*';
/** Claims share this lock, and a change to the pauses takes it alone. So no claim that missed a pause commits after it. */
const LOCK = 'pauses';
const MAX_PAUSES = 1000;

const PAUSES_OF = new Statement((db, tenant: string) =>
  db.selectFrom('pauses').selectAll().where('tenant', 'in', [tenant, EVERY_TENANT]).orderBy('id'),
);

/** What `waitForPause` sends. */
export const readsOfPauses = (db: Db, tenant: string) => [
  SHARE_NAME.with(db, LOCK),
  PAUSES_OF.with(db, tenant),
];

/** The wait for a pause that covers the run's next model call, or else its call to this tool. */
export async function waitForPause(change: RunChange, tool?: ToolSpec): Promise<Wait | undefined> {
  const { db, tx, run } = change;
  await tx.lockName(LOCK, { isShared: true });
  const pauses = await PAUSES_OF.rows(db, run.tenant);
  if (pauses.length === 0) return undefined;
  const agents: string[] = [];
  // An agent is often paused so that a fix can be rehearsed before it goes on.
  for (const each of run.rehearsal === null ? change.chain : [])
    agents.push(each.run.agent, nameInConfig(await definitionOf(db, each.run)));
  const pause = pauses.find(
    ({ agent, run_id, tool: pattern }) =>
      (agent === null || agents.includes(agent)) &&
      (run_id === null || change.chain.some((each) => each.run.id === run_id)) &&
      (pattern === null || (tool !== undefined && matchesTool(unpack(pattern), tool))),
  );
  if (!pause) return undefined;
  const reason = pause.reason === null ? '' : ` (${unpack(pause.reason)})`;
  return { kind: 'pause', topic: pause.id, detail: `the end of the pause ${pause.id}${reason}` };
}

/** Makes, lists and lifts pauses. */
export class Pauses {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
  ) {}

  /** Once this has returned, no matching step is claimed. The same pause, made twice, is one. */
  async create(caller: Caller, request: NewPause): Promise<Pause> {
    const tenant = tenantFor(caller, request.tenant);
    await this.#requireKnown(tenant, request);
    const scope = {
      tenant,
      agent: request.agent ?? null,
      tool: request.tool === undefined ? null : pack(request.tool),
      run_id: request.run_id ?? null,
      is_by_operator: isOperator(caller) ? (1 as const) : (0 as const),
      reason: request.reason ? pack(request.reason) : null,
      key: caller.key,
    };
    return this.store.transact(async (tx) => {
      await tx.lockName(LOCK);
      const others = await tx.db.selectFrom('pauses').selectAll().where('tenant', '=', tenant).execute();
      const twin = others.find(({ id: _id, ...other }) => isDeepStrictEqual(other, scope));
      if (twin) return viewPause(twin);
      if (others.length >= MAX_PAUSES)
        throw new Refusal(
          'invalid_request',
          `This tenant has ${MAX_PAUSES} pauses. Lift some, or pause an agent in place of its runs.`,
        );
      const row = { id: newId('pau'), ...scope };
      await tx.db.insertInto('pauses').values(row).execute();
      await auditPause(tx.db, 'pause.created', row, caller);
      return viewPause(row);
    });
  }

  /** Oldest first. A tenant also sees a pause of every tenant, and an operator sees them all. */
  async list(caller: Caller): Promise<Page<Pause>> {
    const rows = await visibleTo(this.store.db, caller).orderBy('id').execute();
    return { data: rows.map(viewPause), next_cursor: null };
  }

  lift(caller: Caller, id: string): Promise<void> {
    return this.store.transact(async (tx) => {
      await tx.lockName(LOCK);
      const query = visibleTo(tx.db, caller).where('id', '=', id);
      const row = idOf('pau').safeParse(id).success ? await query.executeTakeFirst() : undefined;
      if (!row) throw new Refusal('not_found', `There is no pause "${id}".`);
      if (row.is_by_operator) requireOperator(caller);
      await tx.db.deleteFrom('pauses').where('id', '=', id).execute();
      await auditPause(tx.db, 'pause.lifted', row, caller);
      await wakeTopic(tx, id);
    });
  }

  /** A pause with a misspelt name would stop nothing, while its maker believes that it has. */
  async #requireKnown(tenant: string, { agent, tool, run_id }: NewPause): Promise<void> {
    const { db } = this.store;
    const config = this.live.current;
    const isEveryTenant = tenant === EVERY_TENANT;
    if (run_id !== undefined) {
      if (isEveryTenant) throw Refusal.ofField('tenant', 'name the tenant of the run');
      const run = await findRun(db, tenant, run_id);
      if (hasEnded(run)) throw new Refusal('run_ended', `${run_id} has ended as "${run.status}".`);
    }
    // Live runs may have agents and tools that today's config does not.
    const liveDefinitions = async () => {
      const runs = db
        .selectFrom('runs')
        .select(['tenant', 'definition_hash'])
        .distinct()
        .where('ended_at', 'is', null);
      const found = await (isEveryTenant ? runs : runs.where('tenant', '=', tenant)).execute();
      return Promise.all(found.map((run) => definitionOf(db, run)));
    };
    if (agent !== undefined) {
      const { agents } = isEveryTenant ? config : await config.findAgent(db, tenant, agent);
      if (!agents.has(agent) && !(await liveDefinitions()).some(({ name }) => name === agent))
        throw Refusal.ofField('agent', `no agent named "${agent}" ${knownNames(agents.keys())}`);
    }
    if (tool === undefined || config.tools.mayHave(tool)) return;
    const tools = (await liveDefinitions()).flatMap((definition) => config.toolsOf(definition));
    if (!tools.some((each) => matchesTool(tool, each)))
      throw Refusal.ofField('tool', `no tool named "${tool}" ${knownNames(config.tools.specs.keys())}`);
  }
}

function visibleTo(db: Db, caller: Caller) {
  const pauses = db.selectFrom('pauses').selectAll();
  return isOperator(caller) ? pauses : pauses.where('tenant', 'in', [caller.tenant, EVERY_TENANT]);
}

function auditPause(db: Db, type: AuditType, row: PauseRow, by: Caller): Promise<void> {
  const { id, tenant, agent, tool, run_id, reason } = viewPause(row);
  return audit(db, {
    tenant: tenant === EVERY_TENANT ? by.tenant : tenant,
    type,
    by,
    run_id: run_id ?? undefined,
    data: { id, tenant, agent, tool, reason },
  });
}

function viewPause({ id, tenant, agent, tool, run_id, reason, key }: PauseRow): Pause {
  const created_at = timestamp(timeOfId(id));
  return { id, tenant, agent, tool: unpack(tool), run_id, reason: unpack(reason), key, created_at };
}
