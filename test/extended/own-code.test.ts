// Users' tools run in a child of the service, where their faults cost only their own calls.
import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { APP_SECRET, DeployedApp } from '../support/app.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();

const NAMES = ['pid', 'patient', 'stray', 'quit', 'die', 'spin', 'title'];
const toolsFile = () => `
  import { spawn } from 'node:child_process';
  import { writeFileSync } from 'node:fs';
  import { defineTool, z } from 'perdure';
  import { version } from '@lib/version';
  const tell = (what) => fetch('${outside.url}/tool/' + what, { method: 'POST', body: JSON.stringify({ pid: process.pid }) });
  const read = (run, rest) => defineTool({ description: 'A tool', effect: 'read', run, ...rest });
  export const pid = read(() => ({ pid: process.pid, version }));
  export const patient = defineTool({ description: 'Pays', run: async () => (await tell('patient')).text() });
  export const stray = read(() => new Promise((done) => spawn('not-installed-here').on('spawn', done)));
  export const quit = read(() => process.exit(3));
  export const die = defineTool({ description: 'Dies', run: () => process.kill(process.pid, 'SIGKILL') });
  export const spin = defineTool({
    description: 'Hangs',
    timeout: '8s',
    run() {
      writeFileSync('spinning', String(process.pid));
      for (;;);
    },
  });
  export const title = read(() => 'ok', { parameters: z.object({ title: z.string().regex(/^(\\w+\\s?)*$/) }) });
`;
const PATH_APP = `
  import { createApp, defineAgent, defineTool } from 'perdure';
  const env = defineTool({ description: 'Shows', effect: 'read', run: () => Object.keys(process.env) });
  export default createApp({ agents: { local: defineAgent({ model: 'small', tools: ['env'] }) }, tools: { env } });
`;

const service = useService(outside, (service) => {
  const { config, env } = service;
  Object.assign(env, { APP_SECRET, SHOP_REGION: 'north' });
  service.write('tsconfig.json', '{ "compilerOptions": { "paths": { "@lib/*": ["./lib/*"] } } }');
  service.write('lib/version.ts', `export { version } from './number.mjs';`);
  service.write('lib/number.mjs', 'export const version = 1;');
  service.write('tools.ts', toolsFile());
  service.write('app.ts', PATH_APP);
  for (const name of NAMES) config.tools[name] = { type: 'module', path: 'tools.ts', export: name };
  config.secrets = { app: { env: 'APP_SECRET' } };
  config.apps = { local: { path: 'app.ts' } };
  config.agents.clerk = { model: 'small', tools: NAMES, approval: { policy: 'auto' } };
});

const relay = ({ results }: { results: string[] }) => answer(results[0]!);
const start = (tool: string, args = {}, fields = {}) =>
  service.submit(outside.task(use(tool, args), relay), fields);
const resultOf = async (...call: Parameters<typeof start>): Promise<string> =>
  (await service.reach(await start(...call), 'completed')).output;
const child = async () => JSON.parse(await resultOf('pid'));
const hitOf = (name: string) =>
  until(`the call of ${name}`, () => outside.hits.find(({ tool }) => tool === name));
const saveConfig = () =>
  service.write('perdure.yaml', stringify(service.config, { aliasDuplicateObjects: false }));
const configError = async (): Promise<string | null> => (await service.get('/v1/system')).config.error;

function isAlive(pid: number): boolean {
  try {
    return !readFileSync(`/proc/${pid}/stat`, 'utf8').includes(') Z ');
  } catch {
    return false;
  }
}

/** Starts an external call that stays in flight until `finish`, which returns its result. */
async function startNeighbour() {
  const released = latch();
  outside.tools.patient = () => released.opened.then(() => 'paid');
  const run = await start('patient');
  const { pid } = (await hitOf('patient')).args;
  return { pid, finish: async () => (released.open(), (await service.reach(run, 'completed')).output) };
}

/** Returns once a call has blocked its process for good. */
async function startSpinning() {
  const file = service.write('spinning', '');
  const hung = await start('spin');
  return { hung, pid: await until('the loop to spin', () => Number(readFileSync(file, 'utf8'))) };
}

test.each([
  ['a stray `error` event', 'stray', {}, /ENOENT/],
  ['`process.exit`', 'quit', {}, /process\.exit\(3\) was called/],
  ['a pattern that takes for ever', 'title', { title: `${'a'.repeat(60)}!` }, /took over 1000 ms/],
])('%s fails its own call, and not one in flight beside it', async (_what, tool, args, message) => {
  const neighbour = await startNeighbour();
  expect(await resultOf(tool, args)).toMatch(message);
  expect(await neighbour.finish()).toBe('paid');
});

test('a call whose process dies has an unknown outcome, and the next gets a new process', async () => {
  const before = await child();
  expect(await service.pending(await start('die'))).toMatchObject([
    { kind: 'unknown_outcome', detail: expect.stringContaining('SIGKILL') },
  ]);
  expect((await child()).pid).not.toBe(before.pid);
});

test('a tool that hangs its process is killed at its timeout, and a payment behind it is never in doubt', async () => {
  const { hung, pid } = await startSpinning();
  const payment = await start('patient');
  await service.reach(payment, 'completed');
  expect(await service.approvals(payment)).toEqual([]);
  expect(outside.hits.filter(({ tool }) => tool === 'patient')).toHaveLength(1);
  expect(await service.pending(hung)).toMatchObject([{ kind: 'unknown_outcome' }]);
  await until('the process to be killed', () => !isAlive(pid));
});

test('an edit to a file that a tool imports replaces the child, once its calls have ended', async () => {
  const neighbour = await startNeighbour();
  service.write('lib/number.mjs', 'export const version = 2;');
  await until('the new code', async () => (await child()).version === 2);
  expect(isAlive(neighbour.pid)).toBe(true);
  expect(await neighbour.finish()).toBe('paid');
  await until('the old child to end', () => !isAlive(neighbour.pid));
});

test('a new file that first fails is loaded once it is fixed', async () => {
  service.write('late.mjs', 'export default {');
  service.config.tools.late = { type: 'module', path: 'late.mjs' };
  service.config.agents.late = { model: 'small', tools: ['late'] };
  saveConfig();
  expect(await until('the fault', configError)).toContain('tools.late.path');
  service.write('late.mjs', `export default { description: 'Late', effect: 'read', run: () => 'here' };`);
  await until('the fix', async () => (await configError()) === null);
  expect(await resultOf('late', {}, { agent: 'late' })).toBe('here');
});

test('an app that the service runs has its environment, without the service’s credentials', async () => {
  const names = JSON.parse(await resultOf('env', {}, { agent: 'local' }));
  expect(names).toContain('SHOP_REGION');
  expect(names.filter((name: string) => /KEY|SECRET/.test(name))).toEqual([]);
});

test('an app that starts after the service is found, and so is its next version', async () => {
  const app = await DeployedApp.start(defer, {});
  app.takeDown();
  service.config.apps.shop = { url: app.url, secret: 'app' };
  saveConfig();
  expect(await until('the problem', configError)).toContain('not known yet');
  for (const description of ['First', 'Second']) {
    app.deploy({ agents: { support: { model: 'small', description } } });
    const isListed = async () =>
      (await service.get('/v1/agents')).data.some((agent: any) => agent.description === description);
    await until(`the version "${description}"`, isListed);
  }
  expect(await configError()).toBeNull();
});

test('a service whose only agents are those of an app that is down starts all the same', async () => {
  const app = await DeployedApp.start(defer, {});
  app.takeDown();
  const early = new Service(defer, {
    secrets: service.config.secrets,
    apps: { shop: { url: app.url, secret: 'app' } },
  });
  early.env.APP_SECRET = APP_SECRET;
  await early.start();
  await until('its start-up message', () => early.stdout.includes('no agent yet'));
  expect((await early.get('/v1/agents')).data).toEqual([]);
});

test('a child that is spinning ends with a service that is killed', async () => {
  const { pid } = await startSpinning();
  await service.kill();
  await until('the child to end', () => !isAlive(pid));
});
