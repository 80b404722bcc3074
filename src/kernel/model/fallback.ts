// Which of an agent's models gets the next call.
import type { AgentDefinition, ModelSpec } from '../../domain/definition.js';
import type { RunChange } from '../../platform/store/store.js';
import { recoveryOf, remember } from '../journal/progress.js';
import { roomOf } from '../money/funds.js';

/** After this long on a fallback, a new step tries the first model again. */
const RETURN_AFTER_MS = 10 * 60_000;

/** The models that the run may call, best first. A fallback with no price cannot run under a cap in dollars. */
export function modelsOf(change: RunChange, { model, fallbacks }: AgentDefinition): ModelSpec[] {
  const isCapped = roomOf(change).budget.max_usd !== null;
  return [model, ...fallbacks.filter(({ price }) => price !== null || !isCapped)];
}

export function chooseModel(
  change: RunChange,
  definition: AgentDefinition,
  { isNewStep }: { isNewStep: boolean },
): ModelSpec {
  const { fallback } = recoveryOf(change);
  if (fallback && isNewStep && change.now - fallback.since >= RETURN_AFTER_MS)
    remember(change, { fallback: undefined });
  const wanted = recoveryOf(change).fallback?.model;
  return modelsOf(change, definition).find(({ name }) => name === wanted) ?? definition.model;
}

/** What else could stand in, if `model` is itself a fallback that the budget cannot afford. */
export function fallbacksAfter(
  change: RunChange,
  definition: AgentDefinition,
  model: ModelSpec,
): ModelSpec[] {
  const models = modelsOf(change, definition);
  const at = models.findIndex(({ name }) => name === model.name);
  return at > 0 ? models.slice(at + 1).filter(({ name }) => !recoveryOf(change).spent?.includes(name)) : [];
}
