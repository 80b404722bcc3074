// Turns agents and tools in code into the JSON that the service reads.
import { z } from 'zod';
import { type AppDescription, DeclaredTraits, type ToolDescription } from '../../domain/app-protocol.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { check, describeFields } from '../../domain/refusal.js';
import { Name } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import type { Tool } from '../../domain/tool.js';
import { NO_PARAMETERS, type ToolParameters, isZod, toJsonSchema } from '../../domain/tool-schema.js';
import type { Agent } from './agent.js';

const Code = z.custom((code) => typeof code === 'function', 'expected a function');

const ToolInCode = DeclaredTraits.extend({
  // Its key names the tool, but it is natural to write a name here too.
  name: z.string().optional(),
  parameters: z.custom<ToolParameters>(isJsonObject, 'expected a Zod object or a JSON Schema').optional(),
  preview: Code.optional(),
  run: Code,
});

/** Throws if it is not a valid tool. */
export function describeTool(tool: unknown): ToolDescription {
  const checked = check(ToolInCode, tool);
  if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
  const { name: _name, run: _run, preview, parameters = NO_PARAMETERS, ...traits } = checked.value;
  return {
    ...traits,
    parameters: schemaToSend('parameters', parameters),
    checks: isZod(parameters),
    ...(preview !== undefined && { previews: true }),
  };
}

function schemaToSend(field: string, schema: ToolParameters): JsonObject {
  try {
    return toJsonSchema(schema);
  } catch (cause) {
    const cure = /^Date/.test(messageOf(cause))
      ? '; use z.iso.datetime(), and a transform if you want a Date'
      : '';
    throw new Error(`${field}: ${messageOf(cause)}${cure}`, { cause });
  }
}

/** The service checks the rest of an agent, since only it knows the models and the other tools. */
function describeAgent({ output_schema, context_schema, ...keys }: Agent): JsonObject {
  return {
    ...keys,
    output_schema: output_schema && schemaToSend('output_schema', output_schema),
    context_schema: context_schema && schemaToSend('context_schema', context_schema),
  };
}

/** Throws an error that names the first agent or tool that is not valid. */
export function describeApp(
  agents: Record<string, Agent>,
  tools: Record<string, Tool<unknown>>,
): AppDescription {
  return {
    agents: describeEach('agents', agents, describeAgent),
    tools: describeEach('tools', tools, describeTool),
  };
}

function describeEach<Given, Described>(
  section: string,
  entries: Record<string, Given>,
  describe: (entry: Given) => Described,
): Record<string, Described> {
  if (!isJsonObject(entries)) throw new Error(`${section}: expected an object, with a name for each entry`);
  return Object.fromEntries(
    Object.entries(entries).map(([name, entry]) => {
      try {
        const named = check(Name, name);
        if (!named.ok) throw new Error(describeFields(named.errors).join('; '));
        return [name, describe(entry)];
      } catch (cause) {
        throw new Error(`${section}.${name}: ${messageOf(cause)}`, { cause });
      }
    }),
  );
}
