import { isDeepStrictEqual } from 'node:util';
import type { JsonObject } from '../../domain/json.js';
import { isSurelyQuick } from '../../domain/json-schema.js';
import type { Checked } from '../../domain/refusal.js';
import { type Accepted, type ToolParameters, isZod, parseArguments } from '../../domain/tool-schema.js';
import { checkValue } from '../../platform/checks/checks.js';
import { repairArguments } from './repair-arguments.js';

/** Holds arguments against a tool's schema. */
export interface Parser {
  /** Returns them as the tool will get them. Throws `ToolUnavailable` if whoever has the schema cannot be asked. */
  parse(args: JsonObject, tenant: string | undefined): Promise<Checked<JsonObject>>;
  /** Whether `parse` is sure to be quick, and to run no user's code or pattern. */
  isQuick(args: JsonObject): boolean;
}

/** For a JSON Schema, or for a Zod schema of Perdure's own. */
export function parserFor(parameters: ToolParameters): Parser {
  if (isZod(parameters)) return { parse: (args) => parseArguments(parameters, args), isQuick: () => true };
  return {
    async parse(args, tenant) {
      const checked = await checkValue(parameters, args, tenant);
      return checked.ok ? { ok: true, value: args } : checked;
    },
    isQuick: (args) => isSurelyQuick(parameters, args),
  };
}

/**
 * The arguments as their sender meant them and as the tool will get them, if they are valid. `schema` is the JSON
 * Schema that the model was shown.
 */
export async function acceptArguments(
  parser: Parser,
  schema: JsonObject,
  args: JsonObject,
  tenant?: string,
): Promise<Checked<Accepted>> {
  const asSent = await parser.parse(args, tenant);
  const given = asSent.ok ? args : repairArguments(schema, args);
  const parsed = isDeepStrictEqual(given, args) ? asSent : await parser.parse(given, tenant);
  if (!parsed.ok) return parsed;
  const shown = parsed.value;
  return {
    ok: true,
    value: isDeepStrictEqual(shown, given) ? { arguments: given } : { arguments: shown, given },
  };
}
