import type { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import type { JsonObject } from '../../domain/json.js';

type Schema = z.ZodType | JsonObject;

/** A Zod schema is sent as a JSON Schema, so its values are those that it takes, before any default or transform. */
type ValueOf<Given, Otherwise> = [Given] extends [undefined]
  ? Otherwise
  : Given extends z.ZodType
    ? z.input<Given>
    : unknown;

type Keys = Partial<Omit<z.input<typeof AgentSettings>, 'output_schema' | 'context_schema'>> & {
  model: string;
};

/** An agent in code. Make one with `defineAgent`. */
export type Agent<Output = unknown, Context = unknown> = Keys & {
  output_schema?: Schema;
  context_schema?: Schema;
  /** It only carries the types, and is never set. */
  readonly '~types'?: { output: Output; context: Context };
};

/**
 * Defines an agent with the keys that it would have in the config. Its two schemas may be Zod's, and then give a
 * client the types of a run's `output` and `context`.
 * @example
 * const support = defineAgent({
 *   model: 'small',
 *   tools: ['refund'],
 *   context_schema: z.object({ customer: z.string() }),
 *   output_schema: z.object({ refunded: z.boolean() }),
 * });
 */
export function defineAgent<
  Output extends Schema | undefined = undefined,
  Context extends Schema | undefined = undefined,
>(
  agent: Keys & { output_schema?: Output; context_schema?: Context },
): Agent<ValueOf<Output, string>, ValueOf<Context, JsonObject | undefined>> {
  return agent;
}
