import { z } from 'zod';
import { CallTimeout } from '../../domain/app-protocol.js';
import { Effect } from '../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { HeaderTemplates, placeholdersIn, variableOf } from '../../domain/template.js';
import { matchesPattern } from '../../domain/text.js';
import { OutageSettings } from '../../domain/wait.js';
import { writtenAs } from '../../domain/written.js';
import type { Config, Endpoint } from '../../kernel/index.js';
import type { Secrets } from '../../platform/secrets/secrets.js';
import { defineSettings, namedEntries } from '../shared/settings.js';
import { addressOf } from '../tools/http-tool.js';

const Url = z.string().regex(/^(https?:\/\/|\$\{)\S+$/i, 'expected an http or https URL');

const common = {
  headers: HeaderTemplates.describe(
    'Headers to send with each request. A value may hold `${secret:NAME}`, `${VARIABLE}` and `${context.KEY}`',
  ),
  effects: z
    .record(z.string(), Effect.exclude(['workspace']))
    .default({})
    .describe(
      'The effect of each tool, by its own name or the start of one followed by `*`. The first match counts',
    ),
  max_listed: z
    .int()
    .min(0)
    .max(500)
    .default(40)
    .describe('With more tools than this, the model searches for them instead of seeing them all'),
  ...OutageSettings.shape,
};

/** Keys from other clients' configs that are ignored here. Above all, their approvals do not apply. */
const FOREIGN_KEYS = [
  'autoApprove',
  'alwaysAllow',
  'trust',
  'description',
  'name',
  'transportType',
  'transport',
];

function fromOtherClients(value: unknown): unknown {
  if (!isJsonObject(value)) return value;
  const { serverUrl, httpUrl, timeout, type = value.transportType ?? value.transport, ...rest } = value;
  const own = Object.fromEntries(Object.entries(rest).filter(([key]) => !FOREIGN_KEYS.includes(key)));
  return {
    ...own,
    url: own.url ?? serverUrl ?? httpUrl,
    type: typeof type === 'string' && /^streamable.?http$/i.test(type) ? 'http' : type,
    // A bare number is seconds to some of them, and milliseconds to others.
    timeout: typeof timeout === 'number' ? undefined : timeout,
  };
}

const McpServer = z.strictObject({
  type: z
    .enum(['stdio', 'http', 'sse'])
    .optional()
    .describe('The transport. Default: found from `command` or `url`'),
  command: z
    .string()
    .min(1)
    .optional()
    .describe(
      'A program that speaks MCP on its standard streams. It runs on the worker, outside the sandbox. Give this or `url`',
    ),
  args: z.array(z.coerce.string()).default([]).describe('The program’s arguments'),
  env: z.record(z.string(), z.coerce.string()).default({}).describe('Environment variables for the program'),
  cwd: z
    .string()
    .default('.')
    .describe('The folder that the program runs in. A relative path starts at the config file'),
  url: Url.optional().describe('The address of a server that speaks MCP over HTTP'),
  disabled: z.boolean().default(false).describe('Whether to leave the server out'),
  trust_hints: z
    .boolean()
    .default(false)
    .describe(
      'Whether to believe a tool that says it only reads, or is safe to repeat. Otherwise a tool that `effects` does not name is `external`',
    ),
  timeout: CallTimeout.default('10m').describe('How long a call may take'),
  connect_timeout: CallTimeout.default('60s').describe('How long connecting and listing the tools may take'),
  ...common,
});

const pasted = z
  .unknown()
  .meta({ deprecated: true, description: 'Accepted so that another client’s config can be pasted in' });

/** What `fromOtherClients` takes. */
const PastedMcpServer = McpServer.extend({
  ...Object.fromEntries([...FOREIGN_KEYS, 'serverUrl', 'httpUrl'].map((key) => [key, pasted])),
  type: orPasted(McpServer.shape.type, z.string().regex(/^[Ss]treamable.?(http|Http|HTTP)$/)),
  timeout: orPasted(McpServer.shape.timeout, z.number()),
});

function orPasted(own: z.ZodType, foreign: z.ZodType) {
  return z.union([own, foreign.meta({ deprecated: true })]).describe(own.description ?? '');
}

export const McpServerSettings = writtenAs(
  PastedMcpServer,
  z.preprocess(
    fromOtherClients,
    McpServer.refine(({ command, url }) => !command !== !url, 'give either `command` or `url`'),
  ),
);
export type McpServerSettings = z.infer<typeof McpServerSettings>;

export const ApiSettings = z
  .strictObject({
    spec: z
      .string()
      .min(1)
      .describe('The path or URL of an OpenAPI 3 document, or the path of a `.proto` file'),
    base_url: Url.optional().describe(
      'Where calls are sent. It is required for gRPC, and for a fetched document whose server is on another host. Default: the operation’s first server',
    ),
    query: z
      .record(z.string(), z.coerce.string())
      .default({})
      .describe('Query parameters to send with each call. The model neither sees nor sets them'),
    include: z
      .array(z.string())
      .default([])
      .describe('Further folders in which to look for a `.proto` file’s imports'),
    timeout: CallTimeout.default('60s').describe('How long a call may take'),
    ...common,
  })
  .refine((api) => !isProto(api) || api.base_url, 'a .proto file needs `base_url`, such as https://host:443');
export type ApiSettings = z.infer<typeof ApiSettings>;

export type ServerSettings = ApiSettings | McpServerSettings;

export const isProto = ({ spec }: { spec: string }) => /\.proto$/i.test(spec);
export const isUrl = (spec: string) => /^https?:\/\//i.test(spec);

/** A server's tools are `NAME__tool`, so its name must have no `__`. Pasted names may hold anything. */
function serverName(given: string): string {
  const plain = given.replace(/[^A-Za-z0-9-]+/g, '_').slice(0, 32);
  return plain.replace(/^_|_$/g, '') || 'server';
}

function servers<Entry extends z.ZodType>(entry: Entry) {
  return namedEntries(z.string().min(1), entry).transform((given, context) => {
    const named = new Map([...given].map(([name, settings]) => [serverName(name), settings]));
    if (named.size < given.size) context.addIssue('two of these names differ only in punctuation');
    return named;
  });
}

export const serverSettings = defineSettings(
  {
    mcp_servers: servers(McpServerSettings).describe(
      'MCP servers whose tools agents can use, by name. The model sees each tool as `SERVER__tool`',
    ),
    apis: servers(ApiSettings).describe(
      'OpenAPI and gRPC descriptions whose operations become tools, by name. The model sees each as `API__operation`',
    ),
  },
  ({ mcp_servers, apis }, { config, resolve }) => {
    for (const server of mcp_servers.values()) {
      server.cwd = resolve(server.cwd);
      config.secrets.hide(credentialsIn({ ...server.headers, ...server.env }, config.secrets));
    }
    for (const api of apis.values()) {
      if (!isUrl(api.spec)) api.spec = resolve(api.spec);
      api.include = api.include.map(resolve);
      config.secrets.hide(credentialsIn({ ...api.headers, ...api.query }, config.secrets));
    }
    return { mcp_servers, apis };
  },
);

/** A server's settings may hold a credential outright, or name its variable, with no entry under `secrets`. */
function credentialsIn(values: Record<string, string>, secrets: Secrets): (string | undefined)[] {
  return Object.entries(values)
    .filter(([name]) => /key|token|secret|password|auth/i.test(name))
    .flatMap(([, text]) => {
      const named = placeholdersIn(text);
      return named.length > 0
        ? named.map((found) => secrets.variable(variableOf(found)?.name))
        : [text.replace(/^(Bearer|Basic) /, '')];
    });
}

/** The settings of a server that is in use. */
export function findServer(config: Config, name: string): ServerSettings | undefined {
  const { apis, mcp_servers } = serverSettings.of(config);
  const settings = apis.get(name) ?? mcp_servers.get(name);
  return settings && 'disabled' in settings && settings.disabled ? undefined : settings;
}

/** The effect that the operator has declared for one of a server's tools. */
export function declaredEffect({ effects }: ServerSettings, tool: string): Effect | undefined {
  return Object.entries(effects).find(([pattern]) => matchesPattern(pattern, tool))?.[1];
}

/** A server whose address depends on the run's context is a different endpoint for each value. */
export function endpointOfServer(config: Config, name: string, context: JsonObject): Endpoint | undefined {
  const settings = findServer(config, name);
  if (!settings) return undefined;
  const { retry_for, on_unavailable } = settings;
  const url = 'spec' in settings ? settings.base_url : settings.url;
  return { retry_for, on_unavailable, address: { server: name, at: addressOf(url ?? '', context) } };
}
