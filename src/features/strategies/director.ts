// What the built-in strategies have in common.
import { z } from 'zod';
import type { Delegate } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal, check } from '../../domain/refusal.js';
import type { Director, OwnWork, Strategy } from '../../domain/strategy.js';
import { toJsonSchema } from '../../domain/tool-schema.js';

/** What a built-in strategy is told beside its `Director`, so that it can tell which version began its run. */
export interface Resumed {
  /** The arguments of the run's first step, if that has been made. */
  firstArguments?: JsonObject;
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

export function describeAgents(agents: Delegate[]): string {
  return agents.map(({ name, description }) => `- ${name}${description && `: ${description}`}`).join('\n');
}

export const oneOf = (agents: Delegate[]) => z.enum(agents.map(({ name }) => name));

/** Asks the agent's model for a value of this shape. */
export async function decide<T>(
  director: Director,
  key: string,
  shape: z.ZodType<T>,
  work: OwnWork,
): Promise<T> {
  const { output } = await director.think(key, { ...work, outputSchema: toJsonSchema(shape) });
  return shape.parse(output);
}

export const paragraphs = (...parts: (string | false | null | undefined)[]) =>
  parts.filter(Boolean).join('\n\n');
