import { z } from 'zod';
import { Effect } from '../domain/definition.js';
import { isJsonObject } from '../domain/json.js';
import { Duration, durationMs } from '../domain/scalars.js';

export const HeaderName = z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'not a valid header name');
export const Headers = z
  .record(HeaderName, z.string().regex(/^[ -~]*$/, 'use printable ASCII on one line'))
  .default({});

const Url = z.string().regex(/^(https?:\/\/|\$\{)\S+$/i, 'expected an http or https URL');
const Timeout = Duration.refine((text) => durationMs(text) <= 24 * 3_600_000, 'at most 24h');

const common = {
  headers: Headers,
  /** By a tool's own name, or the start of one followed by `*`. The first that matches counts. */
  effects: z.record(z.string(), Effect.exclude(['workspace'])).default({}),
  /** With more tools than this, the model searches for them in place of seeing them all. */
  max_listed: z.int().min(0).max(500).default(40),
};

/** What other clients write, and means nothing here. Above all, their approvals are not ours. */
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

export const McpServerSettings = z.preprocess(
  fromOtherClients,
  z
    .strictObject({
      type: z.enum(['stdio', 'http', 'sse']).optional(),
      command: z.string().min(1).optional(),
      args: z.array(z.coerce.string()).default([]),
      env: z.record(z.string(), z.coerce.string()).default({}),
      cwd: z.string().default('.'),
      url: Url.optional(),
      disabled: z.boolean().default(false),
      /** Take a tool's own word that it only reads, or is safe to repeat. */
      trust_hints: z.boolean().default(false),
      timeout: Timeout.default('10m'),
      connect_timeout: Timeout.default('60s'),
      ...common,
    })
    .refine(({ command, url }) => !command !== !url, 'give either `command` or `url`'),
);
export type McpServerSettings = z.infer<typeof McpServerSettings>;

export const ApiSettings = z
  .strictObject({
    /** An OpenAPI document's path or URL, or a `.proto` file's path. */
    spec: z.string().min(1),
    base_url: Url.optional(),
    query: z.record(z.string(), z.coerce.string()).default({}),
    /** Further folders in which a `.proto` file's imports are looked for. */
    include: z.array(z.string()).default([]),
    timeout: Timeout.default('60s'),
    ...common,
  })
  .refine((api) => !isProto(api) || api.base_url, 'a .proto file needs `base_url`, such as https://host:443');
export type ApiSettings = z.infer<typeof ApiSettings>;

export const isProto = ({ spec }: { spec: string }) => /\.proto$/i.test(spec);
export const isUrl = (spec: string) => /^https?:\/\//i.test(spec);

/** Its tools are `NAME__tool`, so the name must not blur where it ends. Pasted ones may hold anything. */
export function serverName(given: string): string {
  return (
    given
      .replace(/[^A-Za-z0-9-]+/g, '_')
      .slice(0, 32)
      .replace(/^_|_$/g, '') || 'server'
  );
}
