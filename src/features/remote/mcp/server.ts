import { isDeepStrictEqual } from 'node:util';
import {
  type CallToolResult,
  type Client,
  ProtocolError,
  SdkHttpError,
  type Tool,
} from '@modelcontextprotocol/client';
import { z } from 'zod';
import type { Effect, RemoteSource, ToolSpec } from '../../../domain/definition.js';
import { JsonObject, isJsonObject } from '../../../domain/json.js';
import { markRounded } from '../../../domain/numbers.js';
import { check, describeFields } from '../../../domain/refusal.js';
import { durationMs } from '../../../domain/scalars.js';
import { type Lookup, fillHeaders, fillText, fillUrl } from '../../../domain/template.js';
import { messageOf } from '../../../domain/text.js';
import { type CallContext, NotCarriedOut, OutcomeUnknown, ToolUnavailable } from '../../../domain/tool.js';
import { imageTypeOf } from '../../../platform/models/images.js';
import { wasNeverSent } from '../../../platform/net/dispatcher.js';
import { saysUnavailable } from '../../tools/http-tool.js';
import { textOfInlineFile } from '../../tools/inline-file.js';
import type { Listing, ToolServer } from '../server.js';
import type { McpServerSettings } from '../settings.js';
import { ConnectFailed, type Connections, type Target } from './connections.js';

const MAX_PAGES = 200;
/** JSON-RPC's code. */
const INTERNAL_ERROR = -32603;

// These are looser than the SDK's schemas, which would refuse a whole list for one odd tool.
const ToolPage = z.object({ tools: z.array(z.unknown()), nextCursor: z.string().nullish() });
const ListedTool = z.object({
  name: z.string().min(1),
  description: z.string().nullish(),
  inputSchema: JsonObject.nullish(),
  annotations: z
    .object({ readOnlyHint: z.boolean().optional(), idempotentHint: z.boolean().optional() })
    .nullish(),
});

type Options = { name: string; tenant: string; settings: McpServerSettings; lookup: Lookup };

export class McpServer implements ToolServer {
  readonly #target: Target;
  readonly #trustsHints: boolean;

  constructor(
    private readonly connections: Connections,
    { name, tenant, settings, lookup }: Options,
  ) {
    const { command, args, env, cwd, url = '', headers, type } = settings;
    const fill = (text: string) => fillText(text, lookup);
    const common = { name, tenant, timeoutMs: durationMs(settings.connect_timeout) };
    this.#trustsHints = settings.trust_hints;
    this.#target = command
      ? {
          ...common,
          command: fill(command),
          args: args.map(fill),
          cwd,
          env: Object.fromEntries(Object.entries(env).map(([key, value]) => [key, fill(value)])),
        }
      : {
          ...common,
          url: fillUrl(url, lookup).href,
          headers: fillHeaders(headers, lookup),
          isSse: type === 'sse',
        };
  }

  list(): Promise<Listing> {
    return this.#read(async (client, options) => {
      const listing: Listing = { tools: [], faults: [] };
      let cursor: string | undefined;
      for (let pages = 0; pages < MAX_PAGES && client.getServerCapabilities()?.tools; pages++) {
        const page = await client.request({ method: 'tools/list', params: { cursor } }, ToolPage, options);
        for (const tool of page.tools) this.#add(listing, tool);
        if (!(cursor = page.nextCursor ?? undefined)) break;
      }
      return listing;
    }).catch((error: unknown) => {
      // A command that does not start is most likely misspelt, and no wait would help.
      throw ('url' in this.#target && asOutage(error)) || error;
    });
  }

  /** Lists the URIs of the server's resources. */
  resources(): Promise<string[]> {
    return this.#read(async (client, options) => {
      const { resources } = await client.listResources(undefined, { ...options, cacheMode: 'bypass' });
      return resources.map(({ uri }) => uri);
    });
  }

  /** Reads a resource. The result is empty if it is not text. */
  textOf(uri: string): Promise<string> {
    return this.#read(async (client, options) => {
      const { contents } = await client.readResource({ uri }, { ...options, cacheMode: 'bypass' });
      const texts = contents.flatMap((content) =>
        'text' in content
          ? content.text
          : (textOfInlineFile(Buffer.from(content.blob, 'base64'), uri, content.mimeType) ?? []),
      );
      return texts.join('\n\n');
    });
  }

  async call(
    { source, parameters, timeout_ms }: ToolSpec & { source: RemoteSource },
    args: JsonObject,
    call: CallContext,
  ): Promise<string> {
    // The output schema is left out: a result that broke it would make a completed call look undone.
    const toolDefinition = { name: source.tool, inputSchema: parameters } as Tool;
    const request = {
      name: source.tool,
      arguments: args,
      _meta: { 'perdure/idempotencyKey': call.idempotencyKey },
    };
    // Our own limit comes first, where the SDK's would end the call after a minute.
    const options = { toolDefinition, signal: call.signal, timeout: timeout_ms + 5000 };
    const send = () => this.#use((client) => client.callTool(request, options), call.signal);
    const result = await send()
      .catch((error: unknown) => (hasLostSession(error) ? send() : Promise.reject(error as Error)))
      .catch((error: unknown) => Promise.reject(classify(error, this.#target)));
    const text = textOfResult(result, call);
    if (result.isError) throw new Error(text);
    return text;
  }

  #add(listing: Listing, listed: unknown): void {
    const checked = check(ListedTool, listed);
    if (!checked.ok) {
      const name = String((listed as { name?: unknown } | null)?.name);
      return void listing.faults.push({ name, why: describeFields(checked.errors).join('; ') });
    }
    const { name, description, inputSchema, annotations } = checked.value;
    const hints = this.#trustsHints ? annotations : undefined;
    const effect: Effect = hints?.readOnlyHint ? 'read' : hints?.idempotentHint ? 'idempotent' : 'external';
    listing.tools.push({ name, description: description ?? '', parameters: inputSchema ?? {}, effect });
  }

  /** Retries once on a new connection, since the cached one may have died unnoticed. */
  #read<T>(work: (client: Client, options: { timeout: number }) => Promise<T>): Promise<T> {
    const once = () => this.#use((client) => work(client, { timeout: this.#target.timeoutMs }));
    return once().catch((error: unknown) =>
      error instanceof ConnectFailed ? Promise.reject(error) : once(),
    );
  }

  /** Drops the connection after any error but the server's own answer, or an abort of `signal`. */
  #use<T>(work: (client: Client) => Promise<T>, signal?: AbortSignal): Promise<T> {
    return this.connections.use(this.#target, (client, drop) =>
      work(client).catch((error: unknown) => {
        if (!(error instanceof ProtocolError) && !signal?.aborted) drop();
        throw error;
      }),
    );
  }
}

/** A server that has been restarted refuses its old sessions before it does anything. Some say 400 for that. */
function hasLostSession(error: unknown): boolean {
  return error instanceof SdkHttpError && (error.status === 404 || error.status === 400);
}

/** Returns nothing unless the error says that the server is down or overloaded. */
function asOutage(error: unknown): ToolUnavailable | undefined {
  const status = error instanceof SdkHttpError ? error.status : 0;
  const isDown =
    error instanceof ConnectFailed ? error.isDown : wasNeverSent(error) || saysUnavailable(status);
  if (!isDown) return undefined;
  const mayHaveArrived = status >= 500;
  const what = mayHaveArrived ? 'did not answer' : 'could not be reached, and nothing was done';
  return Object.assign(new ToolUnavailable(`The MCP server ${what}: ${messageOf(error)}`), {
    mayHaveArrived,
  });
}

function classify(error: unknown, target: Target): Error {
  const message = messageOf(error);
  const outage = asOutage(error);
  if (outage) return outage;
  if (error instanceof ConnectFailed) {
    // The command has started before, or the run would not have its tools.
    const Failure = 'command' in target ? ToolUnavailable : NotCarriedOut;
    return new Failure(`The MCP server could not be reached, and nothing was done: ${message}`);
  }
  const status = error instanceof SdkHttpError ? error.status : 0;
  // Like a 5xx, an internal error may have come after the work.
  const isRefusal = error instanceof ProtocolError && error.code !== INTERNAL_ERROR;
  return isRefusal || (status >= 400 && status < 500)
    ? new Error(message)
    : new OutcomeUnknown(`The MCP server did not answer: ${message}`);
}

type Part = CallToolResult['content'][number];
type Viewer = Pick<CallContext, 'showImage'>;

/** A shorter value costs little to repeat, and may equal a part by chance. */
const MIN_REPEAT_CHARS = 200;

/** A result as text for a model: each part, then the structured data unless the parts repeat it. */
export function textOfResult({ content, structuredContent: data }: CallToolResult, call: Viewer): string {
  const texts = content.map((part) => textOfPart(part, call));
  if (data === undefined || isRepeatedIn(texts, data)) return texts.join('\n');
  const repeats = new Set(content.map(payloadOf).filter((text) => text.length >= MIN_REPEAT_CHARS));
  const json = JSON.stringify(data, (_key, value: unknown) =>
    typeof value === 'string' && repeats.has(value) ? '[given above]' : markRounded(value),
  );
  return [...texts, json].join('\n');
}

function textOfPart(part: Part, call: Viewer): string {
  switch (part.type) {
    case 'text':
      return part.text;
    case 'image':
      call.showImage(Buffer.from(part.data, 'base64'));
      return '[An image]';
    case 'resource_link': {
      const about = [part.title ?? part.name, part.mimeType, part.description].filter(Boolean).join('; ');
      return `[A resource: ${part.uri}${about && ` (${about})`}]`;
    }
    case 'resource': {
      const { resource } = part;
      if ('text' in resource) return resource.text;
      const bytes = Buffer.from(resource.blob, 'base64');
      if (imageTypeOf(bytes)) {
        call.showImage(bytes);
        return `[An image: ${resource.uri}]`;
      }
      return (
        textOfInlineFile(bytes, resource.uri, resource.mimeType) ??
        `[A binary resource: ${resource.uri} (${resource.mimeType ?? 'of no stated type'}; ${bytes.length} bytes)]`
      );
    }
    default:
      return `[Content that cannot be shown: ${part.type}]`;
  }
}

/** The text or the base64 that a part carries. */
function payloadOf(part: Part): string {
  if (part.type === 'resource') return 'text' in part.resource ? part.resource.text : part.resource.blob;
  return part.type === 'text' ? part.text : part.type === 'resource_link' ? '' : part.data;
}

/** Server libraries wrap a value that is no object as `{ "result": … }`, and send a list as a part for each item. */
function isRepeatedIn(texts: string[], data: unknown): boolean {
  if (texts.length === 0) return false;
  const values = isJsonObject(data) ? Object.values(data) : undefined;
  if (values?.length === 0) return true;
  const whole = texts.join('\n');
  const wrapped = values?.length === 1 ? values : [];
  if (values && [0, 2].some((indent) => whole.includes(JSON.stringify(data, null, indent)))) return true;
  return [data, ...wrapped].some(
    (value) =>
      texts.some((text) => encodes(text, value)) ||
      (Array.isArray(value) &&
        value.length === texts.length &&
        texts.every((text, at) => encodes(text, value[at]))),
  );
}

function encodes(text: string, value: unknown): boolean {
  try {
    return text === value || isDeepStrictEqual(JSON.parse(text), value);
  } catch {
    return false;
  }
}
