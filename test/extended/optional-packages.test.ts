// The built product in an installation that has its dependencies, and none of its optional or development packages.
import { cpSync, mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { scratchDir, useCleanup } from '../support/hooks.js';
import { Service } from '../support/service-process.js';

const deferToEnd = useCleanup(afterAll);
const defer = useCleanup();
let installation: string;

beforeAll(() => {
  installation = scratchDir(deferToEnd);
  for (const name of ['dist', 'package.json', 'skills', 'docs'])
    cpSync(name, join(installation, name), { recursive: true });
  const { dependencies } = JSON.parse(readFileSync('package.json', 'utf8'));
  for (const path of Object.keys(dependencies).map((name) => join('node_modules', name))) {
    mkdirSync(dirname(join(installation, path)), { recursive: true });
    symlinkSync(resolve(path), join(installation, path));
  }
});

function installed(config?: object, env: object = {}): Service {
  const service = new Service(defer, config);
  service.bin = join(installation, 'dist/src/cli/main.js');
  Object.assign(service.env, env);
  return service;
}

const bedrock = { type: 'bedrock', region: 'us-east-1', base_url: 'http://127.0.0.1:9' };
const vertex = { type: 'vertex', project: 'shop', base_url: 'http://127.0.0.1:9' };
const local = { type: 'ollama', base_url: 'http://127.0.0.1:9/v1' };
const clerkOn = (provider: object, more = {}) => ({
  providers: { cloud: provider },
  models: { small: { provider: 'cloud', id: 'small', price: { input: 1, output: 1 } } },
  agents: { clerk: { model: 'small', ...more } },
});

test.each([
  [
    'Bedrock',
    clerkOn(bedrock),
    {},
    /providers\.cloud: Amazon Bedrock needs .*`npm install @aws-sdk\/client-bedrock-runtime@\d\S+ @aws-sdk\/credential-provider-node@\d\S+`/,
  ],
  [
    'Vertex AI',
    clerkOn(vertex),
    {},
    /providers\.cloud: Vertex AI needs .*`npm install google-auth-library@\d\S+`/,
  ],
  [
    'the browser',
    clerkOn(local, { tools: ['browser'] }),
    {},
    /agents\.clerk\.tools: The browser tool needs .*`npm install playwright-core@\d\S+`/,
  ],
  [
    'S3',
    undefined,
    { PERDURE_BLOB_URL: 's3://files', PERDURE_S3_ENDPOINT: 'http://127.0.0.1:9' },
    /PERDURE_BLOB_URL: Storage in S3 needs .*`npm install @aws-sdk\/client-s3@\d/,
  ],
  [
    'traces',
    undefined,
    { OTEL_EXPORTER_OTLP_ENDPOINT: 'http://127.0.0.1:9' },
    /OTEL_EXPORTER_OTLP_ENDPOINT: Exporting traces needs .*`npm install @opentelemetry\//,
  ],
])(
  'a service that is set up for %s does not start, and gives the install command',
  async (_name, config, env, advice) => {
    const service = installed(config, env);
    service.launch();
    expect(await service.exited).toBe(1);
    expect(service.stderr).toMatch(advice);
  },
);

test('a run that asks for a provider which no agent names is told what to install', async () => {
  const config = clerkOn(local);
  Object.assign(config.providers, { bedrock });
  Object.assign(config.models, { large: { ...config.models.small, provider: 'bedrock' } });
  const service = await installed(config).start();
  const run = await service.post('/v1/runs?wait=60', { agent: 'clerk', model: 'large', input: 'Hello' });
  expect(run.error).toMatchObject({
    code: 'provider_missing',
    message: expect.stringMatching(/npm install @aws-sdk/),
  });
});

test('the default agent goes without the browser, and the log says how to get it back', async () => {
  const service = installed({ providers: { cloud: local }, web: { chromium: process.execPath } });
  await service.start('--model', 'cloud/small');
  await service.logged(/"default" has no browser.*npm install playwright-core@/);
  const { text } = await service.request('GET', '/v1/agents/default');
  expect(text).toContain('"read_file"');
  expect(text).not.toContain('"browser"');
});

test('the reader of web pages needs no package of the tests', async () => {
  const { toMarkdown } = await import(join(installation, 'dist/src/features/web/fetch/markdown.js'));
  expect(toMarkdown({ html: '<h1>Tides</h1>', url: 'https://example.com/' })).toBe('# Tides');
});
