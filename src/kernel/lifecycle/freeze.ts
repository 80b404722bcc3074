import type { Budget, BudgetChange } from '../../domain/budget.js';
import type { AgentDefinition } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { contextValue } from '../../domain/template.js';
import { checkValue } from '../../platform/checks/checks.js';
import { requireOutputSchema } from '../../platform/checks/output.js';
import type { Store } from '../../platform/store/store.js';
import type { Config, LiveConfig } from '../config/config.js';
import { requireWithin } from '../money/ceiling.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import type { LifecyclePlugin, RunTerms } from './plugin.js';

export interface Frozen extends RunTerms {
  definition: AgentDefinition;
  budget: Budget;
  /** The part of it that the agent's settings give. */
  statedBudget?: BudgetChange;
  /** The version of an agent of the config. */
  agentHash?: string;
}

/** Fixes what a run is, so that later edits to the config do not change it. */
export class Freezer {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly plugins: readonly LifecyclePlugin[],
  ) {}

  /** Everything that a new run keeps. It reads folders, so it comes before the transaction. Throws a `Refusal`. */
  async freeze(
    { by, ...asked }: RunTerms & { /** Who chose the overrides. */ by?: Caller },
    config = this.live.current,
  ): Promise<Frozen> {
    const { store, plugins } = this;
    const { name, agents } = await config.findAgent(store.db, asked.tenant, asked.agent);
    const terms = { ...asked, agent: name };
    const {
      definition: own,
      budget,
      settings,
    } = config.define(name, terms.overrides, terms.tenant, { agents, isSubAgent: terms.isSubAgent });
    await requireOutputSchema(own.output_schema, terms.tenant);
    if (by && !mayLoosenTerms(by)) requireWithin(terms.overrides.budget ?? {}, settings.budget ?? {});
    if (by && !mayLoosenTerms(by) && !own.model.price && config.models.find(settings.model).price) {
      const message = `"${own.model.name}" has no known price, so it would lift the agent’s cap in dollars. Only an admin key may name it.`;
      throw Refusal.ofField('model', message, 'forbidden');
    }
    await requireContextFits(settings.context_schema, terms);
    let definition = own;
    for (const plugin of plugins)
      definition = (await plugin.freeze?.({ ...terms, by, settings, definition })) ?? definition;
    requireContext(config, definition, terms.context);
    const agentHash = own.made ? undefined : config.versionOf(name);
    return { ...terms, definition, budget, statedBudget: settings.budget, agentHash };
  }
}

async function requireContextFits(
  schema: JsonObject | undefined,
  { context, tenant }: RunTerms,
): Promise<void> {
  const checked = schema && (await checkValue(schema, context, tenant));
  if (checked?.ok === false)
    throw Refusal.ofFields(
      checked.errors.map(({ field, message }) => ({
        field: field ? `context.${field}` : 'context',
        message,
      })),
    );
}

/** A missing value is refused at submission, and not hours later when the model first calls the tool. */
function requireContext(config: Config, { tools }: AgentDefinition, context: JsonObject): void {
  const missing = tools.flatMap((tool) =>
    [...new Set(config.tools.sourceOf(tool).contextKeys?.(tool))]
      .filter((path) => (contextValue(context, path) ?? null) === null)
      .map((path) => ({ field: `context.${path}`, message: `required by the tool "${tool.name}"` })),
  );
  if (missing.length > 0) throw Refusal.ofFields(missing);
}
