import { existsSync, readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, resolve } from 'node:path';
import { Client, Metadata, type ServiceError, credentials, status } from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import protojson from 'protobufjs/ext/protojson.js';
import { decodeFile } from '../../domain/decode.js';
import type { Effect } from '../../domain/definition.js';
import type { Lookup } from '../../domain/template.js';
import { messageOf } from '../../domain/text.js';
import { portOf } from '../../net/host-list.js';
import { ProxySettings } from '../../net/proxy-settings.js';
import { openTunnel, serveOnce } from '../../net/tunnel.js';
import { NotCarriedOut, fillHeaders, fillUrl } from '../../tools/http-tool.js';
import { OutcomeUnknown } from '../../tools/tool.js';
import { descriptionCache } from '../listings.js';
import type { Listing, ToolServer } from '../server.js';
import type { ApiSettings } from '../settings.js';
import { schemaOfMessage } from './schemas.js';

const CONNECT_MS = 5000;
const UNREACHABLE = 'The gRPC server could not be reached, and nothing was sent.';
const MAX_STREAMED_CHARS = 16 * 1024 * 1024;
/** It has Google's own files, which many others import. */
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

/** By the name of their tool. */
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
        else
          listing.tools.push({
            name,
            description: comment ?? '',
            parameters: schemaOfMessage(request),
            effect: effectOf(method),
          });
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
      for (const [name, value] of Object.entries({
        ...fillHeaders(settings.headers, lookup),
        'idempotency-key': call.idempotencyKey,
      }))
        metadata.set(name, value);

      const client = await connect(fillUrl(settings.base_url ?? '', lookup));
      const same = (bytes: Buffer) => bytes;
      // On the wire, one reply is only a short stream of them.
      const replies = client.makeServerStreamRequest(
        `/${parent?.fullName.slice(1)}/${method.name}`,
        same,
        same,
        request,
        metadata,
      );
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
        throw IN_DOUBT.includes(code) ? new OutcomeUnknown(message) : new Error(message);
      } finally {
        call.signal.removeEventListener('abort', cancel);
        replies.on('error', () => undefined).cancel();
        client.close();
      }
    },
  };
}

/** Before anything is sent, so that a server that is down leaves no call in doubt. */
async function connect(url: URL): Promise<Client> {
  const authority = `${url.hostname}:${portOf(url)}`;
  const relay = await relayTo(url).catch((error: unknown) => {
    throw new NotCarriedOut(`${UNREACHABLE} ${messageOf(error)}`);
  });
  const client = new Client(
    relay?.address ?? authority,
    url.protocol === 'https:' ? credentials.createSsl() : credentials.createInsecure(),
    {
      'grpc.enable_retries': 0,
      'grpc.use_local_subchannel_pool': 1,
      'grpc.max_receive_message_length': MAX_STREAMED_CHARS,
      // It reads the variables by rules of its own, which would send loopback to the proxy.
      'grpc.enable_http_proxy': 0,
      ...(relay && { 'grpc.default_authority': authority, 'grpc.ssl_target_name_override': url.hostname }),
    },
  );
  return new Promise((resolve, reject) =>
    client.waitForReady(Date.now() + CONNECT_MS, (error) => {
      if (!error) return resolve(client);
      client.close();
      relay?.close();
      reject(new NotCarriedOut(UNREACHABLE));
    }),
  );
}

/** Nothing if the way is direct. */
async function relayTo(url: URL) {
  const proxy = new ProxySettings().proxyFor(url);
  return proxy && serveOnce(await openTunnel(proxy, url));
}
