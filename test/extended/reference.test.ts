import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { piped } from '../support/command.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { Service, useService } from '../support/service.js';

const defer = useCleanup();
const service = useService(useOutside());
const shipped = JSON.parse(readFileSync('perdure.schema.json', 'utf8'));
const INIT = ['init', '--yes', '--model', 'ollama/qwen3'];

const read = ({ dir }: Service, file: string) => readFileSync(join(dir, file), 'utf8');
const schemaNamedIn = (project: Service) =>
  /^# yaml-language-server: \$schema=(\S+)\n/.exec(read(project, 'perdure.yaml'))?.[1] ?? '';

test('the reference pages and the JSON Schema are what `npm run docs` writes', () => {
  const { status, stderr } = spawnSync(process.execPath, ['scripts/docs/main.mjs', '--check'], {
    encoding: 'utf8',
  });
  expect(stderr).toBe('');
  expect(status).toBe(0);
});

test('the reference has every route that a running service describes', async () => {
  const page = readFileSync('docs/reference/routes.md', 'utf8');
  const routes = Object.entries<object>((await service.get('/openapi.json')).paths).flatMap(
    ([path, methods]) => Object.keys(methods).map((method) => `${method.toUpperCase()} ${path}`),
  );
  expect(routes).toContain('POST /v1/runs');
  expect(routes.filter((route) => !page.includes(`\`${route}\``))).toEqual([]);
});

test('the service gives the schema to an editor that has no key', async () => {
  expect(await (await fetch(`${service.url}/perdure.schema.json`)).json()).toEqual(shipped);
});

test('`perdure schema` prints the whole schema', async () => {
  expect(JSON.parse((await piped(service, ['schema'])).stdout)).toEqual(shipped);
});

test('init points the config at a copy of the schema beside it', async () => {
  const project = new Service(defer);
  expect((await piped(project, INIT)).code).toBe(0);
  expect(JSON.parse(read(project, schemaNamedIn(project)))).toEqual(shipped);
});

test('init leaves a schema that is already there', async () => {
  const project = new Service(defer);
  project.write('perdure.schema.json', '{}');
  expect((await piped(project, INIT)).code).toBe(0);
  expect(read(project, 'perdure.schema.json')).toBe('{}');
});

test('a TypeScript project uses the schema of the installed package', async () => {
  const project = new Service(defer);
  expect((await piped(project, [...INIT, '--typescript'])).code).toBe(0);
  expect(schemaNamedIn(project)).toBe('./node_modules/perdure/perdure.schema.json');
  expect(JSON.parse(readFileSync('package.json', 'utf8')).files).toContain('perdure.schema.json');
  expect(existsSync(join(project.dir, 'perdure.schema.json'))).toBe(false);
});
