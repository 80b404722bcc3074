import { agentsFor } from '../agents/made.js';
import type { Config } from '../config/config.js';
import type { AgentSettings } from '../config/schema.js';
import type { Budget, BudgetChange } from '../domain/budget.js';
import type { AgentDefinition, Overrides } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { Refusal } from '../domain/refusal.js';
import { contextPathsOf, contextValue } from '../domain/template.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import type { Services } from './services.js';
import { requireOutputSchema } from './answer.js';
import { requireWithin } from './ceiling.js';

export interface RunTerms {
  tenant: string;
  agent: string;
  overrides: Overrides;
  context: JsonObject;
  isSubAgent?: boolean;
}

/** A definition in the making, with what it is made from. */
export interface Freezing extends RunTerms {
  settings: AgentSettings;
  definition: AgentDefinition;
}

export interface Frozen extends RunTerms {
  definition: AgentDefinition;
  budget: Budget;
  /** The part of it that the agent's settings give. */
  statedBudget?: BudgetChange;
}

/** Everything that a new run keeps. It reads folders, so it comes before the transaction. Throws a `Refusal`. */
export async function freezeRun(
  { config, store, skills, memory }: Services,
  { by, ...asked }: RunTerms & { /** Who chose the overrides. */ by?: Caller },
): Promise<Frozen> {
  const { name, agents } = await agentsFor(store.db, config, asked.tenant, asked.agent);
  const terms = { ...asked, agent: name };
  const {
    definition: own,
    budget,
    settings,
  } = config.freeze(name, terms.overrides, terms.tenant, { agents, isSubAgent: terms.isSubAgent });
  await requireOutputSchema(own.output_schema, terms.tenant);
  if (by && !mayLoosenTerms(by)) requireWithin(terms.overrides.budget ?? {}, settings.budget ?? {});
  if (by && !mayLoosenTerms(by) && !own.model.price && config.model(settings.model).price) {
    const message = `"${own.model.name}" has no known price, so it would lift the agent’s cap in dollars. Only an admin key may name it.`;
    throw Refusal.ofField('model', message, 'forbidden');
  }
  const { call } = terms.overrides;
  const bare = call === undefined ? own : asOneCall(config, own, call);
  const skilled = await skills.freeze({ ...terms, settings, definition: bare });
  const definition = memory.freeze({ ...terms, settings, definition: skilled });
  requireContext(definition, terms.context);
  return { ...terms, definition, budget, statedBudget: settings.budget };
}

/** Checked here, so that a replay cannot call a tool that is no longer listed. */
function asOneCall({ file }: Config, agent: AgentDefinition, tool: string): AgentDefinition {
  if (file.protocols.mcp.tools[tool] !== agent.name)
    throw new Refusal('forbidden', `"${tool}" is not listed for "${agent.name}" under protocols.mcp.tools.`);
  return { ...agent, strategy: 'call', options: { tool }, output_schema: undefined };
}

/** Better now than hours later, when the model first calls the tool. */
function requireContext({ tools }: AgentDefinition, context: JsonObject): void {
  const missing = tools.flatMap(({ name, source }) =>
    (source.type === 'http'
      ? [...new Set(contextPathsOf(source))]
      : source.type === 'pending'
        ? source.context
        : []
    )
      .filter((path) => (contextValue(context, path) ?? null) === null)
      .map((path) => ({ field: `context.${path}`, message: `required by the tool "${name}"` })),
  );
  if (missing.length > 0) throw Refusal.ofFields(missing);
}
