import type { AgentSettings } from '../../domain/agent.js';
import type { BudgetChange } from '../../domain/budget.js';
import type { Outcome, Parked, Stopped } from '../../domain/control.js';
import type { AgentDefinition, Overrides } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { RunChange } from '../../platform/store/store.js';
import type { RunRow } from '../../platform/store/tables.js';
import type { Caller } from '../tenants/caller.js';

export interface RunTerms {
  tenant: string;
  agent: string;
  overrides: Overrides;
  context: JsonObject;
  isSubAgent?: boolean;
}

/** A new run's definition so far, with what it is made from. */
export interface Freezing extends RunTerms {
  /** Who chose the overrides, unless that was the service itself. */
  by: Caller | undefined;
  settings: AgentSettings;
  definition: AgentDefinition;
}

/** How a feature takes part in the life of a run. A `Refusal` from any of these refuses the request. */
export interface LifecyclePlugin {
  /** Adds to what a new run keeps. It is called outside any transaction. */
  freeze?(freezing: Freezing): Promise<AgentDefinition> | AgentDefinition;
  /** Replaces the run's placeholders by real tools, on a worker and before the first step. It may park or fail the run. */
  equip?(run: RunRow): Promise<Parked | Stopped | undefined>;
  /** Called in the transaction that stores a replay, unless that is a rehearsal. */
  onReplay?(replay: RunChange): Promise<void>;
  /** Called in the transaction that changes a run's limits, before they change. */
  onBudgetChange?(change: RunChange, limits: BudgetChange): Promise<void>;
  /** Called in the transaction that ends a run, while an event can still come before the run's last. */
  beforeRunEnd?(change: RunChange, outcome: Outcome): Promise<void>;
  /** Called in the transaction that ends a run. */
  onRunEnd?(change: RunChange): Promise<void>;
}
