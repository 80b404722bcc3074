import type { Config } from '../config/config.js';
import { policyFaults } from '../config/policy-faults.js';
import type { AgentSettings } from '../config/schema.js';
import { requireSoundDelegates } from '../config/strategies.js';
import type { AgentDraft, AgentInfo, AgentQuery } from '../domain/agent.js';
import { type OrdinalPageQuery, type Page, pageOf } from '../domain/page.js';
import { Refusal } from '../domain/refusal.js';
import { timestamp } from '../domain/scalars.js';
import type { Services } from '../runs/services.js';
import { pack, unpack } from '../store/stored.js';
import type { AgentRow, Db } from '../store/tables.js';
import { audit } from '../tenants/audit.js';
import type { Caller } from '../tenants/caller.js';
import { addMade, currentAgents, findMade, madeAgents, settingsOf } from './made.js';

const MAX_DRAFT_BYTES = 256 * 1024;

/** Makes the agent, or its next version. The same definition again makes none. */
export function saveAgent(
  { store, config }: Services,
  by: Caller,
  { name, if_version, ...draft }: AgentDraft & { name: string; if_version?: number },
): Promise<AgentInfo> {
  const { tenant } = by;
  if (config.agentsOf(tenant).has(name))
    throw new Refusal(
      'agent_exists',
      `The config has an agent named "${name}". Choose another name, with that one as its base.`,
    );
  const stored = pack(draft);
  if (Buffer.byteLength(stored) > MAX_DRAFT_BYTES)
    throw new Refusal('request_too_large', 'An agent may take at most 256 KiB as JSON.');

  return store.transact(async (tx) => {
    // Of the whole tenant, so that two agents cannot each close half of a cycle.
    await tx.lockName(`agents ${tenant}`);
    const latest = await madeAgents(tx.db, tenant)
      .where('name', '=', name)
      .orderBy('version', 'desc')
      .limit(1)
      .executeTakeFirst();
    const current = latest?.is_current ? latest : undefined;
    if (if_version === 0 && current)
      throw new Refusal(
        'agent_exists',
        `There is an agent named "${name}". PUT /v1/agents/${name} makes its next version.`,
      );
    if (if_version && if_version !== current?.version)
      throw new Refusal(
        'version_conflict',
        `"${name}" is ${current ? `at version ${current.version}` : 'gone'} by now.`,
      );
    if (current?.draft === stored) return viewMade(config, current);

    // Numbers go on after a deletion, so a run's `agent_version` always means one thing.
    const row = {
      tenant,
      name,
      version: (latest?.version ?? 0) + 1,
      created_at: Date.now(),
      is_current: 1 as const,
      draft: stored,
    };
    await requireSound(tx.db, config, row);
    await retire(tx.db, tenant, name);
    await tx.db.insertInto('agents').values(row).execute();
    await audit(tx.db, { tenant, type: 'agent.saved', by, data: { agent: name, version: row.version } });
    return viewMade(config, row);
  });
}

async function requireSound(db: Db, config: Config, row: AgentRow): Promise<void> {
  const { tenant, name } = row;
  const own = settingsOf(config, row);
  const agents = config.agentsOf(tenant).set(name, own);
  for (let found = [own]; found.length > 0;)
    found = await addMade(db, config, {
      tenant,
      agents,
      names: [...new Set(found.flatMap(({ delegates }) => delegates))],
    });
  // Those of its base that this tenant may not use are left out, as they are for the base itself.
  if (unpack(row.draft).delegates ?? unpack(row.draft).options)
    requireSoundDelegates(config.strategies, agents, name, config.remotesOf(own, tenant));
  const { definition } = config.freeze(name, {}, tenant, { agents });
  const faults = policyFaults({ ...definition, tool_graph: undefined }, config.tools);
  if (faults.length > 0) throw Refusal.ofFields(faults);
}

async function retire(db: Db, tenant: string, name: string): Promise<void> {
  await db
    .updateTable('agents')
    .set({ is_current: 0 })
    .where((eb) => eb.and({ tenant, name, is_current: 1 }))
    .execute();
}

/** Its live runs go on, as each has its own copy. */
export function deleteAgent({ store, config }: Services, by: Caller, name: string): Promise<void> {
  const { tenant } = by;
  return store.transact(async (tx) => {
    await tx.lockName(`agents ${tenant}`);
    if ((await findMade(tx.db, tenant, name))?.name !== name) {
      throw config.agentsOf(tenant).has(name)
        ? new Refusal(
            'forbidden',
            `"${name}" is an agent of the config, and only an edit of that can remove it.`,
          )
        : notFound(name);
    }
    await retire(tx.db, tenant, name);
    await audit(tx.db, { tenant, type: 'agent.deleted', by, data: { agent: name } });
  });
}

export async function getAgent(
  { store, config }: Services,
  tenant: string,
  reference: string,
): Promise<AgentInfo> {
  const settings = config.agentsOf(tenant).get(reference);
  if (settings) return viewConfigured(config, tenant, reference, settings);
  const row = await findMade(store.db, tenant, reference);
  if (!row) throw notFound(reference);
  return viewMade(config, row);
}

/** The config's first, and then the tenant's own by name. */
export async function listAgents(
  { store, config }: Services,
  tenant: string,
  { limit, cursor }: AgentQuery,
): Promise<Page<AgentInfo>> {
  const configured = [...config.agentsOf(tenant)].map(([name, settings]) =>
    viewConfigured(config, tenant, name, settings),
  );
  const at = configured.findIndex(({ name }) => name === cursor);
  const isPastConfig = cursor !== undefined && at < 0;
  const rows = await currentAgents(store.db, tenant)
    .where('name', '>', isPastConfig ? cursor : '')
    .where('name', 'not in', ['', ...configured.map(({ name }) => name)])
    .orderBy('name')
    .limit(limit + 1)
    .execute();
  const all = [
    ...(isPastConfig ? [] : configured.slice(at + 1)),
    ...rows.map((row) => viewMade(config, row)),
  ];
  return pageOf(all.slice(0, limit + 1), limit, ({ name }) => name);
}

/** Oldest first. */
export async function listVersions(
  { store, config }: Services,
  tenant: string,
  name: string,
  { limit, cursor }: OrdinalPageQuery,
): Promise<Page<AgentInfo>> {
  if ((await findMade(store.db, tenant, name))?.name !== name) throw notFound(name);
  const rows = await madeAgents(store.db, tenant)
    .where('name', '=', name)
    .where('version', '>', cursor)
    .orderBy('version')
    .limit(limit + 1)
    .execute();
  return pageOf(
    rows.map((row) => viewMade(config, row)),
    limit,
    ({ version }) => version ?? 0,
  );
}

const notFound = (name: string) => new Refusal('not_found', `There is no agent "${name}".`);

function viewConfigured(config: Config, tenant: string, name: string, settings: AgentSettings): AgentInfo {
  const { description, model, strategy, tools, delegates } = settings;
  const visible = new Set([...config.agentsOf(tenant).keys(), ...config.remotesOf(settings, tenant).keys()]);
  return {
    ...{ name, source: 'config', version: null, description, model, strategy, tools },
    delegates: delegates.filter((each) => visible.has(each)),
    ...{ problem: null, definition: null, created_at: null },
  };
}

function viewMade(config: Config, row: AgentRow): AgentInfo {
  const draft = unpack(row.draft);
  const own = {
    name: row.name,
    source: 'api' as const,
    version: row.version,
    definition: draft,
    created_at: timestamp(row.created_at),
  };
  try {
    const { description, model, strategy, tools, delegates } = settingsOf(config, row);
    return { ...own, description, model, strategy, tools, delegates, problem: null };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const { description = '', model = '', strategy = '' } = draft;
    return { ...own, description, model, strategy, tools: [], delegates: [], problem: error.message };
  }
}
