import { type AgentDraft, AgentSettings } from '../../domain/agent.js';
import { type ToolSpec, isDirected, mayOffer } from '../../domain/definition.js';
import { isLooser } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import { Name } from '../../domain/scalars.js';
import { knownNames } from '../../domain/text.js';
import { type Config, type FoundAgent, selectListed } from '../../kernel/index.js';
import { type AgentRow, type Db, unpack } from '../../platform/store/tables.js';

const madeAgents = (db: Db, tenant: string) =>
  db.selectFrom('agents').selectAll().where('tenant', '=', tenant);

export const versionsOf = (db: Db, tenant: string, name: string) =>
  madeAgents(db, tenant).where('name', '=', name);

/** A deleted agent has no current version. */
export const currentAgents = (db: Db, tenant: string) => madeAgents(db, tenant).where('is_current', '=', 1);

/** `reference` is a name, or `name@version`. */
export async function findMade(db: Db, tenant: string, reference: string): Promise<AgentRow | undefined> {
  const [, name = reference, version] = /^(.*)@(\d{1,9})$/.exec(reference) ?? [];
  if (!Name.safeParse(name).success) return undefined;
  const current = await currentAgents(db, tenant).where('name', '=', name).executeTakeFirst();
  if (!current || !version) return current;
  return versionsOf(db, tenant, name).where('version', '=', Number(version)).executeTakeFirst();
}

/** A tenant's own agent, among the config's agents and as many of the tenant's others as its runs need. */
export async function findMadeAgent(
  db: Db,
  config: Config,
  tenant: string,
  reference: string,
): Promise<FoundAgent | undefined> {
  const row = await findMade(db, tenant, reference);
  if (!row) return undefined;
  const settings = settingsOf(config, row);
  const agents = config.agentsOf(tenant).set(row.name, settings);
  await addMade(db, config, { tenant, agents, names: settings.delegates });
  return { name: row.name, agents };
}

/** Adds the named agents to `agents`, and returns them. One that is gone or invalid today is left out. */
export async function addMade(
  db: Db,
  config: Config,
  { tenant, agents, names }: { tenant: string; agents: Map<string, AgentSettings>; names: string[] },
): Promise<AgentSettings[]> {
  const wanted = names.filter((name) => !agents.has(name));
  const rows = wanted.length > 0 ? await currentAgents(db, tenant).where('name', 'in', wanted).execute() : [];
  return rows.flatMap((row) => {
    try {
      const settings = settingsOf(config, row);
      agents.set(row.name, settings);
      return [settings];
    } catch (error) {
      if (error instanceof Refusal) return [];
      throw error;
    }
  });
}

/** Builds the settings from today's base, so what the operator has removed is gone. Throws a `Refusal`. */
export function settingsOf(
  config: Config,
  { tenant, version, draft: stored }: Pick<AgentRow, 'tenant' | 'version' | 'draft'>,
): AgentSettings {
  const { base: baseName, instructions, tools, approval, budget, ...replaced } = unpack(stored);
  const base = baseOf(config, tenant, unpack(stored));
  if (replaced.mode && isLooser(replaced.mode, base.mode))
    throw Refusal.ofField('mode', `its base allows nothing looser than "${base.mode}"`);
  // A base's strategy and options may hold approvals, and they limit what the tenant can do with its tools.
  if (isDirected(base) && (replaced.strategy ?? replaced.options))
    throw Refusal.ofField(
      replaced.strategy ? 'strategy' : 'options',
      `its base has the strategy "${base.strategy}", which with its options cannot be replaced`,
    );
  const narrowed = narrowTools(config, base, tools);
  return {
    ...base,
    ...(replaced.strategy && { options: undefined }),
    ...replaced,
    made: { version, base: baseName },
    instructions: [base.instructions, instructions].filter(Boolean).join('\n\n'),
    tools: narrowed.own,
    skills: { ...base.skills, tools: narrowed.bringable },
    budget: { ...base.budget, ...budget },
    approval: {
      ...base.approval,
      ask: [...base.approval.ask, ...(approval?.ask ?? [])],
      deny: [...base.approval.deny, ...(approval?.deny ?? [])],
    },
  };
}

/** The base's own tools, and those that its skills may bring. Under `single` it is offered none. */
function narrowTools(config: Config, base: AgentSettings, patterns: string[] | undefined) {
  const all = [...config.tools.specs.values()];
  const allowed = (list: string[]) =>
    base.strategy === 'single' ? [] : selectListed(config.tools, all, list);
  const [own, bringable] = [allowed(base.tools), allowed(base.skills.tools)];
  const kept = patterns && selectListed(config.tools, [...new Set([...own, ...bringable])], patterns);
  const namesOf = (tools: ToolSpec[]) =>
    (kept?.filter(({ name }) => mayOffer(tools, name)) ?? tools).map(({ name }) => name);
  return { own: namesOf(own), bringable: namesOf(bringable) };
}

function baseOf(config: Config, tenant: string, { base, model }: AgentDraft): AgentSettings {
  if (base === undefined) {
    if (model === undefined)
      throw Refusal.ofField('model', 'required, unless `base` names an agent that has one');
    return AgentSettings.parse({ model });
  }
  const agents = config.agentsOf(tenant);
  const found = agents.get(base);
  if (!found)
    throw Refusal.ofField('base', `the config has no agent named "${base}" ${knownNames(agents.keys())}`);
  return found;
}
