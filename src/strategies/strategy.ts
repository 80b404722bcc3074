import { z } from 'zod';
import type { Delegate } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { Refusal, check } from '../domain/refusal.js';
import type { CallOutcome } from '../runs/keyed-calls.js';

export type { CallOutcome };

export interface CallOptions {
  /** The outcome is returned even if it is not `ok`. Otherwise a failure ends the run, and a replay makes the call again. */
  mayFail?: boolean;
}

export interface Work extends CallOptions {
  task: string;
  outputSchema?: JsonObject;
  maxUsd?: number;
}

export interface OwnWork extends Work {
  /** Added to the agent's own. */
  instructions?: string;
  /** Steps whose sub-agents' tool calls it is shown, as they were recorded. */
  evidenceOf?: number[];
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
  /** Starts this agent itself, with its tools. With `readOnly`, it can change nothing. */
  act(key: string, work: OwnWork & { readOnly?: boolean }): Promise<CallOutcome>;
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
  /** Where, for the error. */
  field: string;
}

/**
 * Chooses a run's steps. After a crash, and in a replay, `run` starts again and is given the recorded
 * outcomes, so it must depend on nothing else: no clock, no chance, no I/O, no `Promise.race`.
 */
export interface Strategy<Options = undefined> {
  /** Of an agent's `options`. */
  options?: z.ZodType<Options>;
  uses?(options: Options, delegates: string[]): Use[];
  /** Returns the run's output: text, or any JSON value. */
  run(director: Director<Options>): Promise<unknown>;
}

export function defineStrategy<Options = undefined>(strategy: Strategy<Options>): Strategy<Options> {
  return strategy;
}

/** Throws a `Refusal`. */
export function readOptions(strategy: Strategy<unknown>, options: JsonObject | undefined): unknown {
  const checked = check(strategy.options ?? z.strictObject({}), options ?? {});
  if (checked.ok) return checked.value;
  throw Refusal.ofFields(
    checked.errors.map(({ field, message }) => ({ field: field ? `options.${field}` : 'options', message })),
  );
}

/** The task, with what came before it in the thread. */
export function taskWithEarlier({ input, earlier }: Director): string {
  return earlier ? `Earlier in this conversation:\n${earlier}\n\nThe task now:\n${input}` : input;
}

export function asText(value: unknown): string {
  return typeof value === 'string' ? value : JSON.stringify(value ?? null);
}
