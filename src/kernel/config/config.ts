import type { AgentSettings } from '../../domain/agent.js';
import type { AllowanceSettings } from '../../domain/allowance.js';
import type { Budget } from '../../domain/budget.js';
import type { AgentDefinition, Overrides, ToolSpec } from '../../domain/definition.js';
import type { Rule } from '../../domain/policy/rules.js';
import type { Candidate } from '../../domain/rehearsal.js';
import type { Quotas } from '../../domain/tenancy.js';
import type { Models } from '../../platform/models/directory.js';
import type { Secrets } from '../../platform/secrets/secrets.js';
import type { Db } from '../../platform/store/tables.js';
import type { Toolbox } from '../tools/toolbox.js';
import type { Hooks } from './hooks.js';

/** What a run of an agent starts from. */
export interface Defined {
  definition: AgentDefinition;
  budget: Budget;
  settings: AgentSettings;
}

/** An agent's own name, and the agents that a run of it may use, itself among them. */
export interface FoundAgent {
  name: string;
  agents: Map<string, AgentSettings>;
}

/** One load of the config, as far as the kernel and the features read it. */
export interface Config {
  readonly agents: Map<string, AgentSettings>;
  readonly models: Models;
  readonly tools: Toolbox;
  readonly secrets: Secrets;
  readonly allowances: Map<string, AllowanceSettings>;
  hooks: Hooks;
  /** Each feature's own sections, which only that feature reads. */
  readonly sections: ReadonlyMap<object, unknown>;

  quotasOf(tenant: string): Quotas;
  /** The config's agents that the tenant may use, or with no tenant, all of them. */
  agentsOf(tenant: string | undefined): Map<string, AgentSettings>;
  /** Looks among the config's agents and those that features keep. If it finds none, `agents` lacks `name`. */
  findAgent(db: Db, tenant: string, reference: string): Promise<FoundAgent>;
  /**
   * What a new run keeps of its agent, whatever later happens to the config. Throws a `Refusal`.
   * With no `tenant`, the agent is only being looked at, and nothing is refused for lack of a price.
   */
  define(
    name: string,
    overrides: Overrides,
    tenant?: string,
    among?: { agents?: Map<string, AgentSettings>; isSubAgent?: boolean },
  ): Defined;
  /** This config with a candidate's parts in place of its own. Throws a `Refusal`. */
  withCandidate(candidate: Candidate): Config;
  /** The same, for the candidate that a feature keeps under this id. It refuses nothing, so that live rehearsals can end. */
  withStoredCandidate(db: Db, id: string): Promise<Config>;
  /** A hash of the definition of one of the config's agents. No request or tenant changes it. */
  versionOf(name: string): string;
  /** A run's frozen tools, and those that its strategy may call. */
  toolsOf(definition: AgentDefinition): ToolSpec[];
  /** The `deny` rules that a run's agent has today. */
  denialsOf(db: Db, tenant: string, definition: AgentDefinition): Promise<Rule[]>;
}

/** The config as it was last loaded. It is a class so that Nest can inject it by its type. */
export abstract class LiveConfig {
  abstract readonly current: Config;
}
