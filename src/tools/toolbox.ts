import { configure } from 'safe-stable-stringify';
import type { ToolSpec } from '../domain/definition.js';
import { type JsonObject, isJsonObject } from '../domain/json.js';
import { type Checked, describeFields } from '../domain/refusal.js';
import { durationMs } from '../domain/scalars.js';
import { messageOf } from '../domain/text.js';
import { callCatalogue } from '../remote/catalogue.js';
import { NO_PARAMETERS, acceptArguments, checkArguments, isZod, toJsonSchema } from './arguments.js';
import type { BuiltIn, BuiltInCall, BuiltInSettings } from './built-in.js';
import { askHuman } from './built-in/ask-human.js';
import { BUILT_INS } from './built-in/index.js';
import { callHttpTool } from './http-tool.js';
import type { CallContext, Tool } from './tool.js';
import { compileSchema } from '../domain/json-schema.js';
import type { Edit } from '../workspace/preview.js';
import type { Snapshot } from '../workspace/snapshot.js';

/** A call in the sandbox has its own limit on time, of at most a day. This only has to be longer. */
const SANDBOX_TIMEOUT = '25h';

/** What a built-in tool gets that a user's does not. */
export type Facilities = Pick<
  BuiltInCall,
  'environment' | 'onOutput' | 'services' | 'origin' | 'answerScript'
> &
  Partial<Pick<BuiltInCall, 'workspace'>>;

/** Today's tools. Calls go by the spec that their run froze, which may be older. */
export class Toolbox {
  readonly specs = new Map([[askHuman.name, askHuman]]);
  readonly #code = new Map<string, Tool<unknown> | BuiltIn>();

  constructor(private readonly settings: BuiltInSettings) {
    for (const tool of BUILT_INS) {
      const { name, description, effect, effect_by_action, workspace } = tool;
      const timeout_ms = durationMs(tool.timeout ?? (workspace ? SANDBOX_TIMEOUT : '60s'));
      const traits = { effect, effect_by_action, workspace, requires_approval: false, timeout_ms };
      this.specs.set(name, {
        name,
        description,
        parameters: toJsonSchema(tool.parameters),
        hasOwnSchema: true,
        ...traits,
        ...(tool.review && { requires_approval: true, always_asks: true }),
        source: { type: 'code' },
      });
      this.#code.set(name, tool);
    }
  }

  /** Throws if the tool's parameters cannot be offered to a model. */
  add(
    name: string,
    tool: Omit<Tool<unknown>, 'run'> & Pick<ToolSpec, 'hasOwnSchema'>,
    source: ToolSpec['source'],
  ): void {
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
    // Zod checks a module's arguments itself.
    if (source.type !== 'code' || !isZod(tool.parameters ?? NO_PARAMETERS)) compileSchema(parameters);
    this.specs.set(name, {
      name,
      description: tool.description,
      parameters,
      ...(tool.hasOwnSchema && { hasOwnSchema: true }),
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

  /** Returns the arguments as the tool may be given them: as they were meant, and without any that the config binds. */
  checkArguments(spec: ToolSpec, args: JsonObject): Checked<JsonObject> {
    const bound = spec.source.type === 'http' ? spec.source.bind : {};
    const value = Object.fromEntries(Object.entries(args).filter(([name]) => !Object.hasOwn(bound, name)));
    const code = spec.source.type === 'code' ? this.#code.get(spec.name) : undefined;
    try {
      return acceptArguments(code?.parameters ?? spec.parameters, spec.parameters, value);
    } catch (error) {
      // A refinement in a user's schema may throw.
      return { ok: false, errors: [{ field: '', message: messageOf(error) }] };
    }
  }

  editOf({ name, source }: ToolSpec, args: JsonObject): Edit | undefined {
    return source.type === 'code' ? BUILT_INS.find((tool) => tool.name === name)?.edit?.(args) : undefined;
  }

  async reviewOf({ name }: ToolSpec, args: JsonObject, files: Snapshot): Promise<string | undefined> {
    return BUILT_INS.find((tool) => tool.name === name)?.review?.(args, files);
  }

  async run(spec: ToolSpec, args: JsonObject, call: CallContext, facilities: Facilities): Promise<string> {
    const { source } = spec;
    if (source.type === 'http') return callHttpTool({ ...spec, source }, args, call);
    if (source.type === 'remote')
      return (
        await facilities.services.remote.serverOf(source.server, {
          ...call,
          tenant: facilities.origin.tenant,
        })
      ).call({ ...spec, source }, args, call, await facilities.workspace?.files());
    if (source.type === 'catalogue')
      return callCatalogue(facilities.origin.definition.tools, spec.name, args);
    const tool = this.#code.get(spec.name);
    if (!tool) throw new Error(`The tool "${spec.name}" has been removed from this service.`);
    const checked = checkArguments(tool.parameters ?? NO_PARAMETERS, args);
    if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
    const builtIn = BUILT_INS.find((each) => each === tool);
    const lack = builtIn?.lacks?.(this.settings);
    if (lack) throw new Error(`${spec.name} is not set up on this service: ${lack}`);
    const result = await tool.run(
      checked.value,
      (builtIn ? { ...call, ...facilities, settings: this.settings } : call) as BuiltInCall,
    );
    return typeof result === 'string' || result === undefined
      ? (result ?? '')
      : (stringify(result, asPlainData) ?? '');
  }
}

/** The built-in tools that have all that they need. */
export function usableBuiltIns(settings: BuiltInSettings): string[] {
  return [...BUILT_INS.filter((tool) => !tool.lacks?.(settings)), askHuman].map(({ name }) => name);
}

// The tool's work is done by now, so no BigInt or cycle in its result may turn that into an error.
const stringify = configure({ deterministic: false });

function asPlainData(_key: string, value: unknown): unknown {
  return value instanceof Map ? Object.fromEntries(value) : value instanceof Set ? [...value] : value;
}
