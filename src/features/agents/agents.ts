import { Injectable } from '@nestjs/common';
import type { AgentDraft, AgentInfo, AgentQuery, AgentSettings } from '../../domain/agent.js';
import { type OrdinalPageQuery, type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { timestamp } from '../../domain/scalars.js';
import { type Setup, inFull } from '../../domain/setup.js';
import { type Caller, type Config, LiveConfig, audit } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { type AgentRow, type Db, pack, unpack } from '../../platform/store/tables.js';
import { requireNoCycle } from '../strategies/settings.js';
import { remotesOfAgent, requireDelegates } from '../sub-agents/settings.js';
import { addMade, currentAgents, findMade, settingsOf, versionsOf } from './made.js';
import { requireSoundPolicy } from './policy-faults.js';

const MAX_DRAFT_BYTES = 256 * 1024;

/** Lists a tenant's agents, and keeps those that it makes through the API. */
@Injectable()
export class Agents {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
  ) {}

  /** Makes the agent, or its next version. The same definition again makes none. */
  save(
    by: Caller,
    { name, if_version, ...draft }: AgentDraft & { name: string; if_version?: number },
  ): Promise<AgentInfo> {
    const config = this.live.current;
    const { tenant } = by;
    if (config.agentsOf(tenant).has(name))
      throw new Refusal(
        'agent_exists',
        `The config has an agent named "${name}". Choose another name, with that one as its base.`,
      );
    const stored = pack(draft);
    if (Buffer.byteLength(stored) > MAX_DRAFT_BYTES)
      throw new Refusal('request_too_large', 'An agent may take at most 256 KiB as JSON.');

    return this.store.transact(async (tx) => {
      // The lock covers the whole tenant, so that two agents cannot each close half of a cycle.
      await tx.lockName(`agents ${tenant}`);
      const latest = await versionsOf(tx.db, tenant, name)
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

  /** The agent's live runs go on, since each has its own copy of the definition. */
  delete(by: Caller, name: string): Promise<void> {
    const config = this.live.current;
    const { tenant } = by;
    return this.store.transact(async (tx) => {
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

  async get(tenant: string, reference: string): Promise<AgentInfo> {
    const config = this.live.current;
    const settings = config.agentsOf(tenant).get(reference);
    if (settings) return viewConfigured(config, tenant, reference, settings);
    const row = await findMade(this.store.db, tenant, reference);
    if (!row) throw notFound(reference);
    return viewMade(config, row);
  }

  /** Lists the config's agents first, and then the tenant's own by name. */
  async list(tenant: string, { limit, cursor }: AgentQuery): Promise<Page<AgentInfo>> {
    const config = this.live.current;
    const configured = [...config.agentsOf(tenant)].map(([name, settings]) =>
      viewConfigured(config, tenant, name, settings),
    );
    const at = configured.findIndex(({ name }) => name === cursor);
    const isPastConfig = cursor !== undefined && at < 0;
    const rows = await currentAgents(this.store.db, tenant)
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
  async listVersions(
    tenant: string,
    name: string,
    { limit, cursor }: OrdinalPageQuery,
  ): Promise<Page<AgentInfo>> {
    const config = this.live.current;
    if ((await findMade(this.store.db, tenant, name))?.name !== name) throw notFound(name);
    const rows = await versionsOf(this.store.db, tenant, name)
      .where('version', '>', cursor)
      .orderBy('version')
      .limit(limit + 1)
      .execute();
    const versions = rows.map((row) => viewMade(config, row));
    return pageOf(versions, limit, ({ version }) => version);
  }
}

async function requireSound(db: Db, config: Config, row: AgentRow): Promise<void> {
  const { tenant, name } = row;
  const own = settingsOf(config, row);
  const agents = config.agentsOf(tenant).set(name, own);
  for (let found = [own]; found.length > 0;) {
    const names = [...new Set(found.flatMap(({ delegates }) => delegates))];
    found = await addMade(db, config, { tenant, agents, names });
  }
  // Inherited delegates are not checked: those that the tenant may not use are just left out.
  if (unpack(row.draft).delegates ?? unpack(row.draft).options) {
    requireDelegates(own, [...agents.keys(), ...remotesOfAgent(config, own, tenant).keys()]);
    requireNoCycle(config, agents, name);
  }
  const { definition } = config.define(name, {}, tenant, { agents });
  requireSoundPolicy({ ...definition, tool_graph: undefined }, config.tools);
}

async function retire(db: Db, tenant: string, name: string): Promise<void> {
  await db
    .updateTable('agents')
    .set({ is_current: 0 })
    .where((eb) => eb.and({ tenant, name, is_current: 1 }))
    .execute();
}

const notFound = (name: string) => new Refusal('not_found', `There is no agent "${name}".`);

function viewConfigured(config: Config, tenant: string, name: string, settings: AgentSettings): AgentInfo {
  const { description, model, strategy, tools, delegates } = settings;
  const visible = new Set([
    ...config.agentsOf(tenant).keys(),
    ...remotesOfAgent(config, settings, tenant).keys(),
  ]);
  return {
    name,
    source: 'config',
    version: config.versionOf(name),
    description,
    model,
    strategy,
    tools,
    delegates: delegates.filter((each) => visible.has(each)),
    setup: commandOf(settings.setup),
    problem: null,
    definition: null,
    created_at: null,
  };
}

const commandOf = (setup: Setup | undefined) => (setup ? inFull(setup).command : null);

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
    const { description, model, strategy, tools, delegates, setup } = settingsOf(config, row);
    return { ...own, description, model, strategy, tools, delegates, setup: commandOf(setup), problem: null };
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    const { description = '', model = '', strategy = '' } = draft;
    return {
      ...own,
      description,
      model,
      strategy,
      tools: [],
      delegates: [],
      setup: null,
      problem: error.message,
    };
  }
}
