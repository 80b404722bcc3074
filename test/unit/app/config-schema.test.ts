import { existsSync, readFileSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Ajv } from 'ajv';
import formats from 'ajv-formats';
import { parse } from 'yaml';
import { configSchema } from '../../../src/app/config/json-schema.js';
import { ConfigFile } from '../../../src/app/config/schema.js';
import { blocksIn } from '../../support/docs.js';

const schema = JSON.parse(JSON.stringify(configSchema()));
const ajv = new Ajv({ allErrors: true, allowUnionTypes: true });
formats.default(ajv);
const validate = ajv.compile(schema);

function faultsOf(file: unknown): string[] {
  validate(file);
  return (validate.errors ?? []).map(({ instancePath, message, params }) =>
    `${instancePath} ${message} ${params.additionalProperty ?? ''}`.trim(),
  );
}

/** Every key in the schema, by its path. */
function keysIn(node: any, path = ''): [string, any][] {
  const forms = [node.anyOf, node.oneOf, node.items, node.additionalProperties].flat().filter(Boolean);
  return [
    ...Object.entries(node.properties ?? {}).flatMap(([key, value]): [string, any][] => [
      [`${path}.${key}`, value],
      ...keysIn(value, `${path}.${key}`),
    ]),
    ...forms.flatMap((form) => keysIn(form, path)),
  ];
}

test('every key of the config has a description', () => {
  const keys = keysIn(schema);
  expect(keys.length).toBeGreaterThan(250);
  expect(keys.filter(([, { description }]) => !description).map(([path]) => path)).toEqual([]);
});

const exampleFiles = ['', ...readdirSync('examples')]
  .map((folder) => join('examples', folder, 'perdure.yaml'))
  .filter((file) => existsSync(file));

test.each(exampleFiles)('%s names the schema, and fits it', (file) => {
  const text = readFileSync(file, 'utf8');
  const [, named = ''] = /^# yaml-language-server: \$schema=(\S+)/.exec(text) ?? [];
  expect(join(dirname(file), named)).toBe('perdure.schema.json');
  expect(faultsOf(parse(text))).toEqual([]);
});

// The pages also show other YAML, such as files of tasks and single steps of a pipeline.
const docExamples = readdirSync('docs', { recursive: true, encoding: 'utf8' })
  .filter((file) => file.endsWith('.md'))
  .flatMap((file) => blocksIn(file.slice(0, -3), 'yaml').map((block) => ({ file, config: parse(block) })))
  .filter(({ config }) => !config.tasks && Object.keys(config).some((key) => key in schema.properties));

test('the schema accepts every config in the docs', () => {
  expect(docExamples.length).toBeGreaterThan(50);
  expect(
    docExamples.flatMap(({ file, config }) => faultsOf(config).map((fault) => `${file}: ${fault}`)),
  ).toEqual([]);
});

test('the service accepts every example in the reference', () => {
  for (const block of blocksIn('reference/config', 'yaml'))
    expect(ConfigFile.safeParse(parse(block)).error).toBeUndefined();
});

test.each([
  'agents:\nsandbox:\ncors:\nskills:\nmiddleware:\nslack:\ncoding_clis:',
  'providers: { groq: { type: groq, retry_for: 1h } }',
  'agents: { a: { model: m, fallback: other, memory: true, setup: npm ci, skills: { preload: tax } } }',
  'agents: { a: { model: m, approval: { deny: [shell], ask: [{ tool: pay, approvers: [finance] }] } } }',
  'agents: { a: { model: m, limits: { memory: 2gb }, env: { PORT: 80 }, network: { allow: [PyPI.org] } } }',
  'apps: { a: { path: a.ts, tenants: acme, secrets: bank } }',
  'memory: { embedding: small }\nskills: ./skills\nmiddleware: ./guards.ts',
  'triggers: { t: { secret: s, signal: done, when: { body.action: opened, body.n: { minimum: 1 } } } }',
  'mcp_servers: { a: { serverUrl: "https://a.example.com", type: streamable-http, timeout: 60, autoApprove: [] } }',
  'mcp_servers: { a: { command: node, args: [--port, 80] } }',
])('the schema and the service both accept the shorthands in %j', (text) => {
  expect(faultsOf(parse(text))).toEqual([]);
  expect(ConfigFile.safeParse(parse(text)).error).toBeUndefined();
});

test('the schema accepts a pasted mcpServers block', () => {
  expect(faultsOf({ mcpServers: { files: { command: 'npx' } } })).toEqual([]);
});

test.each([
  ['agnets: {}', 'agnets'],
  ['agents: { a: { model: m, tols: [] } }', 'tols'],
  ['agents: { a: { model: m, approval: { ask: [{ tool: pay, aprovers: [x] }] } } }', 'aprovers'],
  ['providers: { a: { type: openai, baseurl: x } }', 'baseurl'],
  ['triggers: { t: { secret: s, agent: a, inptu: x } }', 'inptu'],
  ['sandbox: { backend: podman }', '/sandbox/backend'],
  ['housekeeping: { keep_runs: "90" }', '/housekeeping/keep_runs'],
  ['agents: { a: { tools: [] } }', "required property 'model'"],
])('the schema and the service both refuse %j', (text, fault) => {
  expect(faultsOf(parse(text))).toContainEqual(expect.stringContaining(fault));
  expect(ConfigFile.safeParse(parse(text)).success).toBe(false);
});
