import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Server, ServerCredentials, status } from '@grpc/grpc-js';
import { expect, jest, test } from '@jest/globals';
import protobuf from 'protobufjs';
import { readBody } from '../../../src/domain/body.js';
import { compileSchema } from '../../../src/domain/json-schema.js';
import { grpcServer } from '../../../src/features/remote/grpc/server.js';
import { Connections } from '../../../src/features/remote/mcp/connections.js';
import { McpServer } from '../../../src/features/remote/mcp/server.js';
import { openApiServer } from '../../../src/features/remote/openapi/server.js';
import type { ToolServer } from '../../../src/features/remote/server.js';
import { ApiSettings, McpServerSettings } from '../../../src/features/remote/settings.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { silent } from '../../support/in-process.js';

const defer = useCleanup();
const lookup = () => 'a secret';

function saved(files: Record<string, string>): string {
  const dir = scratchDir(defer);
  for (const [name, content] of Object.entries(files)) writeFileSync(join(dir, name), content);
  return join(dir, Object.keys(files)[0]!);
}

async function call(server: ToolServer, name: string, args: object, timeout_ms = 60_000): Promise<string> {
  const { recipe, parameters } = (await server.list()).tools.find((tool) => tool.name === name)!;
  const context: any = { signal: new AbortController().signal, idempotencyKey: 'key-1', receive: readBody };
  return server.call(
    { parameters, timeout_ms, source: { type: 'remote', server: 's', tool: name, recipe } } as any,
    { ...args },
    context,
  );
}

const PETS = `\uFEFFopenapi: 3.0.3
servers: [{ url: "https://{region}.example.invalid/v2", variables: { region: { default: eu } } }]
paths:
  /pets/{id}:
    parameters: [{ name: id, in: path, schema: { type: string } }]
    get:
      operationId: getPet
      parameters:
        - { name: id, in: query, schema: { type: integer, minimum: 1, exclusiveMinimum: true } }
        - { name: "tags[]", in: query, schema: { type: array, items: { type: string } } }
        - { name: sizes, in: query, explode: false, schema: { type: array, items: { type: integer } } }
        - { name: filter, in: query, style: deepObject, schema: { type: object } }
        - { name: X-Note, in: header, schema: { type: string } }
        - { name: x-key, in: header, required: true }
        - { name: api_key, in: query }
    put: { requestBody: { required: true, content: { application/json: { schema: { $ref: "pet.yaml" } } } } }
    patch: { operationId: photo, requestBody: { required: true, content: { image/png: {} } } }
    delete: { operationId: broken, parameters: [{ $ref: "#/paths/~1form" }] }
  /form:
    post: { operationId: form, requestBody: { content: { application/x-www-form-urlencoded: { schema: { type: object } } } } }
`.replaceAll('\n', '\r\n');
const PET = `type: object
required: [id, name]
properties: { id: { type: integer, readOnly: true }, name: { type: string, nullable: true }, parent: { $ref: "#" } }`;

async function petShop() {
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    response.end(JSON.stringify({ method, url, headers, body: await text(request) }));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close());
  const base_url = `http://127.0.0.1:${(server.address() as any).port}/v2/`;
  const spec = saved({ 'pets.yaml': PETS, 'pet.yaml': PET });
  return openApiServer(
    ApiSettings.parse({
      spec,
      base_url,
      headers: { 'X-Key': '${secret:k}' },
      query: { api_key: '${secret:k}' },
    }),
    lookup,
  );
}

test('an OpenAPI document over two files gives tools with effects by method, and says which operations it cannot', async () => {
  const { tools, faults } = await (await petShop()).list();
  expect(tools.map(({ name, effect }) => `${name} ${effect}`)).toEqual([
    'getPet read',
    'put_pets_id idempotent',
    'photo external',
    'form external',
  ]);
  expect(faults.map(({ name }) => name)).toEqual(['broken']);
  expect(Object.keys(tools[0]!.parameters.properties as object)).toEqual([
    'id',
    'query_id',
    'tags_',
    'sizes',
    'filter',
    'X-Note',
  ]);
  const fits = compileSchema(tools[1]!.parameters);
  expect([
    fits({ id: 'a', body: { name: null, parent: { name: 'x' } } }),
    fits({ id: 'a', body: {} }),
    compileSchema(tools[0]!.parameters)({ id: 'a' }),
  ]).toEqual([true, false, true]);
});

test('arguments stay text in a path, a query and a header, and cannot replace what the config sets', async () => {
  const shop = await petShop();
  const args = {
    id: '../a/b?c#d',
    query_id: 2,
    tags_: ['x&y', 'z'],
    sizes: [1, 2],
    filter: { age: 3 },
    'X-Note': 'a\r\nx-key: mine',
  };
  expect(JSON.parse(await call(shop, 'getPet', args))).toMatchObject({
    url: '/v2/pets/..%2Fa%2Fb%3Fc%23d?id=2&tags%5B%5D=x%26y&tags%5B%5D=z&sizes=1,2&filter%5Bage%5D=3&api_key=a%20secret',
    headers: { 'x-key': 'a secret', 'x-note': 'a%0D%0Ax-key: mine' },
  });
  for (const id of ['..', '']) await expect(call(shop, 'getPet', { id })).rejects.toThrow(/cannot/);
  expect(JSON.parse(await call(shop, 'put_pets_id', { id: '1', body: { name: 'é' } }))).toMatchObject({
    method: 'PUT',
    body: '{"name":"é"}',
    headers: { 'idempotency-key': 'key-1' },
  });
  expect(JSON.parse(await call(shop, 'form', { body: { a: 'b c', card: { n: 1 } } })).body).toBe(
    'a=b+c&card%5Bn%5D=1',
  );
});

test('schemas that all refer to each other stay small, and other documents are refused by name', async () => {
  const names = Array.from({ length: 60 }, (_, n) => `s${n}`);
  const schemas = Object.fromEntries(
    names.map((name) => [
      name,
      {
        type: 'object',
        properties: Object.fromEntries(
          names.map((other) => [other, { $ref: `#/components/schemas/${other}` }]),
        ),
      },
    ]),
  );
  const post = {
    requestBody: { content: { 'application/json': { schema: { $ref: '#/components/schemas/s0' } } } },
  };
  const listOf = (document: object) =>
    openApiServer(
      ApiSettings.parse({ spec: saved({ 'api.json': JSON.stringify(document) }) }),
      lookup,
    ).list();
  const { tools } = await listOf({
    openapi: '3.1.0',
    servers: [{ url: 'https://example.invalid' }],
    paths: { '/a': { post } },
    components: { schemas },
  });
  expect(JSON.stringify(tools[0]!.parameters)).toMatch(/^(?=.*s59).{0,20000}$/);
  await expect(listOf({ swagger: '2.0' })).rejects.toThrow(/Swagger 2/);
  await expect(listOf({ openapi: '3.0.0' })).rejects.toThrow(/base_url/);
});

const PROTO = `syntax = "proto3";
package shop.v1;
import "google/api/annotations.proto";
import "google/protobuf/timestamp.proto";
message Order { int64 order_id = 1; google.protobuf.Timestamp due = 2; repeated Order parts = 3; map<string, Size> sizes = 4; }
enum Size { SMALL = 0; LARGE = 1; }
service Orders {
  // Finds an order.
  rpc Get(Order) returns (Order) { option (google.api.http) = { get: "/orders" }; }
  rpc Watch(Order) returns (stream Order) { option idempotency_level = NO_SIDE_EFFECTS; }
  rpc Place(Order) returns (Order);
  rpc Upload(stream Order) returns (Order);
}`;

test('a .proto file gives tools that call a real gRPC server, and its errors say whether the work may have been done', async () => {
  const server = new Server();
  const same = (bytes: Buffer) => bytes;
  const serve = (name: string, type: string, handler: any) =>
    server.register(`/shop.v1.Orders/${name}`, handler, same, same, type);
  serve('Get', 'unary', ({ request, metadata }: any, done: any) =>
    done(metadata.get('authorization')[0] === 'a secret' ? null : { code: status.UNAUTHENTICATED }, request),
  );
  serve(
    'Watch',
    'serverStream',
    (stream: any) => [1, 2].forEach(() => stream.write(stream.request)) ?? stream.end(),
  );
  serve('Place', 'unary', ({ request }: any, done: any) =>
    done({
      code: protobuf.Reader.create(request).len > 0 ? status.INTERNAL : status.INVALID_ARGUMENT,
      details: 'no',
    }),
  );
  const port = await new Promise((resolve) =>
    server.bindAsync('127.0.0.1:0', ServerCredentials.createInsecure(), (_, port) => resolve(port)),
  );
  defer(() => server.forceShutdown());
  const orders = grpcServer(
    ApiSettings.parse({
      spec: saved({ 'orders.PROTO': `\uFEFF${PROTO}` }),
      base_url: `http://127.0.0.1:${port}`,
      headers: { Authorization: '${secret:k}' },
    }),
    lookup,
  );

  const { tools, faults } = await orders.list();
  expect([
    tools.map(({ name, effect }) => `${name} ${effect}`),
    faults[0]!.name,
    tools[0]!.description,
  ]).toEqual([
    ['Orders_Get read', 'Orders_Watch read', 'Orders_Place external'],
    'Orders_Upload',
    'Finds an order.',
  ]);
  const order = { order_id: '9007199254740993', due: '2030-01-31T09:00:00Z', sizes: { hat: 'LARGE' } };
  expect(compileSchema(tools[0]!.parameters)(order)).toBe(true);
  expect(Object.values(JSON.parse(await call(orders, 'Orders_Get', order)))).toEqual(Object.values(order));
  expect((await call(orders, 'Orders_Watch', { order_id: 1 })).split('\n')).toHaveLength(2);
  await expect(call(orders, 'Orders_Place', {})).rejects.toMatchObject({
    name: 'Error',
    message: expect.stringMatching(/INVALID_ARGUMENT/),
  });
  await expect(call(orders, 'Orders_Place', order)).rejects.toMatchObject({ name: 'OutcomeUnknown' });
});

test('an MCP call outlasts the SDK’s own minute', async () => {
  const connections = new Connections(silent);
  defer(() => connections.close());
  const settings = McpServerSettings.parse({
    command: process.execPath,
    args: [resolve('node_modules/@modelcontextprotocol/server-everything/dist/index.js')],
  });
  const server = new McpServer(connections, { name: 'all', tenant: 'default', settings, lookup });
  const name = 'trigger-long-running-operation';
  const { parameters } = (await server.list()).tools.find((tool) => tool.name === name)!;

  // Only our own process's timers jump, while the real server is at work.
  jest.useFakeTimers({ doNotFake: ['nextTick', 'setImmediate', 'queueMicrotask'] });
  const spec: any = {
    parameters,
    timeout_ms: 120_000,
    source: { type: 'remote', server: 'all', tool: name },
  };
  const calling = server.call(spec, { duration: 1, steps: 1 }, {
    signal: new AbortController().signal,
  } as any);
  await sleep(100);
  jest.advanceTimersByTime(65_000);
  jest.useRealTimers();
  await expect(calling).resolves.toMatch(/completed/);
});
