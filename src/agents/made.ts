import { selectListed } from '../config/agent-tools.js';
import type { Config } from '../config/config.js';
import { AgentSettings } from '../config/schema.js';
import type { AgentDraft } from '../domain/agent.js';
import { isDirected, mayOffer, type ToolSpec } from '../domain/definition.js';
import { isLooser } from '../domain/environment.js';
import { Refusal } from '../domain/refusal.js';
import { Name } from '../domain/scalars.js';
import { knownNames } from '../domain/text.js';
import { unpack } from '../store/stored.js';
import type { AgentRow, Db } from '../store/tables.js';

export function madeAgents(db: Db, tenant: string) {
  return db.selectFrom('agents').selectAll().where('tenant', '=', tenant);
}

/** A deleted agent has none. */
export function currentAgents(db: Db, tenant: string) {
  return madeAgents(db, tenant).where('is_current', '=', 1);
}

/** `reference` is a name, or `name@version`. */
export async function findMade(db: Db, tenant: string, reference: string): Promise<AgentRow | undefined> {
  const [, name = reference, version] = /^(.*)@(\d{1,9})$/.exec(reference) ?? [];
  if (!Name.safeParse(name).success) return undefined;
  const current = await currentAgents(db, tenant).where('name', '=', name).executeTakeFirst();
  if (!current || !version) return current;
  return madeAgents(db, tenant)
    .where('name', '=', name)
    .where('version', '=', Number(version))
    .executeTakeFirst();
}

/** The config's agents that the tenant may use, and as many of its own as a run of this one needs. The config's win. */
export async function agentsFor(
  db: Db,
  config: Config,
  tenant: string,
  reference: string,
): Promise<{ name: string; agents: Map<string, AgentSettings> }> {
  const agents = config.agentsOf(tenant);
  const row = agents.has(reference) ? undefined : await findMade(db, tenant, reference);
  if (!row) return { name: reference, agents };
  const settings = settingsOf(config, row);
  agents.set(row.name, settings);
  await addMade(db, config, { tenant, agents, names: settings.delegates });
  return { name: row.name, agents };
}

/** Returns those that it added. One that cannot run under today's config is left out, like one that is gone. */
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

/** From its base as that is today, so it never keeps what the operator has since taken away. Throws a `Refusal`. */
export function settingsOf(
  config: Config,
  { tenant, version, draft: stored }: Pick<AgentRow, 'tenant' | 'version' | 'draft'>,
): AgentSettings {
  const { base: baseName, instructions, tools, approval, budget, ...replaced } = unpack(stored);
  const base = baseOf(config, tenant, unpack(stored));
  if (replaced.mode && isLooser(replaced.mode, base.mode))
    throw Refusal.ofField('mode', `its base allows nothing looser than "${base.mode}"`);
  // They may hold gates, and they are all that the tenant can have the base do with its tools.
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
  const allowed = (list: string[]) => (base.strategy === 'single' ? [] : selectListed(all, list));
  const [own, bringable] = [allowed(base.tools), allowed(base.skills.tools)];
  const kept = patterns && selectListed([...new Set([...own, ...bringable])], patterns);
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
