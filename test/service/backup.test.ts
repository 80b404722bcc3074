import { cpSync, existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import Sqlite from 'better-sqlite3';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { approveNext, fileOf } from '../support/trees.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const configure = (config: any) => {
  config.secrets = { token: { vault: true } };
  config.tools.look.headers = { authorization: 'Bearer ${secret:token}' };
  Object.assign(config.agents.clerk, {
    tools: ['look', 'pay', 'write_file', 'recall'],
    delegates: ['clerk'],
  });
  return config;
};
const original = useService(outside, ({ config }) => configure(config));
const fresh = () => new Service(defer, configure(configFor(outside)));
const backup = () => join(original.dir, 'backup');

let finished: any;
let parked: any;
let key: string;
const viewOf = async (service: Service) => [
  await service.get(`/v1/runs/${finished.id}`),
  await service.steps(finished),
  await service.events(finished),
  await fileOf(service, finished, 'made.txt'),
];

beforeAll(async () => {
  await original.request('PUT', '/v1/secrets/token', { value: 'a-vault-value' });
  ({ key } = await original.post('/v1/keys', { tenant: 'default', roles: ['read'] }));
  await original.post('/v1/memory/notes', { scope: 'agent:clerk', text: 'The safe is behind the painting' });
  const helper = outside.task(use('write_file', { path: 'made.txt', content: 'nul \0 é' }), answer('ok'));
  finished = await original.complete(outside.task(use('delegate', { task: helper.input }), answer('ok')));
  parked = await original.submit(outside.task(use('pay'), use('look'), answer('ok')));
  await original.pending(parked);
  expect(await original.command('backup', backup())).toMatchObject({ code: 0 });
  // The world moves on after the backup.
  await approveNext(original, parked);
  await original.reach(parked, 'completed');
});

async function expectWhole(restored: Service) {
  outside.reset();
  expect(await viewOf(restored)).toEqual(await viewOf(original));
  expect(
    (await restored.request('GET', '/v1/runs', undefined, { authorization: `Bearer ${key}` })).status,
  ).toBe(200);
  expect(
    JSON.stringify(await restored.post('/v1/memory/search', { agent: 'clerk', query: 'painting' })),
  ).toContain('The safe');
  await restored.post('/v1/memory/notes', { scope: 'agent:clerk', text: 'A new note' });

  expect((await restored.reach(parked, 'failed')).error.code).toBe('restored');
  const [{ replay_id: id }] = (await restored.post('/v1/replays', { error_code: 'restored' })).data;
  expect((await approveNext(restored, { id }, { decision: 'done' })).kind).toBe('unknown_outcome');
  await restored.reach({ id }, 'completed');
  expect(outside.hits.map(({ tool, headers }) => [tool, headers.authorization])).toEqual([
    ['look', 'Bearer a-vault-value'],
  ]);
}

test('a backup of a running service comes back whole, and what was done since is not done again unasked', async () => {
  const restored = fresh();
  expect(await restored.command('restore', backup())).toEqual({
    code: 0,
    output: expect.stringMatching(/1 runs were live/),
  });
  await expectWhole(await restored.start());
  await restored.kill();
  expect(await restored.command('restore', backup())).toEqual({
    code: 1,
    output: expect.stringMatching(/belongs to an installation/),
  });
});

describeWithPostgres('through PostgreSQL', () => {
  test('a backup moves an installation there, and one of that brings it back', async () => {
    const [there, back] = [fresh(), fresh()];
    there.env.DATABASE_URL = await createDatabase('PostgreSQL', defer);
    there.env.PERDURE_VAULT_KEY = readFileSync(join(backup(), 'vault-key'), 'utf8').trim();
    expect(await there.command('restore', backup())).toMatchObject({ code: 0 });
    expect(await there.command('backup', 'again')).toMatchObject({ code: 0 });
    expect(await back.command('restore', join(there.dir, 'again'))).toMatchObject({ code: 0 });
    const countsIn = (folder: string) => JSON.parse(readFileSync(join(folder, 'backup.json'), 'utf8')).tables;
    expect(countsIn(join(there.dir, 'again'))).toEqual(countsIn(backup()));
    await expectWhole(await there.start());
    await there.kill();
  });
});

test('a backup that is cut short or damaged is refused, and the restore can then be tried again', async () => {
  const restored = fresh();
  const copy = join(restored.dir, 'copy');
  const refusalAfter = async (harm: () => void) => {
    cpSync(backup(), copy, { recursive: true });
    harm();
    const { code, output } = await restored.command('restore', copy);
    return code === 1 && output;
  };
  const table = join(copy, 'tables/steps.jsonl.gz');
  const blob = readdirSync(join(backup(), 'blobs'), { recursive: true })
    .map(String)
    .find((path) => path.length === 65)!;
  expect(await refusalAfter(() => rmSync(join(copy, 'backup.json')))).toMatch(/did not finish/);
  expect(await refusalAfter(() => writeFileSync(join(copy, 'blobs', blob), 'x'))).toMatch(/is damaged/);
  expect(await refusalAfter(() => writeFileSync(table, readFileSync(table).subarray(0, 200)))).toMatch(
    /steps.jsonl.gz could not be restored/,
  );
  expect(await restored.command('restore', backup())).toMatchObject({ code: 0 });
  expect((await original.command('backup', backup())).output).toMatch(/not empty/);
});

test('a database from a newer version is refused, and left as it was', async () => {
  const newer = fresh();
  await newer.command('restore', backup());
  const file = join(newer.dir, '.perdure/perdure.db');
  new Sqlite(file).exec("insert into kysely_migration values ('9999-future', '2099-01-01')").close();
  const before = readFileSync(file);
  newer.launch();
  expect([await newer.exited, newer.stderr]).toEqual([
    1,
    expect.stringMatching(/newer version of Perdure.*9999-future/),
  ]);
  expect([readFileSync(file).equals(before), existsSync(join(newer.dir, '.perdure/temporal'))]).toEqual([
    true,
    false,
  ]);
});
