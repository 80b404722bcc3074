// The tools that a config holds: those that are code, and the entries `type: http`.
import { z } from 'zod';
import { DeclaredTraits, type ToolDescription } from '../../domain/app-protocol.js';
import type { ToolSpec } from '../../domain/definition.js';
import { JsonObject, isJsonObject } from '../../domain/json.js';
import { durationMs } from '../../domain/scalars.js';
import { HeaderTemplates, placeholdersIn } from '../../domain/template.js';
import { type Tool, ToolUnavailable } from '../../domain/tool.js';
import { NO_PARAMETERS, toJsonSchema } from '../../domain/tool-schema.js';
import { OutageSettings } from '../../domain/wait.js';
import {
  type CallingRun,
  type Config,
  type Endpoint,
  type Strictness,
  type ToolSource,
  type ClaimedToolStep,
  type Parser,
  type Previewer,
  type ToolContext,
  parserFor,
} from '../../kernel/index.js';
import type { Snapshot } from '../../platform/workspace/snapshot.js';
import { type Deferral, NO_CALLBACK_ADDRESS } from '../callbacks/deferrals.js';
import type { BuiltIn } from '../shared/built-in.js';
import { badPlaceholder } from '../shared/faults.js';
import type { ToolType } from '../shared/feature.js';
import { type Loading, defineSettings, siteSettings } from '../shared/settings.js';
import { askHuman } from './built-in/conversation.js';
import { faultOfPreview, faultOfShow, shownOfContext } from './captions.js';

/** A call in the sandbox has its own limit on time, of at most a day. This only has to be longer. */
const SANDBOX_TIMEOUT = '25h';

export const NOT_FOR_TENANT = 'This tool’s app is not for this tenant.';

/** A tool of the operator's own whose code runs outside the worker. */
export interface OwnTool extends Omit<ToolDescription, 'checks' | 'previews'> {
  /** Those whose runs may call it. Default: all. */
  tenants?: string[];
  /** Its code's own check of a call, which replaces the one against `parameters`. */
  parse?: Parser['parse'];
  previewer?: Previewer;
  /** Work that can come before a call is in doubt. */
  warmUp?: () => Promise<void>;
  run(step: ClaimedToolStep, context: ToolContext, deferral: Deferral): Promise<string>;
}

export function servesTenant({ tenants }: OwnTool, tenant: string | undefined): boolean {
  return tenant === undefined || (tenants?.includes(tenant) ?? true);
}

/** Code cannot be frozen, so a call finds its tool by name in today's config. */
export class CodeTools implements ToolSource {
  readonly builtIns = new Map<string, BuiltIn>();
  readonly #own = new Map<string, OwnTool>();
  /** Apps that have not said yet which tools they have. */
  readonly awaitedApps: string[] = [];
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
  add(name: string, tool: OwnTool, { listed = true } = {}): void {
    const offered = { ...tool, timeout: requestTimeoutOf(tool), hasParser: tool.parse !== undefined };
    if (listed) this.config.tools.add(name, offered, { type: 'code' });
    this.#own.set(name, tool);
    this.outageSettings.set(name, OutageSettings.parse(tool));
  }

  /** While an app is awaited, any unknown tool may be its. Calls then wait, where they would be denied for good. */
  ownTool(name: string): OwnTool | undefined {
    const own = this.#own.get(name);
    if (own || this.builtIns.has(name) || this.awaitedApps.length === 0) return own;
    const why = `The app ${this.awaitedApps.join(' or ')} has not said yet which tools it has.`;
    const wait = () => Promise.reject(new ToolUnavailable(why));
    return { description: why, ...OutageSettings.parse({}), parse: wait, run: wait };
  }

  endpointAt(name: string, address: unknown): Endpoint | undefined {
    const settings = this.outageSettings.get(name) ?? (this.ownTool(name) && OutageSettings.parse({}));
    return settings && { ...settings, address };
  }

  endpointOf({ name }: ToolSpec) {
    return this.endpointAt(name, { code: name });
  }

  isListed = () => true;

  isContained({ name }: ToolSpec): boolean {
    const builtIn = this.builtIns.get(name);
    return builtIn?.isContained ?? builtIn?.workspace !== undefined;
  }

  today(frozen: ToolSpec): Strictness | undefined {
    const hasCode = this.builtIns.has(frozen.name) || this.ownTool(frozen.name) !== undefined;
    return hasCode ? (this.config.tools.specs.get(frozen.name) ?? frozen) : undefined;
  }

  parserOf({ name }: ToolSpec): Parser | undefined {
    const own = this.ownTool(name);
    const parse = own?.parse;
    if (!own || !parse) {
      const parameters = (own ?? this.builtIns.get(name))?.parameters;
      return parameters && parserFor(parameters);
    }
    const foreign = { field: '', message: NOT_FOR_TENANT };
    return {
      parse: async (args, tenant) =>
        servesTenant(own, tenant) ? parse(args, tenant) : { ok: false, errors: [foreign] },
      isQuick: () => false,
    };
  }

  concern({ name }: ToolSpec, args: JsonObject, run: CallingRun) {
    return this.builtIns.get(name)?.concern?.(args, { ...run, config: this.config });
  }

  edit({ name }: ToolSpec, args: JsonObject) {
    return this.builtIns.get(name)?.edit?.(args);
  }

  caption({ name }: ToolSpec, _args: JsonObject, context: JsonObject) {
    return { shown: shownOfContext(this.#own.get(name)?.show ?? [], context) };
  }

  previewerOf({ name }: ToolSpec): Previewer | undefined {
    const own = this.#own.get(name);
    const previewer = own?.previewer;
    if (!own || !previewer) return this.builtIns.get(name)?.previewer?.(this.config);
    return {
      ...previewer,
      run: (call) =>
        servesTenant(own, call.tenant) ? previewer.run(call) : Promise.reject(new Error(NOT_FOR_TENANT)),
    };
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

type Timing = Pick<Tool, 'deferred' | 'timeout'>;

/** The `timeout` of a deferred tool is for its callback. Its request has the default. */
const requestTimeoutOf = ({ deferred, timeout }: Timing) => (deferred ? undefined : timeout);

export const callbackWaitMsOf = ({ deferred, timeout }: Timing) => durationMs((deferred && timeout) || '7d');

export function faultOfDeferring({ deferred }: Timing, { config, isWorker, servesApi }: Loading) {
  return deferred && isWorker && !servesApi && !siteSettings.of(config).public_url && NO_CALLBACK_ADDRESS;
}

const HttpToolSettings = DeclaredTraits.extend({
  type: z.literal('http').describe('A tool that posts its arguments, as JSON, to a URL'),
  url: z
    .string()
    .regex(/^https?:\/\/\S+$/i, 'expected an http or https URL')
    .refine((url) => !url.includes('{{'), 'write a placeholder as ${context.KEY}')
    .describe('Where each call is posted. It may hold `${context.KEY}`'),
  headers: HeaderTemplates.describe(
    'Headers to send with each call. A value may hold `${secret:NAME}` and `${context.KEY}`',
  ),
  parameters: JsonObject.default(NO_PARAMETERS).describe(
    'A JSON Schema of the arguments. Default: no arguments',
  ),
  bind: JsonObject.default({}).describe(
    'Values that are added to each call, such as `${context.customer_id}`. The model neither sees nor sets them',
  ),
  preview: z
    .string()
    .min(1)
    .optional()
    .describe('A text with placeholders that tells an approver what the call would do'),
});

export const httpTools: ToolType<z.infer<typeof HttpToolSettings>> = {
  schema: HttpToolSettings,
  blames: 'parameters',
  add(name, entry, loading) {
    const { config, fault } = loading;
    const { url, headers, bind } = entry;
    const { show, preview, ...traits } = entry;
    const parameters = withoutProperties(entry.parameters, Object.keys(bind));
    const source = { url, headers, bind, ...(entry.deferred && { deferred_ms: callbackWaitMsOf(entry) }) };
    config.tools.add(
      name,
      { ...traits, parameters, timeout: requestTimeoutOf(entry) },
      { type: 'http', ...source, ...(show && { show }), ...(preview && { preview }) },
    );
    codeTools.of(config).outageSettings.set(name, OutageSettings.parse(entry));
    fault(`tools.${name}.deferred`, faultOfDeferring(entry, loading));
    fault(`tools.${name}.show`, faultOfShow(entry));
    fault(`tools.${name}.preview`, faultOfPreview(preview, parameters));
    for (const [key, value] of Object.entries({ url, headers, bind }))
      for (const found of placeholdersIn(value)) fault(`tools.${name}.${key}`, badPlaceholder(config, found));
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
