import { GIVE_A_PRICE } from '../../domain/budget.js';
import { modelsIn } from '../../domain/definition.js';
import type { Config } from '../../kernel/index.js';

/** What an operator should know of the models that the config names, though runs can be submitted. */
export function modelWarnings(config: Config, now = Date.now()): string[] {
  const today = new Date(now).toISOString().slice(0, 10);
  return [...config.agents].flatMap(([name, settings]) => {
    const { definition, budget } = config.define(name, {});
    const { model, fallbacks } = definition;
    const warnings: string[] = [];
    if (!model.price) {
      const outcome =
        typeof settings.budget.max_usd === 'number'
          ? 'its runs will be refused, as max_usd cannot be kept'
          : 'its runs have no cap in dollars, and their cost is not counted';
      warnings.push(
        `agents.${name}.model: "${model.name}" has no known price, so ${outcome}. ${GIVE_A_PRICE}`,
      );
    }
    for (const fallback of budget.max_usd === null ? [] : fallbacks.filter(({ price }) => !price)) {
      warnings.push(
        `agents.${name}.fallback: "${fallback.name}" has no known price, so it is skipped under a cap in dollars`,
      );
    }
    for (const each of modelsIn(definition)) {
      const { shutdown } = config.models.listingOf(each);
      if (!shutdown) continue;
      const fate = shutdown <= today ? 'was shut down' : 'will be shut down';
      warnings.push(`agents.${name}: "${each.name}" ${fate} on ${shutdown}. Choose another model.`);
    }
    return warnings;
  });
}
