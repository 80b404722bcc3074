import { configure } from 'safe-stable-stringify';
import type { ToolSpec } from '../domain/definition.js';
import { type JsonObject, isJsonObject } from '../domain/json.js';
import { type Checked, describeFields } from '../domain/refusal.js';
import { durationMs } from '../domain/scalars.js';
import { messageOf } from '../domain/text.js';
import { NO_PARAMETERS, checkArguments, compileSchema, toJsonSchema } from './arguments.js';
import { askHuman } from './ask-human.js';
import { callHttpTool } from './http-tool.js';
import type { CallContext, Tool } from './tool.js';

export const BUILT_IN_TOOLS: ToolSpec[] = [askHuman];

/** Today's tools. Calls go by the spec that their run froze, which may be older. */
export class Toolbox {
  readonly specs = new Map(BUILT_IN_TOOLS.map((spec) => [spec.name, spec]));
  readonly #code = new Map<string, Tool<unknown>>();

  /** Throws if the tool's parameters cannot be offered to a model. */
  add(name: string, tool: Omit<Tool<unknown>, 'run'>, source: ToolSpec['source']): void {
    const parameters = toJsonSchema(tool.parameters ?? NO_PARAMETERS);
    if (parameters.type !== 'object')
      throw new Error('`parameters` must be z.object({…}) or a JSON Schema with `type: object`');
    const stray = Object.keys(parameters).find(
      (key) =>
        !['properties', 'additionalProperties'].includes(key) &&
        isJsonObject(parameters[key]) &&
        'type' in parameters[key],
    );
    if (stray && !parameters.properties) throw new Error(`"${stray}" belongs under \`properties\``);
    compileSchema(parameters);
    this.specs.set(name, {
      name,
      description: tool.description,
      parameters,
      effect: tool.effect ?? 'external',
      requires_approval: tool.requires_approval ?? false,
      timeout_ms: durationMs(tool.timeout ?? '60s'),
      source,
    });
  }

  /** A tool that is not `listed` serves the runs that already have it, and no new ones. */
  addCode(name: string, tool: Tool<unknown>, { listed = true } = {}): void {
    if (listed) this.add(name, tool, { type: 'code' });
    this.#code.set(name, tool);
  }

  /** Returns the arguments as the tool may be given them: without any that the config binds. */
  checkArguments(spec: ToolSpec, args: JsonObject): Checked<JsonObject> {
    const bound = spec.source.type === 'http' ? spec.source.bind : {};
    const value = Object.fromEntries(Object.entries(args).filter(([name]) => !Object.hasOwn(bound, name)));
    const code = spec.source.type === 'code' ? this.#code.get(spec.name) : undefined;
    try {
      const checked = checkArguments(code?.parameters ?? spec.parameters, value);
      return checked.ok ? { ok: true, value } : checked;
    } catch (error) {
      // A refinement in a user's schema may throw.
      return { ok: false, errors: [{ field: '', message: messageOf(error) }] };
    }
  }

  async run(spec: ToolSpec, args: JsonObject, call: CallContext): Promise<string> {
    if (spec.source.type === 'http') return callHttpTool(spec.source, args, call);
    const tool = this.#code.get(spec.name);
    if (!tool) throw new Error(`The tool "${spec.name}" has been removed from this service.`);
    const checked = checkArguments(tool.parameters ?? NO_PARAMETERS, args);
    if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
    const result = await tool.run(checked.value, call);
    return typeof result === 'string' || result === undefined
      ? (result ?? '')
      : (stringify(result, asPlainData) ?? '');
  }
}

// The tool's work is done by now, so no BigInt or cycle in its result may turn that into an error.
const stringify = configure({ deterministic: false });

function asPlainData(_key: string, value: unknown): unknown {
  return value instanceof Map ? Object.fromEntries(value) : value instanceof Set ? [...value] : value;
}
