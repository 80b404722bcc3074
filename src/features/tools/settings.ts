// The tools that a config holds: the built-in ones, and the entries `type: http` and `type: module`.
import { z } from 'zod';
import { Effect, type ToolSpec } from '../../domain/definition.js';
import { JsonObject, isJsonObject } from '../../domain/json.js';
import { check, describeFields } from '../../domain/refusal.js';
import { Duration, durationMs } from '../../domain/scalars.js';
import { HeaderTemplates, placeholdersIn } from '../../domain/template.js';
import type { Tool } from '../../domain/tool.js';
import { OutageSettings, WaitTimeout } from '../../domain/wait.js';
import {
  type CallingRun,
  type Config,
  type Endpoint,
  NO_PARAMETERS,
  type Strictness,
  type ToolParameters,
  type ToolSource,
  toJsonSchema,
} from '../../kernel/index.js';
import type { Snapshot } from '../../platform/workspace/snapshot.js';
import { NO_CALLBACK_ADDRESS } from '../callbacks/deferrals.js';
import type { BuiltIn } from '../shared/built-in.js';
import { badPlaceholder } from '../shared/faults.js';
import type { ToolType } from '../shared/feature.js';
import { type Loading, defineSettings, siteSettings } from '../shared/settings.js';
import { askHuman } from './built-in/conversation.js';

/** A call in the sandbox has its own limit on time, of at most a day. This only has to be longer. */
const SANDBOX_TIMEOUT = '25h';

/** Code cannot be frozen, so a call finds its tool by name in today's config. */
export class CodeTools implements ToolSource {
  readonly builtIns = new Map<string, BuiltIn>();
  readonly modules = new Map<string, Tool<unknown>>();
  /** Of the operator's own tools, by name. An edit reaches calls that already wait. */
  readonly outageSettings = new Map<string, OutageSettings>();

  constructor(private readonly config: Config) {}

  addBuiltIn(tool: BuiltIn): void {
    const { name, description, effect, effect_by_action, workspace } = tool;
    this.builtIns.set(name, tool);
    this.config.tools.specs.set(name, {
      name,
      description,
      parameters: toJsonSchema(tool.parameters),
      hasOwnSchema: true,
      effect,
      effect_by_action,
      workspace,
      requires_approval: false,
      timeout_ms: durationMs(tool.timeout ?? (workspace ? SANDBOX_TIMEOUT : '60s')),
      ...(tool.review && { requires_approval: true, always_asks: true }),
      source: { type: 'code' },
    });
  }

  /** A tool that is not `listed` serves the runs that already have it, and no new ones. */
  add(name: string, tool: Tool<unknown>, { listed = true } = {}): void {
    if (listed) this.config.tools.add(name, { ...tool, timeout: requestTimeoutOf(tool) }, { type: 'code' });
    this.modules.set(name, tool);
    this.outageSettings.set(name, OutageSettings.parse(tool));
  }

  endpointAt(name: string, address: unknown): Endpoint | undefined {
    const settings = this.outageSettings.get(name);
    return settings && { ...settings, address };
  }

  endpointOf({ name }: ToolSpec) {
    return this.endpointAt(name, { code: name });
  }

  isListed = () => true;

  today(frozen: ToolSpec): Strictness | undefined {
    const hasCode = this.builtIns.has(frozen.name) || this.modules.has(frozen.name);
    return hasCode ? (this.config.tools.specs.get(frozen.name) ?? frozen) : undefined;
  }

  schemaOf({ name }: ToolSpec) {
    const parameters = (this.builtIns.get(name) ?? this.modules.get(name))?.parameters;
    return parameters && { parameters, isOwn: this.builtIns.has(name) };
  }

  concern({ name }: ToolSpec, args: JsonObject, run: CallingRun) {
    return this.builtIns.get(name)?.concern?.(args, { ...run, config: this.config });
  }

  edit({ name }: ToolSpec, args: JsonObject) {
    return this.builtIns.get(name)?.edit?.(args);
  }

  review({ name }: ToolSpec, args: JsonObject, files: Snapshot) {
    return this.builtIns.get(name)?.review?.(args, files);
  }
}

export const codeTools = defineSettings({}, (_, { config, builtIns }) => {
  const tools = new CodeTools(config);
  config.tools.addSource('code', tools);
  config.tools.specs.set(askHuman.name, askHuman);
  for (const tool of builtIns) tools.addBuiltIn(tool);
  return tools;
});

export const CallTimeout = Duration.refine((text) => durationMs(text) <= 24 * 3_600_000, 'at most 24h');

const DeclaredTraits = z
  .strictObject({
    description: z.string().min(1),
    effect: Effect.exclude(['workspace']).optional(),
    requires_approval: z.boolean().optional(),
    deferred: z.boolean().optional(),
    timeout: WaitTimeout.optional(),
    ...OutageSettings.shape,
  })
  .refine(({ deferred, timeout = '60s' }) => deferred === true || CallTimeout.safeParse(timeout).success, {
    path: ['timeout'],
    error: 'at most 24h, unless the tool is `deferred`',
  });

type Timing = Pick<Tool, 'deferred' | 'timeout'>;

/** The `timeout` of a deferred tool is for its callback. Its request has the default. */
const requestTimeoutOf = ({ deferred, timeout }: Timing) => (deferred ? undefined : timeout);

export const callbackWaitMsOf = ({ deferred, timeout }: Timing) => durationMs((deferred && timeout) || '7d');

function faultOfDeferring({ deferred }: Timing, { config, isWorker, servesApi }: Loading) {
  return deferred && isWorker && !servesApi && !siteSettings.of(config).public_url && NO_CALLBACK_ADDRESS;
}

const ExportedTool = DeclaredTraits.extend({
  // The config names the tool, but it is natural to write a name here too.
  name: z.string().optional(),
  parameters: z.custom<ToolParameters>(isJsonObject, 'expected a Zod object or a JSON Schema').optional(),
  run: z.custom<Tool<unknown>['run']>((run) => typeof run === 'function', 'expected a function'),
});

const HttpToolSettings = DeclaredTraits.extend({
  type: z.literal('http'),
  url: z
    .string()
    .regex(/^https?:\/\/\S+$/i, 'expected an http or https URL')
    .refine((url) => !url.includes('{{'), 'write a placeholder as ${context.KEY}'),
  headers: HeaderTemplates,
  parameters: JsonObject.default(NO_PARAMETERS),
  bind: JsonObject.default({}),
});

const ModuleToolSettings = z.strictObject({
  type: z.literal('module'),
  path: z.string().min(1),
  export: z.string().default('default'),
  // These replace the tool's own.
  retry_for: OutageSettings.shape.retry_for.unwrap().optional(),
  on_unavailable: OutageSettings.shape.on_unavailable.unwrap().optional(),
});

export const httpTools: ToolType<z.infer<typeof HttpToolSettings>> = {
  schema: HttpToolSettings,
  blames: 'parameters',
  add(name, entry, loading) {
    const { config, fault } = loading;
    const { url, headers, bind } = entry;
    const parameters = withoutProperties(entry.parameters, Object.keys(bind));
    const source = { url, headers, bind, ...(entry.deferred && { deferred_ms: callbackWaitMsOf(entry) }) };
    config.tools.add(
      name,
      { ...entry, parameters, timeout: requestTimeoutOf(entry) },
      { type: 'http', ...source },
    );
    codeTools.of(config).outageSettings.set(name, OutageSettings.parse(entry));
    fault(`tools.${name}.deferred`, faultOfDeferring(entry, loading));
    for (const [key, value] of Object.entries({ url, headers, bind }))
      for (const found of placeholdersIn(value)) fault(`tools.${name}.${key}`, badPlaceholder(config, found));
  },
};

export const moduleTools: ToolType<z.infer<typeof ModuleToolSettings>> = {
  schema: ModuleToolSettings,
  blames: 'path',
  async add(name, entry, loading) {
    const { config, importModule, fault } = loading;
    const checked = check(ExportedTool, await importModule(entry.path, entry.export));
    if (!checked.ok) throw new Error(`its tool is not valid: ${describeFields(checked.errors).join('; ')}`);
    const { retry_for = checked.value.retry_for, on_unavailable = checked.value.on_unavailable } = entry;
    codeTools.of(config).add(name, { ...checked.value, retry_for, on_unavailable });
    fault(`tools.${name}`, faultOfDeferring(checked.value, loading));
  },
};

function withoutProperties(schema: JsonObject, names: string[]): JsonObject {
  const { properties, required } = schema;
  return {
    ...schema,
    ...(isJsonObject(properties) && {
      properties: Object.fromEntries(Object.entries(properties).filter(([name]) => !names.includes(name))),
    }),
    ...(Array.isArray(required) && { required: required.filter((name: string) => !names.includes(name)) }),
  };
}
