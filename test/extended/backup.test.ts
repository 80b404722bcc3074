import { cpSync, existsSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import Sqlite from 'better-sqlite3';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { approveNext, fileOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const configure = (config: any) => {
  config.secrets = { token: { vault: true } };
  config.outbound = { allow: [new URL(outside.url).host] };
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
let delivery: any;
const viewOf = async (service: Service) => [
  await service.get(`/v1/runs/${finished.id}`),
  await service.steps(finished),
  await service.events(finished),
  await fileOf(service, finished, 'made.txt'),
  await service.get('/v1/webhooks'),
  (await service.get('/v1/schedules/often')).run,
];
const firesOf = async (service: Service): Promise<any[]> =>
  (await service.get('/v1/schedules/often/fires')).data.filter(({ run_id }: any) => run_id);

/** By a schedule, which is then paused, and with a delivery of its approval that waits to be tried again. */
async function parkRun(): Promise<void> {
  outside.tools.hook = () => ({ status: 500, headers: { 'retry-after': '3600' } });
  await original.post('/v1/webhooks', {
    url: `${outside.url}/tool/hook`,
    events: ['approval.requested', 'run.failed'],
  });
  const run = { agent: 'clerk', input: outside.task(use('pay'), use('look'), answer('ok')).input };
  await original.request('PUT', '/v1/schedules/often', { cron: '* * * * * *', run });
  delivery = await until('an attempt to deliver', async () =>
    (await original.get('/v1/deliveries')).data.find(({ attempts }: any) => attempts.length > 0),
  );
  parked = { id: delivery.run_id };
  await original.request('PATCH', '/v1/schedules/often', { paused: true });
  delete outside.tools.hook;
}

beforeAll(async () => {
  await original.request('PUT', '/v1/secrets/token', { value: 'a-vault-value' });
  ({ key } = await original.post('/v1/keys', { tenant: 'default', roles: ['read'] }));
  await original.post('/v1/memory/notes', { scope: 'agent:clerk', text: 'The safe is behind the painting' });
  const helper = outside.task(use('write_file', { path: 'made.txt', content: 'nul \0 é' }), answer('ok'));
  finished = await original.complete(outside.task(use('delegate', { task: helper.input }), answer('ok')));
  await parkRun();
  await original.request('PUT', '/v1/schedules/yearly', {
    cron: '@yearly',
    run: { agent: 'clerk', input: 'x' },
  });
  expect(await original.command('backup', backup())).toMatchObject({ code: 0 });
  // The world moves on after the backup.
  await approveNext(original, parked);
  await original.reach(parked, 'completed');
});

async function expectWhole(restored: Service) {
  outside.reset();
  expect(await viewOf(restored)).toEqual(await viewOf(original));
  const { data: found } = await restored.get('/v1/runs?q=task+ok');
  expect(found.map(({ id }: any) => id)).toContain(finished.id);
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
  const calls = outside.hits.filter(({ tool }) => tool !== 'hook');
  expect(calls.map(({ tool, headers }) => [tool, headers.authorization])).toEqual([
    ['look', 'Bearer a-vault-value'],
  ]);

  // It may have been delivered since, so it is sent only when asked for.
  const ofItsRun = async (): Promise<any[]> =>
    (await restored.get(`/v1/deliveries?run_id=${parked.id}`)).data;
  expect(await ofItsRun()).toEqual([
    expect.objectContaining({ type: 'run.failed' }),
    { ...delivery, status: 'failed' },
  ]);
  await restored.post(`/v1/deliveries/${delivery.id}/retry`);
  await until('both deliveries', async () =>
    (await ofItsRun()).every(({ status }) => status === 'delivered'),
  );
  await until('an empty outbox', async () =>
    /^perdure_outbox_messages 0$/m.test(await restored.get('/metrics')),
  );

  expect(await restored.get('/v1/schedules/yearly')).toMatchObject({ paused: true, next_run_at: null });
  expect(await firesOf(restored)).toMatchObject([{ run_id: parked.id }]);
  await restored.request('PATCH', '/v1/schedules/often', { paused: false });
  await until('the schedule to fire again', async () => (await firesOf(restored)).length > 1);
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

test('a database that was put back by other means is made safe, and no old workflow acts on it', async () => {
  outside.reset();
  const service = await fresh().start();
  const data = (name: string) => join(service.dir, '.perdure', name);
  await service.request('PUT', '/v1/secrets/token', { value: 'a-vault-value' });
  const run = await service.submit(outside.task(use('pay'), use('pay'), answer('ok')));
  await service.pending(run);
  const database = new Sqlite(data('perdure.db'));
  await database.backup(data('dump.db')).finally(() => database.close());
  await approveNext(service, run);
  await until('the second approval', async () => (await service.approvals(run)).length === 2);
  await service.kill('SIGTERM');
  const putBack = () => {
    for (const suffix of ['-wal', '-shm']) rmSync(data(`perdure.db${suffix}`), { force: true });
    cpSync(data('dump.db'), data('perdure.db'));
    return service.command('restore', '--in-place');
  };

  expect(await putBack()).toEqual({
    code: 0,
    output: expect.stringMatching(/^Restored.\n1 runs were live[^\n]*\n$/),
  });
  await service.start();
  expect((await service.reach(run, 'failed')).error.code).toBe('restored');
  expect((await service.pending(await service.replay(run)))[0].kind).toBe('unknown_outcome');
  expect([outside.hits.length, (await service.request('POST', '/v1/system/housekeeping')).status]).toEqual([
    1, 200,
  ]);
  await service.kill('SIGTERM');

  // The blobs are now a later database's, as they would be if this were a copy beside the one in use.
  const owner = readFileSync(data('blobs/owner'), 'utf8');
  expect((await putBack()).output).toMatch(/belongs to another database/);
  expect(readFileSync(data('blobs/owner'), 'utf8')).toBe(owner);
});

test('a restore names the schedules that it has paused', async () => {
  expect((await fresh().command('restore', backup())).output).toMatch(
    /schedules are paused.*: default\/yearly\./,
  );
});

test('a backup whose vault key is kept apart is restored with its secrets, and says which key they need', async () => {
  const restored = fresh();
  const copy = join(restored.dir, 'copy');
  cpSync(backup(), copy, { recursive: true });
  rmSync(join(copy, 'vault-key'));
  expect(await restored.command('restore', copy)).toEqual({
    code: 0,
    output: expect.stringMatching(/2 secrets and webhooks are kept.*PERDURE_VAULT_KEY/),
  });
});

test('a restore takes over no blobs for a database with nothing in it, and replaces no key', async () => {
  const service = fresh();
  service.write('.perdure/perdure.db', '');
  expect(await service.command('restore', '--in-place')).toEqual({
    code: 1,
    output: expect.stringMatching(/nothing of Perdure’s/),
  });
  const vaultKey = service.write('.perdure/vault-key', 'of another installation');
  expect((await service.command('restore', backup())).output).toMatch(/vault-key is not the backup’s/);
  expect(readFileSync(vaultKey, 'utf8')).toBe('of another installation');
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
