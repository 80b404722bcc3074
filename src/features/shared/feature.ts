import type { Provider as NestProvider, Type } from '@nestjs/common';
import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import type { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import type { Activities } from '../../domain/control.js';
import type { AgentDefinition, Overrides, ToolSpec } from '../../domain/definition.js';
import type { Rule } from '../../domain/policy/rules.js';
import type { Candidate } from '../../domain/rehearsal.js';
import type { Config, Defined, FoundAgent, Plugin } from '../../kernel/index.js';
import type { Chore } from '../../platform/service/chore.js';
import type { OptionalPart } from '../../platform/service/optional-packages.js';
import type { Db } from '../../platform/store/tables.js';
import type { BuiltIn } from './built-in.js';
import type { Loading, Settings } from './settings.js';

/** A kind of entry under `tools` in the config. */
export interface ToolType<Entry = unknown> {
  /** It has a literal `type`. */
  schema: z.ZodObject & z.ZodType<Entry>;
  /** The key to blame for what `add` throws. */
  blames: string;
  add(name: string, entry: Entry, loading: Loading): void | Promise<void>;
}

/** An agent whose definition is being made, for a run or for a check of the config. */
export interface Defining {
  config: Config;
  settings: AgentSettings;
  overrides: Overrides;
  tenant: string | undefined;
  /** The agents that the tenant may use. */
  agents: Map<string, AgentSettings>;
}

/** What a feature's service can add to a worker, beside what it adds to the kernel. */
export interface WorkerPlugin extends Plugin {
  /** They run on every worker, from when it has reached Temporal. */
  chores?: Chore[];
  /** For the feature's own workflows. */
  activities?: Partial<Activities>;
}

/** All that a feature is. Each part is optional, and features take their turns in the order of `FEATURES`. */
export interface Feature {
  /** The features whose code it imports and whose services it injects. */
  uses?: Feature[];

  // Its part in loading the config, in this order.
  settings?: Settings;
  /** Whether the parsed file has sections from which `load` will add agents. */
  definesAgents?(sections: unknown): boolean;
  tools?: BuiltIn[];
  toolTypes?: ToolType[];
  /** Adds to the config, and checks its own sections against the rest. */
  load?(loading: Loading): void | Promise<void>;
  /** Called for each agent if nothing was wrong so far. Throws a `Refusal`. */
  checkAgent?(config: Config, name: string): void;
  /** The secrets that a worker needs in order to run this agent. */
  secretsOf?(config: Config, agent: Defined): string[];
  /** The optional packages that a worker needs for this agent's tools. */
  packagesOf?(agent: Defined): OptionalPart | undefined;
  /** Called once every agent is known to be sound. */
  check?(loading: Loading): void;

  // Its part in what an agent is. A `Refusal` from any of these refuses the run.
  /** Finds an agent that is not in the config. */
  findAgent?(db: Db, config: Config, tenant: string, reference: string): Promise<FoundAgent | undefined>;
  /** Finds the candidate that a rehearsal goes by. */
  findCandidate?(db: Db, id: string): Promise<Candidate | undefined>;
  /** Changes the tools that the agent lists, before the request narrows them. */
  offerTools?(tools: ToolSpec[], defining: Defining): ToolSpec[];
  define?(definition: AgentDefinition, defining: Defining): AgentDefinition;
  /** Tools that a run has without their being frozen. */
  impliedTools?(config: Config, definition: AgentDefinition): ToolSpec[];
  /** Further `deny` rules that a live run's agent has today. */
  denialsOf?(db: Db, tenant: string, definition: AgentDefinition): Promise<Rule[]>;

  // Its Nest module.
  providers?: NestProvider[];
  /** Served by every role but `worker`. */
  controllers?: Type[];
  /** Served by every role. */
  probes?: Type[];
  /** Adds to the HTTP server. Its hooks run before a request's key is checked. */
  serve?(app: NestFastifyApplication): void;
  /** The provider that plugs into the kernel and the worker. */
  plugin?: Type<WorkerPlugin>;
}
