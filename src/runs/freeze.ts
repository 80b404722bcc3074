import type { AgentSettings } from '../config/schema.js';
import type { Budget } from '../domain/budget.js';
import type { AgentDefinition, Overrides } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { Refusal } from '../domain/refusal.js';
import { contextPathsOf, contextValue } from '../domain/template.js';
import type { Services } from './services.js';

export interface RunTerms {
  tenant: string;
  agent: string;
  overrides: Overrides;
  context: JsonObject;
}

/** A definition in the making, with what it is made from. */
export interface Freezing extends RunTerms {
  settings: AgentSettings;
  definition: AgentDefinition;
}

export interface Frozen extends RunTerms {
  definition: AgentDefinition;
  budget: Budget;
}

/** Everything that a new run keeps. It reads folders, so it comes before the transaction. Throws a `Refusal`. */
export async function freezeRun({ config, skills, memory }: Services, terms: RunTerms): Promise<Frozen> {
  const { definition: bare, budget, settings } = config.freeze(terms.agent, terms.overrides, terms.tenant);
  const skilled = await skills.freeze({ ...terms, settings, definition: bare });
  const definition = memory.freeze({ ...terms, settings, definition: skilled });
  requireContext(definition, terms.context);
  return { ...terms, definition, budget };
}

/** Better now than hours later, when the model first calls the tool. */
function requireContext({ tools }: AgentDefinition, context: JsonObject): void {
  const missing = tools.flatMap(({ name, source }) =>
    (source.type === 'http' ? [...new Set(contextPathsOf(source))] : [])
      .filter((path) => (contextValue(context, path) ?? null) === null)
      .map((path) => ({ field: `context.${path}`, message: `required by the tool "${name}"` })),
  );
  if (missing.length > 0) throw Refusal.ofFields(missing);
}
