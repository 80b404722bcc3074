// A limit that an agent states is a ceiling for every key but an admin's.
import { type BudgetChange, limitsAbove } from '../../domain/budget.js';
import { Refusal } from '../../domain/refusal.js';
import type { Db } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';

/** Today's stated limits of an agent, or nothing if it no longer exists. */
export async function ceilingOf(
  db: Db,
  config: Config,
  tenant: string,
  agent: string,
): Promise<BudgetChange | undefined> {
  const { name, agents } = await config.findAgent(db, tenant, agent);
  const settings = agents.get(name);
  return settings && (settings.budget ?? {});
}

/** Throws a `Refusal` if any of these limits is above the ceiling. */
export function requireWithin(wanted: BudgetChange, ceiling: BudgetChange): void {
  const errors = limitsAbove(wanted, ceiling).map((limit) => ({
    field: `budget.${limit}`,
    message: `the agent allows at most ${ceiling[limit]}, and only an admin key may ask for more`,
  }));
  if (errors.length > 0) throw Refusal.ofFields(errors, 'forbidden');
}

/** For limits that someone else chose: those above the ceiling are left out, so that the agent's own apply. */
export function keptWithin(wanted: BudgetChange, ceiling: BudgetChange): BudgetChange {
  const above: string[] = limitsAbove(wanted, ceiling);
  return Object.fromEntries(Object.entries(wanted).filter(([limit]) => !above.includes(limit)));
}
