// A tool's `parameters`, which may be a Zod schema, and the JSON that stands for what such a schema has parsed.
import { configure, stringify as stringifySorted } from 'safe-stable-stringify';
import { z } from 'zod';
import { type JsonObject, isJsonObject, parseKeepingDigits } from './json.js';
import { type Checked, checkAsync } from './refusal.js';
import type { Tool } from './tool.js';

export type ToolParameters = NonNullable<Tool<unknown>['parameters']>;

export const NO_PARAMETERS: JsonObject = { type: 'object', properties: {} };

/** It looks for Zod's mark and not its class, since a user's module may have its own copy of Zod. */
export function isZod(parameters: ToolParameters): parameters is z.ZodType {
  return '_zod' in parameters;
}

export function toJsonSchema(parameters: ToolParameters): JsonObject {
  if (!isZod(parameters) && '_def' in parameters)
    throw new Error('this is a schema of Zod 3; use the `z` that Perdure exports, or Zod 4');
  if (!isZod(parameters)) return parameters;
  const { $schema: _dialect, ...schema } = z.toJSONSchema(parameters, {
    io: 'input',
    // Zod's bounds on every integer would only cost tokens.
    override: ({ jsonSchema }) =>
      void (jsonSchema.maximum === Number.MAX_SAFE_INTEGER && delete jsonSchema.maximum),
  });
  return schema;
}

/** A call's arguments as they are judged, shown and sent. */
export interface Accepted {
  arguments: JsonObject;
  /** What a Zod schema parsed into those, if it filled in, dropped or changed anything. */
  given?: JsonObject;
}

/** Applies a schema's defaults and transforms, and returns the outcome as JSON. */
export async function parseArguments(parameters: z.ZodType, args: JsonObject): Promise<Checked<JsonObject>> {
  const parsed = await checkAsync(parameters, args);
  return parsed.ok ? { ok: true, value: viewOf(parsed.value) } : parsed;
}

/** The tool has been edited since its call was judged, and would now get other arguments. */
export class ArgumentsChanged extends Error {}

/**
 * The values for a Zod tool's code. They are parsed again, since a transform may give what JSON cannot hold, such as
 * a `Date`. Throws `ArgumentsChanged` unless they can be made the very arguments that were judged.
 */
export async function valuesFor(
  parameters: z.ZodType,
  { arguments: judged, given }: Accepted,
): Promise<unknown> {
  const parsed = await checkAsync(parameters, given ?? judged).catch(() => undefined);
  if (!parsed?.ok) throw new ArgumentsChanged();
  return isSameJson(viewOf(parsed.value), judged) ? parsed.value : asJudged(parsed.value, judged);
}

/** A default such as the time or a random id comes out otherwise at each parse. The judged value holds. */
function asJudged(parsed: unknown, judged: unknown): unknown {
  if (isSameJson(jsonOf(parsed), judged)) return parsed;
  if (parsed instanceof Date && typeof judged === 'string') return new Date(judged);
  if (['string', 'number', 'boolean'].includes(typeof parsed) && typeof parsed === typeof judged)
    return judged;
  if (Array.isArray(parsed) && Array.isArray(judged) && parsed.length === judged.length)
    return parsed.map((item, at) => asJudged(item, judged[at]));
  if (!isJsonObject(parsed) || !isJsonObject(judged) || Object.keys(judged).some((key) => !(key in parsed)))
    throw new ArgumentsChanged();
  return Object.fromEntries(
    Object.entries(parsed).map(([key, value]) => [key, asJudged(value, judged[key])]),
  );
}

function isSameJson(one: unknown, other: unknown): boolean {
  return stringifySorted(one) === stringifySorted(other);
}

function jsonOf(value: unknown): unknown {
  const text = toJsonText(value);
  return text === undefined ? undefined : parseKeepingDigits(text);
}

function viewOf(parsed: unknown): JsonObject {
  const value = jsonOf(parsed);
  return isJsonObject(value) ? value : { value };
}

const stringify = configure({ deterministic: false });

/** Writes JSON, also for what `JSON.stringify` refuses or empties: a BigInt, a cycle, a Map, a Set. */
export function toJsonText(value: unknown): string | undefined {
  return stringify(value, (_key, each: unknown) =>
    each instanceof Map ? (Object.fromEntries(each) as unknown) : each instanceof Set ? [...each] : each,
  );
}
