import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { type IncomingHttpHeaders, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { dirname, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from '@jest/globals';
import { readBody } from '../../../src/domain/body.js';
import type { ToolSpec } from '../../../src/domain/definition.js';
import { checkOnThisThread } from '../../../src/domain/json-schema.js';
import { MAX_RESULT_CHARS } from '../../../src/domain/step.js';
import { EMPTY_TREE } from '../../../src/domain/workspace.js';
import { callCatalogue } from '../../../src/features/remote/catalogue.js';
import { openApiServer } from '../../../src/features/remote/openapi/server.js';
import { ApiSettings } from '../../../src/features/remote/settings.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { Snapshot } from '../../../src/platform/workspace/snapshot.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';

const defer = useCleanup(afterAll);
const BYTES = Buffer.from([0x89, 0x50, 0, 0xff, 0x0d, 0x0a, 0xfe]);
const hits: { method?: string; url?: string; headers: IncomingHttpHeaders; body: Buffer }[] = [];
let [base, served] = ['', ''];
let workspace: Snapshot;

beforeAll(async () => {
  const server = createServer(async (request, response) => {
    const { method, url, headers } = request;
    hits.push({ method, url, headers, body: await buffer(request) });
    response.end(served);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  base = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

  const blobs = new Blobs(scratchDir(defer));
  workspace = await blobs.write(async (batch) => {
    const entry = { kind: 'file' as const, mode: 0o644, ...(await batch.add(BYTES)) };
    const files = ['out/logo.png', 'say "hé".pdf'].map((path) => ({ names: path.split('/'), entry }));
    return new Snapshot(blobs, EMPTY_TREE).with(batch, files);
  });
});
beforeEach(() => void (hits.length = 0));

function apiOf(document: object, settings: object = { base_url: base }, others: Record<string, string> = {}) {
  const dir = scratchDir(defer);
  const files = { 'api.json': JSON.stringify({ openapi: '3.1.0', ...document }), ...others };
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(dir, path)), { recursive: true });
    writeFileSync(join(dir, path), text);
  }
  return openApiServer(ApiSettings.parse({ spec: join(dir, 'api.json'), ...settings }), () => '');
}

async function callFirst(api: ReturnType<typeof apiOf>, args: Record<string, unknown>, stored?: object) {
  const { tools, faults } = await api.list();
  expect(faults).toEqual([]);
  const { parameters, recipe, readsFiles } = tools[0]!;
  expect(checkOnThisThread(parameters, args)).toMatchObject({ ok: true });
  const spec: any = { effect: 'external', source: { recipe: JSON.parse(JSON.stringify(stored ?? recipe)) } };
  const call: any = { signal: new AbortController().signal, idempotencyKey: 'key-1', receive: readBody };
  await api.call(spec, args, call, readsFiles ? workspace : undefined);
  return hits.at(-1)!;
}

const only = (post: object, path = '/x') => ({ paths: { [path]: { post } } });
const send = (post: object, args: Record<string, unknown>, path?: string) =>
  callFirst(apiOf(only(post, path)), args);
const taking = (type: string, schema?: object, encoding?: object) => ({
  requestBody: { content: { [type]: { schema, encoding } } },
});
const object = (properties: object) => ({ type: 'object', properties });
const toolOf = async (post: object) => (await apiOf(only(post)).list()).tools[0]!;
const bodySchemaOf = async (post: object) => ((await toolOf(post)).parameters.properties as any).body;
const [TEXT, BINARY] = [{ type: 'string' }, { type: 'string', format: 'binary' }];
const [FORM, MULTIPART, JSON_TYPE] = [
  'application/x-www-form-urlencoded',
  'multipart/form-data',
  'application/json',
];

describe('an OpenAPI document', () => {
  const good = { get: { operationId: 'good' } };
  const outline = async (api: ReturnType<typeof apiOf>) => {
    const { tools, faults } = await api.list();
    return [...tools.map(({ name }) => name), ...faults.map(({ name, why }) => `${name}: ${why}`)];
  };

  test.each([
    [
      'an example',
      { components: { examples: { a: { value: { $ref: 'https://example.invalid/people/7' } } } } },
    ],
    ['an extension', { 'x-samples': [{ $ref: 'missing.md' }] }],
    ['a schema that no request uses', { components: { schemas: { a: { $ref: 'missing.yaml' } } } }],
  ])('loads whole with a "$ref" key that leads nowhere in %s', async (_where, rest) => {
    expect(await outline(apiOf({ paths: { '/a': good }, ...rest }))).toEqual(['good']);
  });

  test.each([
    ['missing.yaml', 'missing.yaml cannot be read (ENOENT)'],
    ['torn.json', 'torn.json cannot be read'],
    ['#/components/nothing', '#/components/nothing leads nowhere'],
    ['#anchor', '#anchor leads nowhere'],
    ['#/loop', '#/loop leads nowhere'],
    ['https://example.invalid/a.json', 'only local files are read'],
  ])('loses only the operation that refers to %s, and says why', async ($ref, why) => {
    const paths = { '/a': { post: { operationId: 'bad', ...taking(JSON_TYPE, { $ref }) }, ...good } };
    const api = apiOf({ paths, loop: { $ref: '#/loop' } }, undefined, { 'torn.json': '{"type":' });
    expect(await outline(api)).toEqual(['good', expect.stringContaining(why)]);
  });

  test('names a malformed operation by its operationId', async () => {
    const api = apiOf(only({ operationId: 'bad', parameters: 'none' }));
    expect(await outline(api)).toEqual([expect.stringMatching(/^bad: .*parameters/s)]);
  });

  test('follows each file’s references from that file’s own folder', async () => {
    const api = apiOf(
      { paths: { '/pets': { $ref: 'paths/pets.yaml' } }, id: { type: 'integer' } },
      undefined,
      {
        'paths/pets.yaml': 'post: { $ref: ../my%20parts/add.yaml }',
        'my parts/add.yaml': `\uFEFFoperationId: add\r\nparameters: [{ $ref: "#/x-id" }]\r\nx-id: { name: id, in: query, schema: { $ref: "../api.json#/id" } }`,
      },
    );
    expect((await api.list()).tools).toMatchObject([
      { name: 'add', parameters: { properties: { id: { type: 'integer' } } } },
    ]);
  });

  test('cannot refer to this machine’s files if it was fetched', async () => {
    const file = join(scratchDir(defer), 'own.json');
    writeFileSync(file, '{}');
    served = JSON.stringify({ openapi: '3.0.3', ...only(taking(JSON_TYPE, { $ref: file })) });
    expect(await outline(apiOf({}, { spec: `${base}/api.json` }))).toEqual([
      expect.stringMatching(/a fetched document must be whole/),
    ]);
  });

  test('sends an operation to its own server, where it names one', async () => {
    const document = {
      servers: [{ url: `${base}/api` }],
      ...only({ servers: [{ url: `${base}/uploads` }] }),
    };
    expect((await callFirst(apiOf(document, {}), {})).url).toBe('/uploads/x');
  });

  test('sends every operation to base_url, where that is set', async () => {
    expect((await send({ servers: [{ url: `${base}/uploads` }] }, {})).url).toBe('/x');
  });

  test('cannot lead an operation to another host if it was fetched', async () => {
    served = JSON.stringify({
      openapi: '3.0.3',
      paths: { '/a': { ...good, post: { servers: [{ url: 'https://example.invalid' }] } } },
    });
    expect(await outline(apiOf({}, { spec: `${base}/hosts.json` }))).toEqual([
      'good',
      expect.stringMatching(/^post_a: set `base_url`/),
    ]);
  });

  test('keeps an operation whose schema has keywords that are not valid', async () => {
    const schema = object({ a: { type: 'int', minimum: '1', enum: [], required: true } });
    expect(await bodySchemaOf(taking(JSON_TYPE, schema))).toEqual(object({ a: {} }));
  });

  test('takes null for a nullable choice of schemas', async () => {
    const schema = object({ due: { nullable: true, oneOf: [TEXT, { type: 'integer' }] } });
    expect(String((await send(taking(JSON_TYPE, schema), { body: { due: null } })).body)).toBe(
      '{"due":null}',
    );
  });

  test('takes a tuple whose first item differs from the rest', async () => {
    const schema = { type: 'array', prefixItems: [TEXT], items: { type: 'integer' } };
    expect(String((await send(taking(JSON_TYPE, schema), { body: ['a', 1] })).body)).toBe('["a",1]');
  });

  test('keeps every field of a very large body, at the cost of the deeper descriptions', async () => {
    const many = (count: number, schema: object) =>
      object(Object.fromEntries(Array.from({ length: count }, (_, n) => [`f${n}`, schema])));
    const body = await bodySchemaOf(
      taking(JSON_TYPE, many(30, many(30, { ...TEXT, description: 'word '.repeat(50) }))),
    );
    expect(body).toEqual(many(30, many(30, TEXT)));
  });

  test('offers no body for a form with no fields', async () => {
    expect(await bodySchemaOf(taking(FORM, { ...object({}), additionalProperties: false }))).toBeUndefined();
  });
});

describe('a parameter', () => {
  const [LIST, MAP] = [['a', 'b,c'], { r: 1, g: 2 }];

  test.each<[string, boolean, unknown, string]>([
    ['simple', false, LIST, 'a,b%2Cc'],
    ['simple', false, MAP, 'r,1,g,2'],
    ['simple', true, MAP, 'r=1,g=2'],
    ['label', false, 'a', '.a'],
    ['label', false, LIST, '.a,b%2Cc'],
    ['label', true, LIST, '.a.b%2Cc'],
    ['label', true, MAP, '.r=1.g=2'],
    ['matrix', false, '', ';p'],
    ['matrix', false, LIST, ';p=a,b%2Cc'],
    ['matrix', false, MAP, ';p=r,1,g,2'],
    ['matrix', true, LIST, ';p=a;p=b%2Cc'],
    ['matrix', true, MAP, ';r=1;g=2'],
  ])('in a path, as %s with explode %s, writes %j as %s', async (style, explode, p, text) => {
    const { url } = await send({ parameters: [{ name: 'p', in: 'path', style, explode }] }, { p }, '/x/{p}');
    expect(url).toBe(`/x/${text}`);
  });

  test.each<[object, unknown, string]>([
    [{}, LIST, 'p=a&p=b%2Cc'],
    [{}, MAP, 'r=1&g=2'],
    [{}, false, 'p=false'],
    [{ explode: false }, LIST, 'p=a,b%2Cc'],
    [{ explode: false }, MAP, 'p=r,1,g,2'],
    [{ style: 'spaceDelimited' }, LIST, 'p=a%20b%2Cc'],
    [{ style: 'pipeDelimited' }, MAP, 'p=r%7C1%7Cg%7C2'],
    [{ style: 'deepObject' }, ['tax'], 'p%5B0%5D=tax'],
    [{ style: 'deepObject', explode: false }, { a: [{ b: ['c'] }] }, 'p%5Ba%5D%5B0%5D%5Bb%5D%5B0%5D=c'],
    [{ style: 'deepObject' }, 5, 'p=5'],
    [{ allowReserved: true }, 'a/b:c&d=e#f+', 'p=a/b:c%26d%3De%23f%2B'],
    [{ content: { [JSON_TYPE]: {} } }, { a: [1] }, 'p=%7B%22a%22%3A%5B1%5D%7D'],
    [{ content: { [JSON_TYPE]: {} } }, 'a', 'p=%22a%22'],
  ])('in a query, with %j, writes %j as %s', async (encoding, p, text) => {
    expect((await send({ parameters: [{ name: 'p', in: 'query', ...encoding }] }, { p })).url).toBe(
      `/x?${text}`,
    );
  });

  test.each<[object, unknown, string]>([
    [{}, ['a', 'b'], 'a,b'],
    [{ explode: true }, MAP, 'r=1,g=2'],
    [{ content: { [JSON_TYPE]: {} } }, { path: '/é\n' }, '{"path":"/\\u00e9\\n"}'],
  ])('in a header, with %j, writes %j as %s', async (encoding, p, text) => {
    expect((await send({ parameters: [{ name: 'p', in: 'header', ...encoding }] }, { p })).headers.p).toBe(
      text,
    );
  });

  test('cannot become a segment of dots by its style', async () => {
    const sending = send({ parameters: [{ name: 'p', in: 'path', style: 'label' }] }, { p: '.' }, '/x/{p}/y');
    await expect(sending).rejects.toThrow('".." cannot stand in a URL.');
  });

  test('cannot add a key that the config sets by exploding an object', async () => {
    const document = only({ parameters: [{ name: 'p', in: 'query' }] });
    const api = apiOf(document, { base_url: `${base}?v=2`, query: { key: 'ours' } });
    expect((await callFirst(api, { p: { key: 'mine', v: 1, a: 1 } })).url).toBe('/x?v=2&a=1&key=ours');
  });

  test('joins the query that its path already has', async () => {
    const { url } = await send(
      { parameters: [{ name: 'q', in: 'query' }] },
      { q: 'a' },
      '/x?action=find&q={q}#2',
    );
    expect(url).toBe('/x?action=find&q=a');
  });

  test('is an argument even if only the path names it', async () => {
    expect((await send({}, { id: '7' }, '/x/{id}')).url).toBe('/x/7');
  });

  test('stays apart from others whose names differ only in signs, and says which it is', async () => {
    const parameters = ['Sent<', 'Sent>', 'Sent!'].map((name) => ({ name, in: 'query' }));
    expect((await toolOf({ parameters })).parameters.properties).toEqual({
      Sent_: { description: 'Sent as "Sent<".' },
      query_Sent_: { description: 'Sent as "Sent>".' },
      Sent__2: { description: 'Sent as "Sent!".' },
    });
  });
});

describe('a body', () => {
  const LIST = { type: 'array', items: TEXT };
  const partsOf = async ({ body, headers }: (typeof hits)[number]) => [
    ...(await new Response(body, { headers: { 'content-type': headers['content-type']! } }).formData()),
  ];
  const logo = { workspace_file: 'out/logo.png' };

  test.each<[object, object | undefined, unknown, string]>([
    [LIST, undefined, ['a', 'b'], 'f=a&f=b'],
    [LIST, { style: 'deepObject', explode: true }, ['a', 'b'], 'f[0]=a&f[1]=b'],
    [LIST, { explode: false }, ['a', 'b'], 'f=a,b'],
    [LIST, { style: 'pipeDelimited' }, ['a', 'b'], 'f=a|b'],
    [LIST, { contentType: JSON_TYPE }, ['a', 'b'], 'f=["a","b"]'],
    [{ type: 'object' }, undefined, { a: 1 }, 'f={"a":1}'],
    [{ type: 'object' }, { style: 'deepObject' }, { a: { b: [1] } }, 'f[a][b][0]=1'],
    [{ type: 'array', items: {} }, undefined, [{ a: 1 }, { a: 2 }], 'f={"a":1}&f={"a":2}'],
    [{}, undefined, { a: 1 }, 'f={"a":1}'],
  ])('as a form writes a field of %j with the encoding %j', async (schema, encoding, f, text) => {
    const { body } = await send(taking(FORM, { allOf: [object({ f: schema })] }, { f: encoding }), {
      body: { f },
    });
    expect(decodeURIComponent(String(body))).toBe(text);
  });

  test('as multipart carries a workspace file’s bytes, name and type', async () => {
    const hit = await send(taking(MULTIPART, object({ file: BINARY })), { body: { file: logo } });
    const file = (await partsOf(hit))[0]![1] as File;
    expect([file.name, file.type]).toEqual(['logo.png', 'image/png']);
    expect(Buffer.from(await file.arrayBuffer())).toEqual(BYTES);
    expect(hit.headers['content-length']).toBe(String(hit.body.length));
  });

  test.each<[string, object, object]>([
    ['contentMediaType', { type: 'string', contentMediaType: 'application/octet-stream' }, {}],
    ['its encoding alone', {}, { f: { contentType: 'image/png, image/jpeg' } }],
    ['a choice with null', { anyOf: [BINARY, { type: 'null' }] }, {}],
    ['a choice with text', { oneOf: [TEXT, BINARY] }, {}],
    ['Swagger’s type', { type: 'file' }, {}],
  ])('as multipart takes a file for a field that is binary by %s', async (_how, f, encoding) => {
    const hit = await send(taking(MULTIPART, object({ f }), encoding), { body: { f: logo } });
    expect(await partsOf(hit)).toEqual([
      ['f', expect.objectContaining({ name: 'logo.png', size: BYTES.length })],
    ]);
  });

  test('as multipart has a part for each file of a list, whatever its name holds', async () => {
    const files = [logo, { workspace_file: '/workspace/say "hé".pdf' }];
    const hit = await send(taking(MULTIPART, object({ files: { type: 'array', items: BINARY } })), {
      body: { files },
    });
    expect((await partsOf(hit)).map(([, file]) => (file as File).name)).toEqual(['logo.png', 'say "hé".pdf']);
  });

  test('as multipart sends an object as a JSON part that is not a file', async () => {
    const { body } = await send(taking(MULTIPART, object({ meta: { type: 'object' } })), {
      body: { meta: { a: 1 } },
    });
    expect(String(body)).toContain('name="meta"\r\nContent-Type: application/json\r\n\r\n{"a":1}\r\n');
  });

  test('as multipart writes a deepObject with brackets', async () => {
    const operation = taking(MULTIPART, object({ link: { type: 'object' } }), {
      link: { style: 'deepObject' },
    });
    expect(await partsOf(await send(operation, { body: { link: { create: true } } }))).toEqual([
      ['link[create]', 'true'],
    ]);
  });

  test('refuses text where a file must be', async () => {
    const { parameters } = await toolOf(taking(MULTIPART, object({ file: BINARY })));
    expect(checkOnThisThread(parameters, { body: { file: 'some text' } })).toMatchObject({ ok: false });
  });

  test.each([
    ['application/octet-stream', BINARY, 'application/octet-stream'],
    ['image/*', undefined, 'image/png'],
    ['*/*', BINARY, 'image/png'],
    ['application/vnd.openxmlformats-officedocument.wordprocessingml.document', undefined, undefined],
  ])('of the type %s is a workspace file’s bytes', async (type, schema, sentAs) => {
    expect(await send(taking(type, schema), { body: logo })).toMatchObject({
      body: BYTES,
      headers: { 'content-type': sentAs ?? type, 'content-length': String(BYTES.length) },
    });
  });

  test.each([
    ['gone.png', /no file "gone.png"/],
    ['../api.json', /leads out of the workspace/],
  ])('that names %s is not sent', async (path, why) => {
    await expect(send(taking('image/png'), { body: { workspace_file: path } })).rejects.toThrow(why);
    expect(hits).toEqual([]);
  });

  test.each([
    [{ name: 'Ann' }, JSON_TYPE],
    [{ name: 'Ann', photo: logo }, MULTIPART],
  ])('that may be JSON or multipart is sent, for %j, as %s', async (body, type) => {
    const media = { schema: object({ name: TEXT, photo: BINARY }) };
    const { headers } = await send(
      { requestBody: { content: { [JSON_TYPE]: media, [MULTIPART]: media } } },
      { body },
    );
    expect(headers['content-type']).toContain(type);
  });

  test.each([
    ['application/xml', object({ name: TEXT }), '<pet><name>Rex</name></pet>'],
    ['application/x-ndjson', TEXT, '{"a":1}\n{"a":2}\n'],
    ['application/sparql-query', TEXT, 'ASK {}'],
  ])('of the type %s is text that the model writes', async (type, schema, body) => {
    const hit = await send(taking(type, schema), { body });
    expect([hit.headers['content-type'], String(hit.body)]).toEqual([type, body]);
  });

  test('is still sent for a run whose recipe has only a media type', async () => {
    const stored = { method: 'POST', path: '/x', parameters: [], mediaType: FORM };
    const { body } = await callFirst(apiOf(only(taking(FORM))), { body: { a: [1, 2], b: { c: 3 } } }, stored);
    expect(decodeURIComponent(String(body))).toBe('a=1&a=2&b[c]=3');
  });
});

describe('a search among large tools', () => {
  function tool(name: string, fields: number): ToolSpec {
    const field = { ...TEXT, description: 'word '.repeat(50) };
    const parameters = object(Object.fromEntries(Array.from({ length: fields }, (_, n) => [`f${n}`, field])));
    return {
      name,
      description: 'Create a payment. '.repeat(200),
      parameters,
      isUnlisted: true,
    } as unknown as ToolSpec;
  }
  async function search(tools: ToolSpec[], query: string) {
    const result = await callCatalogue(tools, 'search_tools', { query, limit: 20 });
    expect(result.length).toBeLessThanOrEqual(MAX_RESULT_CHARS);
    return result.split('\n').map((line) => JSON.parse(line));
  }
  const tools = Array.from({ length: 20 }, (_, n) => tool(`shop__pay${n}`, 70));

  test('gives whole schemas while they fit, and names the other matches', async () => {
    const found = await search(tools, 'payment');
    expect(found.slice(0, 2).map(({ parameters }) => parameters)).toEqual([
      tools[0]!.parameters,
      tools[0]!.parameters,
    ]);
    expect(found.slice(2).map(({ note }) => note)).toEqual(
      Array(18).fill(expect.stringMatching(/Search for its name/)),
    );
  });

  test('gives a tool alone for its exact name', async () => {
    expect(await search(tools, 'shop__pay1')).toMatchObject([
      { name: 'shop__pay1', parameters: tools[1]!.parameters },
    ]);
  });

  test('gives every field of a schema that no result could hold, and says what it lacks', async () => {
    const [found] = await search([tool('shop__pay', 300)], 'payment');
    expect(Object.keys(found.parameters.properties)).toHaveLength(300);
    expect(found.note).toMatch(/details are left out/);
  });
});
