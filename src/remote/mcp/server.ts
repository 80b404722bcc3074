import { type Client, ProtocolError, SdkHttpError, type Tool } from '@modelcontextprotocol/client';
import { z } from 'zod';
import type { Effect, RemoteSource, ToolSpec } from '../../domain/definition.js';
import { JsonObject } from '../../domain/json.js';
import { check, describeFields } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { type Lookup, fillText } from '../../domain/template.js';
import { messageOf } from '../../domain/text.js';
import { wasNeverSent } from '../../net/dispatcher.js';
import { NotCarriedOut, fillHeaders, fillUrl } from '../../tools/http-tool.js';
import { textOfInlineFile } from '../../tools/inline-file.js';
import { type CallContext, OutcomeUnknown } from '../../tools/tool.js';
import type { Listing, ToolServer } from '../server.js';
import type { McpServerSettings } from '../settings.js';
import { ConnectFailed, type Connections, type Target } from './connections.js';
import { textOfResult } from './result.js';

const MAX_PAGES = 200;
/** JSON-RPC's code. */
const INTERNAL_ERROR = -32603;

// Looser than the SDK's own, which would refuse a whole list for one odd tool.
const ToolPage = z.object({ tools: z.array(z.unknown()), nextCursor: z.string().nullish() });
const ListedTool = z.object({
  name: z.string().min(1),
  description: z.string().nullish(),
  inputSchema: JsonObject.nullish(),
  annotations: z
    .object({ readOnlyHint: z.boolean().optional(), idempotentHint: z.boolean().optional() })
    .nullish(),
});

export class McpServer implements ToolServer {
  readonly #target: Target;
  readonly #settings: McpServerSettings;

  constructor(
    private readonly connections: Connections,
    {
      name,
      tenant,
      settings,
      lookup,
    }: { name: string; tenant: string; settings: McpServerSettings; lookup: Lookup },
  ) {
    const { command, args, env, cwd, url = '', headers, type } = settings;
    const fill = (text: string) => fillText(text, lookup);
    const common = { name, tenant, timeoutMs: durationMs(settings.connect_timeout) };
    this.#settings = settings;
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
    });
  }

  /** By URI. */
  resources(): Promise<string[]> {
    return this.#read(async (client, options) =>
      (await client.listResources(undefined, { ...options, cacheMode: 'bypass' })).resources.map(
        ({ uri }) => uri,
      ),
    );
  }

  /** Empty for one that is not text. */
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
    // With no output schema, since a result that breaks one would make a call that was carried out look undone.
    const toolDefinition = { name: source.tool, inputSchema: parameters } as Tool;
    const request = {
      name: source.tool,
      arguments: args,
      _meta: { 'perdure/idempotencyKey': call.idempotencyKey },
    };
    // Our own limit comes first, where the SDK's would end the call after a minute.
    const options = { toolDefinition, signal: call.signal, timeout: timeout_ms + 5000 };
    const send = () =>
      this.connections.use(this.#target, (client, drop) =>
        client.callTool(request, options).catch((error: unknown) => {
          if (!(error instanceof ProtocolError) && !call.signal.aborted) drop();
          throw error;
        }),
      );
    const result = await send()
      .catch((error: unknown) => (hasLostSession(error) ? send() : Promise.reject(error as Error)))
      .catch((error: unknown) => Promise.reject(classify(error)));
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
    const hints = this.#settings.trust_hints ? annotations : undefined;
    const effect: Effect = hints?.readOnlyHint ? 'read' : hints?.idempotentHint ? 'idempotent' : 'external';
    listing.tools.push({ name, description: description ?? '', parameters: inputSchema ?? {}, effect });
  }

  /** Once more on a new connection, since the one that is kept may have died unnoticed. */
  #read<T>(work: (client: Client, options: { timeout: number }) => Promise<T>): Promise<T> {
    const once = () =>
      this.connections.use(this.#target, (client, drop) =>
        work(client, { timeout: this.#target.timeoutMs }).catch((error: unknown) => {
          if (!(error instanceof ProtocolError)) drop();
          throw error;
        }),
      );
    return once().catch((error: unknown) =>
      error instanceof ConnectFailed ? Promise.reject(error) : once(),
    );
  }
}

/** A server that has been restarted refuses its old sessions before it does anything. Some say 400 for that. */
function hasLostSession(error: unknown): boolean {
  return error instanceof SdkHttpError && (error.status === 404 || error.status === 400);
}

function classify(error: unknown): Error {
  const message = messageOf(error);
  const status = error instanceof SdkHttpError ? error.status : 0;
  if (error instanceof ConnectFailed || wasNeverSent(error) || status === 429)
    return new NotCarriedOut(`The MCP server could not be reached, and nothing was done: ${message}`);
  // Like a 5xx, an internal error may have come after the work.
  const isRefusal = error instanceof ProtocolError && error.code !== INTERNAL_ERROR;
  return isRefusal || (status >= 400 && status < 500)
    ? new Error(message)
    : new OutcomeUnknown(`The MCP server did not answer: ${message}`);
}
