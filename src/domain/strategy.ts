import type { z } from 'zod';
import type { Delegate } from './definition.js';
import type { JsonObject } from './json.js';

/** What the call that started a sub-agent keeps beside its text. */
export interface SubAgentReport {
  output: unknown;
  changed: string[];
  conflicts: string[];
  /** A notice to show a script, which otherwise reads only the output. */
  notice?: string;
}

/** How one step of a strategy ended. */
export interface CallOutcome extends SubAgentReport {
  ok: boolean;
  isDenied: boolean;
  /** The result, whole, or else the error. */
  text: string;
  step: number;
}

export interface CallOptions {
  /** The outcome is returned even if it is not `ok`. Otherwise a failure ends the run, and a replay makes the call again. */
  mayFail?: boolean;
}

/** The tools by which a strategy hands out `Work`. No user's tool can have a dot in its name. */
export const WORK_CALLS = { act: 'agent.act', think: 'agent.think', delegate: 'delegate' } as const;

export interface Work extends CallOptions {
  task: string;
  /** Names the step and its sub-agent in lists, in place of the start of `task`. No model reads it. */
  title?: string;
  outputSchema?: JsonObject;
  maxUsd?: number;
}

export interface OwnWork extends Work {
  /** Instructions that are added to the agent's own. */
  instructions?: string;
  /** Steps whose sub-agents' tool calls it is shown, as they were recorded. */
  evidenceOf?: number[];
}

export interface ActingWork extends OwnWork {
  /** It can change nothing, and is sent no statuses. */
  readOnly?: boolean;
  /** With `readOnly`: it gets statuses all the same, with its notes and the files' names. They ask it for a plan. */
  withStatus?: boolean;
  /** Lowers the agent's `max_turns` for it. It is told to wrap up when two are left. */
  maxTurns?: number;
}

/**
 * What a strategy works with. Each method that takes a `key` is one recorded step of the run. The key must
 * be new to the run, and the same whenever the strategy is run again.
 */
export interface Director<Options = unknown> {
  input: string;
  /** What was asked and answered before in this thread, as text. */
  earlier: string;
  options: Options;
  context: JsonObject;
  /** What the strategy returns must fit it. */
  outputSchema: JsonObject | undefined;
  self: Delegate;
  delegates: Delegate[];
  tools: string[];

  /** Starts one of the delegates. */
  delegate(key: string, agent: string, work: Work): Promise<CallOutcome>;
  /** Starts this agent itself, with its tools. */
  act(key: string, work: ActingWork): Promise<CallOutcome>;
  /** One answer from this agent's model, with no tools. */
  think(key: string, work: OwnWork): Promise<CallOutcome>;
  tool(key: string, name: string, args: JsonObject, options?: CallOptions): Promise<CallOutcome>;
  ask(key: string, question: string, options?: CallOptions): Promise<CallOutcome>;
  /** Waits for an approval. The output is `value`, as the person may have edited it. */
  confirm(
    key: string,
    gate: { question: string; value?: unknown; approvers?: string[] } & CallOptions,
  ): Promise<CallOutcome>;
  /** Puts the files back to how they were after a step. 0 is the start. */
  restoreFiles(key: string, afterStep: number, options?: CallOptions): Promise<CallOutcome>;
  /** Whether a value fits a JSON Schema. It is checked on another thread, since a pattern can be slow. */
  fits: (schema: JsonObject, value: unknown) => Promise<boolean>;
  /** Shows the plan, or the progress, in the API and the events. */
  publish(plan: unknown): void;
  /** Gives the run a `warning` event when it completes. */
  warn(code: string, message: string): void;
  fail(code: string, message: string): never;
}

/** A tool or a delegate that the options name. It is checked when the config is loaded. */
export interface Use {
  kind: 'tool' | 'agent';
  name: string;
  /** The field of the config that names it, for error messages. */
  field: string;
}

/**
 * Chooses a run's steps. After a crash, and in a replay, `run` starts again and is given the recorded
 * outcomes, so it must depend on nothing else: no clock, no chance, no I/O, no `Promise.race`.
 */
export interface Strategy<Options = undefined> {
  /** The schema of an agent's `options`. */
  options?: z.ZodType<Options>;
  uses?(options: Options, delegates: string[]): Use[];
  /** Returns the run's output: text, or any JSON value. */
  run(director: Director<Options>): Promise<unknown>;
}

/**
 * Defines a strategy, for a module that the config lists under `strategies`.
 * @example
 * export default defineStrategy({
 *   async run({ input, think, act }) {
 *     const plan = await think('plan', { task: `Plan this: ${input}` });
 *     return (await act('work', { task: `${input}\n\nFollow this plan:\n${plan.text}` })).output;
 *   },
 * });
 */
export function defineStrategy<Options = undefined>(strategy: Strategy<Options>): Strategy<Options> {
  return strategy;
}
