import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';
import { Client, Metadata, type ServiceError, credentials, status } from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import { decodeFile } from '../../../domain/decode.js';
import type { Effect } from '../../../domain/definition.js';
import type { JsonObject } from '../../../domain/json.js';
import { type Lookup, fillHeaders, fillUrl } from '../../../domain/template.js';
import { messageOf } from '../../../domain/text.js';
import { OutcomeUnknown, ToolUnavailable } from '../../../domain/tool.js';
import { openTunnel, serveOnce } from '../../../platform/net/dispatcher.js';
import { ProxySettings, portOf } from '../../../platform/net/proxy-settings.js';
import { type Listing, type ToolServer, descriptionCache } from '../server.js';
import type { ApiSettings } from '../settings.js';

const CONNECT_MS = 5000;
const UNREACHABLE = 'The gRPC server could not be reached, and nothing was sent.';
const MAX_STREAMED_CHARS = 16 * 1024 * 1024;
/** This folder has Google's own .proto files, which many others import. */
const PROTOBUF_DIR = dirname(createRequire(import.meta.url).resolve('protobufjs/package.json'));
/** After these the server may or may not have done the work. */
const IN_DOUBT = [
  status.CANCELLED,
  status.UNKNOWN,
  status.DEADLINE_EXCEEDED,
  status.RESOURCE_EXHAUSTED,
  status.INTERNAL,
  status.UNAVAILABLE,
  status.DATA_LOSS,
];

/** The methods of an API, keyed by tool name. */
const methodsOf = descriptionCache(async ({ spec, include }) => {
  const root = new protobuf.Root();
  root.resolvePath = (origin, target) =>
    [dirname(origin), dirname(spec), ...include, PROTOBUF_DIR]
      .map((dir) => resolve(dir, target))
      .find((path) => existsSync(path)) ?? target;
  root.fetch = (path, done) =>
    queueMicrotask(() => {
      try {
        done(null as never, decodeFile(readFileSync(path), path));
      } catch (error) {
        done(error as Error);
      }
    });
  (await root.load(spec, { keepCase: true, alternateCommentMode: true })).resolveAll();
  return new Map<string, protobuf.Method>(
    servicesIn(root).flatMap((service) =>
      service.methodsArray.map((method) => [`${service.name}_${method.name}`, method] as const),
    ),
  );
});

function servicesIn(namespace: protobuf.NamespaceBase): protobuf.Service[] {
  return namespace.nestedArray.flatMap((each) =>
    each instanceof protobuf.Service ? [each] : each instanceof protobuf.Namespace ? servicesIn(each) : [],
  );
}

function effectOf({ options = {} }: protobuf.Method): Effect {
  const has = (verb: string) => `(google.api.http).${verb}` in options;
  if (options.idempotency_level === 'NO_SIDE_EFFECTS' || has('get')) return 'read';
  return options.idempotency_level === 'IDEMPOTENT' || has('put') || has('delete')
    ? 'idempotent'
    : 'external';
}

export function grpcServer(settings: ApiSettings, lookup: Lookup): ToolServer {
  return {
    async list() {
      const listing: Listing = { tools: [], faults: [] };
      for (const [name, method] of await methodsOf(settings)) {
        const { requestStream, resolvedRequestType: request, comment } = method;
        if (requestStream || !request) listing.faults.push({ name, why: 'it takes a stream of requests' });
        else {
          const parameters = schemaOfMessage(request);
          listing.tools.push({ name, description: comment ?? '', parameters, effect: effectOf(method) });
        }
      }
      return listing;
    },

    async call({ source }, args, call) {
      const method = (await methodsOf(settings)).get(source.tool);
      const { resolvedRequestType: requestType, resolvedResponseType: responseType, parent } = method ?? {};
      if (!method || !requestType || !responseType)
        throw new Error(`The .proto file no longer has ${source.tool}.`);
      const request = Buffer.from(requestType.encode(protojson.fromJson(requestType, args)).finish());
      const metadata = new Metadata();
      const headers = { ...fillHeaders(settings.headers, lookup), 'idempotency-key': call.idempotencyKey };
      for (const [name, value] of Object.entries(headers)) metadata.set(name, value);

      const client = await connect(fillUrl(settings.base_url ?? '', lookup));
      const same = (bytes: Buffer) => bytes;
      const path = `/${parent?.fullName.slice(1)}/${method.name}`;
      // On the wire, a single reply is a stream of one.
      const replies = client.makeServerStreamRequest(path, same, same, request, metadata);
      const cancel = () => replies.cancel();
      call.signal.addEventListener('abort', cancel);
      if (call.signal.aborted) cancel();
      try {
        let text = '';
        for await (const reply of replies as AsyncIterable<Buffer>) {
          text += `${protojson.toJsonString(responseType, responseType.decode(reply))}\n`;
          if (text.length > MAX_STREAMED_CHARS)
            return `${text}[The stream went on past the limit of 16 MiB.]`;
        }
        return text.trimEnd();
      } catch (error) {
        const { code = status.UNKNOWN, message } = error as Partial<ServiceError>;
        // gRPC's own mapping gives this code for HTTP's 429, 502, 503 and 504.
        if (code === status.UNAVAILABLE)
          throw Object.assign(new ToolUnavailable(message), { mayHaveArrived: true });
        throw IN_DOUBT.includes(code) ? new OutcomeUnknown(message) : new Error(message);
      } finally {
        call.signal.removeEventListener('abort', cancel);
        replies.on('error', () => undefined).cancel();
        client.close();
      }
    },
  };
}

/** Connects before anything is sent, so that a server that is down leaves no call in doubt. */
async function connect(url: URL): Promise<Client> {
  const authority = `${url.hostname}:${portOf(url)}`;
  const relay = await relayTo(url).catch((error: unknown) => {
    throw new ToolUnavailable(`${UNREACHABLE} ${messageOf(error)}`);
  });
  const client = new Client(
    relay?.address ?? authority,
    url.protocol === 'https:' ? credentials.createSsl() : credentials.createInsecure(),
    {
      'grpc.enable_retries': 0,
      'grpc.use_local_subchannel_pool': 1,
      'grpc.max_receive_message_length': MAX_STREAMED_CHARS,
      // grpc-js reads the proxy variables by its own rules, which would send loopback to the proxy.
      'grpc.enable_http_proxy': 0,
      ...(relay && { 'grpc.default_authority': authority, 'grpc.ssl_target_name_override': url.hostname }),
    },
  );
  return new Promise((resolve, reject) =>
    client.waitForReady(Date.now() + CONNECT_MS, (error) => {
      if (!error) return resolve(client);
      client.close();
      relay?.close();
      reject(new ToolUnavailable(UNREACHABLE));
    }),
  );
}

/** Opens a local port that leads through the proxy. Returns nothing if no proxy applies. */
async function relayTo(url: URL) {
  const proxy = new ProxySettings().proxyFor(url);
  return proxy && serveOnce(await openTunnel(proxy, url));
}

const MAX_DEPTH = 5;
const MAX_FIELDS = 400;

/** Google's well-known types, as the JSON mapping of protocol buffers writes them. */
const WELL_KNOWN: Record<string, JsonObject> = {
  Timestamp: { type: 'string', format: 'date-time' },
  Duration: { type: 'string', description: 'Seconds, such as "1.5s"' },
  FieldMask: { type: 'string', description: 'Paths with commas between' },
  Struct: { type: 'object' },
  ListValue: { type: 'array', items: {} },
  Value: {},
  Any: { type: 'object' },
};

function schemaOfMessage(
  type: protobuf.Type,
  within: protobuf.Type[] = [],
  left = { fields: MAX_FIELDS },
): JsonObject {
  if (type.fullName.startsWith('.google.protobuf.') && within.length > 0) {
    const wrapped = type.name.endsWith('Value') && type.fields.value;
    return WELL_KNOWN[type.name] ?? (wrapped ? schemaOfScalar(wrapped.type) : { type: 'object' });
  }
  if (within.includes(type) || within.length > MAX_DEPTH || left.fields <= 0) return { type: 'object' };
  left.fields -= type.fieldsArray.length;
  const properties = type.fieldsArray.map((field) => {
    const { resolvedType: inner } = field;
    const one =
      inner instanceof protobuf.Type
        ? schemaOfMessage(inner, [...within, type], left)
        : inner
          ? { type: 'string', enum: Object.keys(inner.values) }
          : schemaOfScalar(field.type);
    const schema = field.map
      ? { type: 'object', additionalProperties: one }
      : field.repeated
        ? { type: 'array', items: one }
        : one;
    return [field.name, { ...schema, ...(field.comment && { description: field.comment }) }] as const;
  });
  return { type: 'object', properties: Object.fromEntries(properties), additionalProperties: false };
}

function schemaOfScalar(type: string): JsonObject {
  if (type === 'string' || type === 'bytes')
    return { type: 'string', ...(type === 'bytes' && { description: 'In base64' }) };
  if (type === 'bool') return { type: 'boolean' };
  if (type === 'double' || type === 'float') return { type: 'number' };
  // Past 2^53 only text is exact.
  return { type: type.endsWith('64') ? ['integer', 'string'] : 'integer' };
}
