import { checkValue } from '../checks/checks.js';
import type { Effect, ToolSpec } from '../domain/definition.js';
import { type JsonObject, isJsonObject } from '../domain/json.js';
import type { Checked } from '../domain/refusal.js';
import { durationMs } from '../domain/scalars.js';
import { knownNames, messageOf } from '../domain/text.js';
import { callCatalogue } from '../remote/catalogue.js';
import {
  type Accepted,
  ArgumentsChanged,
  NO_PARAMETERS,
  type Parameters,
  acceptArguments,
  isZod,
  toJsonSchema,
  toJsonText,
  valuesFor,
} from './arguments.js';
import type { BuiltIn, BuiltInCall, BuiltInSettings, CallingRun } from './built-in.js';
import { askHuman } from './built-in/ask-human.js';
import { BUILT_INS } from './built-in/index.js';
import { callHttpTool } from './http-tool.js';
import { FailedInDoubt, OutcomeUnknown, type OwnCall, type Tool } from './tool.js';
import { compileSchema, isSurelyQuick } from '../domain/json-schema.js';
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

  /** Today's traits of a frozen tool of the config, or nothing if the config no longer has it. */
  today({ name, source, ...frozen }: ToolSpec): Pick<ToolSpec, 'effect' | 'requires_approval'> | undefined {
    const spec = this.specs.get(name);
    if (spec) return spec.source.type === source.type ? spec : undefined;
    return this.#code.has(name) ? frozen : undefined;
  }

  /** Returns the arguments as the tool will get them: as they were meant, parsed, and without any that the config binds. */
  async accept(spec: ToolSpec, args: JsonObject, tenant?: string): Promise<Checked<Accepted>> {
    const bound = spec.source.type === 'http' ? spec.source.bind : {};
    const { properties } = spec.parameters;
    const isKnown = (name: string) => isJsonObject(properties) && Object.hasOwn(properties, name);
    // A sub-agent is given only what Perdure's own schema names.
    const isPassedOn = (name: string) =>
      spec.source.type === 'agent' && spec.hasOwnSchema ? isKnown(name) : !Object.hasOwn(bound, name);
    const value = Object.fromEntries(Object.entries(args).filter(([name]) => isPassedOn(name)));
    const accepted = await acceptArguments(this.#parametersOf(spec), spec.parameters, value, tenant).catch(
      // A refinement in a user's schema may throw.
      (error: unknown): Checked<Accepted> => ({
        ok: false,
        errors: [{ field: '', message: messageOf(error) }],
      }),
    );
    if (!accepted.ok || spec.effect === 'read' || spec.effect === 'workspace') return accepted;
    // Whoever sends `dry_run: true` to a tool that would ignore it must not have the call made.
    const ignored = Object.keys(accepted.value.given ?? {}).filter(
      (name) => !isKnown(name) && !Object.hasOwn(accepted.value.arguments, name) && value[name] !== null,
    );
    const message = `the tool has no such argument ${knownNames(Object.keys(properties ?? {}))}`;
    return ignored.length === 0
      ? accepted
      : { ok: false, errors: ignored.map((field) => ({ field, message })) };
  }

  /** Whether `accept` is sure to be quick, and to run no user's code or pattern. */
  acceptsQuickly(spec: ToolSpec, args: JsonObject): boolean {
    const parameters = this.#parametersOf(spec);
    return isZod(parameters) ? this.#builtInOf(spec) !== undefined : isSurelyQuick(parameters, args);
  }

  #parametersOf({ name, source, parameters }: ToolSpec): Parameters {
    return (source.type === 'code' && this.#code.get(name)?.parameters) || parameters;
  }

  #builtInOf({ name, source }: ToolSpec): BuiltIn | undefined {
    return source.type === 'code' ? BUILT_INS.find((tool) => tool.name === name) : undefined;
  }

  async concernOf(
    spec: ToolSpec,
    args: JsonObject,
    caller: Omit<CallingRun, 'settings'>,
  ): Promise<string | undefined> {
    return this.#builtInOf(spec)?.concern?.(args, { ...caller, settings: this.settings });
  }

  editOf(spec: ToolSpec, args: JsonObject): Edit | undefined {
    return this.#builtInOf(spec)?.edit?.(args);
  }

  async reviewOf(spec: ToolSpec, args: JsonObject, files: Snapshot): Promise<string | undefined> {
    return this.#builtInOf(spec)?.review?.(args, files);
  }

  async run(spec: ToolSpec, accepted: Accepted, call: OwnCall, facilities: Facilities): Promise<string> {
    const [{ source }, args] = [spec, accepted.arguments];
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
    const parameters = tool.parameters ?? NO_PARAMETERS;
    // Code is never frozen, so it may have another schema than when the call was judged.
    if (!isZod(parameters) && !(await checkValue(parameters, args, facilities.origin.tenant)).ok)
      throw new ArgumentsChanged();
    const values = isZod(parameters) ? await valuesFor(parameters, accepted) : args;
    const builtIn = this.#builtInOf(spec);
    const lack = builtIn?.lacks?.(this.settings);
    if (lack) throw new Error(`${spec.name} is not set up on this service: ${lack}`);
    if (builtIn)
      return builtIn.run(values, { ...call, ...facilities, settings: this.settings } as BuiltInCall);
    return runUsersTool(tool as Tool<unknown>, values, call, facilities.origin.effect);
  }
}

async function runUsersTool(
  tool: Tool<unknown>,
  values: unknown,
  own: OwnCall,
  effect: Effect,
): Promise<string> {
  const { receive: _own, ...call } = own;
  let result: unknown;
  try {
    result = await tool.run(values, call);
  } catch (error) {
    // By name: a user's module may have its own copy of the class.
    const name = error instanceof Error ? error.name : '';
    if (effect === 'read' || name === 'ToolError' || name === 'OutcomeUnknown') throw error;
    // Code that throws may have got as far as its payment.
    throw effect === 'external'
      ? new OutcomeUnknown(`The tool threw: ${messageOf(error)}`)
      : new FailedInDoubt(messageOf(error));
  }
  // The tool's work is done by now, so no BigInt or cycle in its result may turn that into an error.
  return typeof result === 'string' ? result : (toJsonText(result) ?? '');
}

/** The built-in tools that have all that they need. */
export function usableBuiltIns(settings: BuiltInSettings): string[] {
  return [...BUILT_INS.filter((tool) => !tool.lacks?.(settings)), askHuman].map(({ name }) => name);
}
