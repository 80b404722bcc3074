import type {
  AgentDefinition,
  SourceTraits,
  SourceType,
  ToolFrom,
  ToolSpec,
} from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { compileSchema } from '../../domain/json-schema.js';
import { type Checked, Refusal } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { knownNames, matchesPattern, messageOf } from '../../domain/text.js';
import { type Tool, ToolUnavailable } from '../../domain/tool.js';
import { type Accepted, NO_PARAMETERS, isZod, toJsonSchema } from '../../domain/tool-schema.js';
import type { ToolCall } from '../../domain/transcript.js';
import type { OutageSettings } from '../../domain/wait.js';
import type { TenantSecrets } from '../../platform/secrets/secrets.js';
import type { RunChange } from '../../platform/store/store.js';
import type { Edit } from '../../platform/workspace/describe.js';
import type { Snapshot } from '../../platform/workspace/snapshot.js';
import { type Parser, acceptArguments, parserFor } from './arguments.js';

/** The run that wants to make a call, within the transaction that judges it. */
export interface CallingRun {
  change: RunChange;
  definition: AgentDefinition;
}

export type Strictness = Pick<ToolSpec, 'effect' | 'requires_approval'>;

/** Calls of one tenant that have the same `address` share what they learn of an outage. */
export interface Endpoint extends OutageSettings {
  address: unknown;
}

/** A call that a person is about to be asked about. */
export interface PreviewedCall extends Accepted {
  tenant: string;
  runId: string;
  context: JsonObject;
  secrets: TenantSecrets;
  files: Snapshot;
  environment: Environment;
  /** Aborts when the time for the preview is up. */
  signal: AbortSignal;
}

export interface Preview {
  text: string;
  diff?: string;
  /** From a previewer that `usesFiles`: the call finds this on its step, and can hold itself to what was shown. */
  memo?: JsonObject;
}

/** Code that says what a call would do. It runs outside any transaction, and must change nothing. */
export interface Previewer {
  /** The call is asked about alone, once the earlier calls have left their files. */
  usesFiles?: boolean;
  /** The arguments alone do not say what the call does. So if the preview fails, the call fails too. */
  isRequired?: boolean;
  timeoutMs: number;
  /** If it throws a `WorkspaceError`, the call fails and nobody is asked. */
  run(call: PreviewedCall): Promise<Preview>;
}

/** What the kernel needs to know to judge the calls of one source of tools. The source's `Executor` makes them. */
export interface ToolSource<Spec extends ToolSpec = ToolSpec> {
  traits?(tool: Spec): SourceTraits;
  /** Whether agents get the tool by listing it in the config, so that an edit can take it away. */
  isListed?(tool: Spec): boolean;
  /** How strict a listed tool is today, or nothing if it is gone. Default: as the toolbox has it. */
  today?(tool: Spec): Strictness | undefined;
  /** Whether its calls touch only the run's own files, thread and steps, as far as the run's sandbox does. Default: no. */
  isContained?(tool: Spec): boolean;
  /** The keys of the run's context that its calls need. */
  contextKeys?(tool: Spec): string[];
  /** Where the call would go, if it is to wait through an outage there. */
  endpointOf?(tool: Spec, args: JsonObject, context: JsonObject): Endpoint | undefined;
  /** Whether an argument of this name is passed on. Others are dropped before the call is judged. */
  takes?(tool: Spec, argument: string): boolean;
  /** Today's schema of the tool's code, in place of the frozen one. */
  parserOf?(tool: Spec): Parser | undefined;
  /** The call that a call to this tool stands for. */
  unwrap?(call: ToolCall, tools: ToolSpec[]): ToolCall;
  /** Why a person should see the call, whatever its effect. Every policy but `auto` then asks. */
  concern?(tool: Spec, args: JsonObject, run: CallingRun): Promise<string | undefined> | undefined;
  /** What the call would do to a file, so that an approver can be shown a diff. */
  edit?(tool: Spec, args: JsonObject): Edit | undefined;
  /** For an approver: the bound values that the tool marks as shown, and a preview that takes no code to make. */
  caption?(tool: Spec, args: JsonObject, context: JsonObject): { shown?: JsonObject; preview?: string };
  previewerOf?(tool: Spec): Previewer | undefined;
  /** What the approver of a tool that `always_asks` is shown. Throws a `WorkspaceError` if the call could not succeed. */
  review?(tool: Spec, args: JsonObject, files: Snapshot): Promise<string> | undefined;
}

/** The arguments are neither valid nor invalid yet, as whoever has the schema could not be asked. */
export interface Unchecked {
  unchecked: string;
}

/** For a caller that is waiting for the answer, and can ask again. */
export function requireChecked(accepted: Checked<Accepted> | Unchecked): Checked<Accepted> {
  if ('unchecked' in accepted) throw new Refusal('not_ready', accepted.unchecked);
  return accepted;
}

/** Today's tools and their sources. A call goes by the spec that its run froze, which may be older. */
export class Toolbox {
  readonly specs = new Map<string, ToolSpec>();
  /** The names of tools that a feature gives to agents by itself. An agent's list may name them all the same. */
  readonly reserved = new Set<string>();
  readonly #sources = new Map<SourceType, ToolSource>();
  readonly #overridden = new Set<string>();

  addSource<Type extends SourceType>(type: Type, source: ToolSource<ToolFrom<Type>>): void {
    this.#sources.set(type, source);
  }

  /** A toolbox with the same sources, whose tools can be changed apart from this one's. */
  copy(): Toolbox {
    const copy = new Toolbox();
    for (const [name, spec] of this.specs) copy.specs.set(name, spec);
    for (const name of this.reserved) copy.reserved.add(name);
    for (const [type, source] of this.#sources) copy.#sources.set(type, source);
    return copy;
  }

  /** Replaces a tool, whatever its source says of how strict it is today. */
  override(spec: ToolSpec): void {
    this.specs.set(spec.name, spec);
    this.#overridden.add(spec.name);
  }

  sourceOf({ source }: ToolSpec): ToolSource {
    return this.#sources.get(source.type) ?? {};
  }

  /** The tool with the traits of its source. It is the same object if that has none. */
  withTraits(tool: ToolSpec): ToolSpec {
    const traits = this.sourceOf(tool).traits?.(tool);
    return traits ? { ...tool, ...traits } : tool;
  }

  /** Throws if the tool's parameters cannot be offered to a model. With `hasParser`, they are only for showing. */
  add(
    name: string,
    tool: Omit<Tool<unknown>, 'run'> &
      Pick<ToolSpec, 'hasOwnSchema' | 'statedDescription'> & { hasParser?: boolean },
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
    if (!tool.hasParser && !isZod(tool.parameters ?? NO_PARAMETERS)) compileSchema(parameters);
    this.specs.set(name, {
      name,
      description: tool.description,
      parameters,
      ...(tool.hasOwnSchema && { hasOwnSchema: true }),
      ...(tool.statedDescription !== undefined && { statedDescription: tool.statedDescription }),
      effect: tool.effect ?? 'external',
      requires_approval: tool.requires_approval ?? false,
      timeout_ms: durationMs(tool.timeout ?? '60s'),
      source,
    });
  }

  /** Whether a name or a pattern means any of today's tools, or one that a server may turn out to have. */
  mayHave(pattern: string): boolean {
    return [...this.specs.keys(), ...this.reserved].some(
      (name) => matchesPattern(pattern, name) || matchesPattern(name, pattern),
    );
  }

  /** How strict a frozen tool is today, or nothing if the config no longer has it. */
  today(tool: ToolSpec): Strictness | undefined {
    const [source, spec] = [this.sourceOf(tool), this.specs.get(tool.name)];
    if (source.today && !this.#overridden.has(tool.name)) return source.today(tool);
    return spec && this.sourceOf(spec) === source ? spec : undefined;
  }

  /** The call that this one stands for, so that it is judged, approved and recorded as that. */
  unwrap(tools: ToolSpec[], call: ToolCall): ToolCall {
    const tool = tools.find(({ name }) => name === call.name);
    return (tool && this.sourceOf(tool).unwrap?.(call, tools)) ?? call;
  }

  /** Returns the arguments as the tool will get them: as they were meant, parsed, and without any that it does not take. */
  async accept(spec: ToolSpec, args: JsonObject, tenant?: string): Promise<Checked<Accepted> | Unchecked> {
    const source = this.sourceOf(spec);
    const { properties } = spec.parameters;
    const isKnown = (name: string) => isJsonObject(properties) && Object.hasOwn(properties, name);
    const value = Object.fromEntries(
      Object.entries(args).filter(([name]) => source.takes?.(spec, name) ?? true),
    );
    const accepted = await acceptArguments(this.#parserOf(spec), spec.parameters, value, tenant).catch(
      (error: unknown): Checked<Accepted> | Unchecked =>
        error instanceof ToolUnavailable
          ? { unchecked: error.message }
          : { ok: false, errors: [{ field: '', message: messageOf(error) }] },
    );
    if ('unchecked' in accepted || !accepted.ok) return accepted;
    if (spec.effect === 'read' || spec.effect === 'workspace') return accepted;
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
    return this.#parserOf(spec).isQuick(args);
  }

  #parserOf(spec: ToolSpec): Parser {
    return this.sourceOf(spec).parserOf?.(spec) ?? parserFor(spec.parameters);
  }
}
