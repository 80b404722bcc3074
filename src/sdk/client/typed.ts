// How the types of an app's agents reach the calls that run them.
import type { JsonObject } from '../../domain/json.js';
import type { Run, Submission } from '../../domain/run.js';
import type { Agent } from '../app/agent.js';

/** An app, or anything else that has agents by name. */
export interface WithAgents {
  readonly agents: Record<string, Agent>;
}

/** For a client that is given no app. */
export interface AnyAgents {
  readonly agents: Record<string, Agent<unknown, JsonObject | undefined>>;
}

export type AgentName<Own extends WithAgents> = keyof Own['agents'] & string;

type TypesOf<Own extends WithAgents, Name extends AgentName<Own>> = NonNullable<
  Own['agents'][Name]['~types']
>;

export type OutputOf<Own extends WithAgents, Name extends AgentName<Own>> = TypesOf<Own, Name>['output'];

type ContextField<Context> = undefined extends Context ? { context?: Context } : { context: Context };

/** A task for one of an app's agents. */
export type TaskFor<Own extends WithAgents, Name extends AgentName<Own>> = Omit<
  Submission,
  'agent' | 'context'
> &
  ContextField<TypesOf<Own, Name>['context']>;

export type SubmissionTo<Own extends WithAgents, Name extends AgentName<Own>> = TaskFor<Own, Name> &
  (string extends AgentName<Own> ? Pick<Submission, 'agent'> : { agent: Name });

/** The id of a run, which carries the type of its output. Any string will do, and gives `unknown`. */
export type RunId<Output = unknown> = string & { readonly '~output'?: Output };

/** A run whose `output` has its agent's type. That is null until the run has completed. */
export type TypedRun<Output = unknown> = Omit<Run, 'id' | 'output'> & {
  id: RunId<Output>;
  output: Output | null;
};
