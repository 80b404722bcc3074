import { exec, spawn } from 'node:child_process';
import { chmodSync, mkdirSync, readFileSync, realpathSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from '@jest/globals';
import { Client, Connection } from '@temporalio/client';
import { freePort, isListening } from '../../src/platform/net/ports.js';
import { findTemporal } from '../../src/platform/temporal/binary.js';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { until } from '../support/until.js';
import { describeUnless, describeWithSandbox } from '../support/needs.js';

const outside = useOutside();
const defer = useCleanup();

const temporalPortOf = async (service: Service) =>
  Number((await service.get('/v1/system')).temporal.address.split(':')[1]);

/** Pastes the printed curl lines into a shell, as a new user would. */
async function runDemo(service: Service) {
  delete service.env.PERDURE_API_KEY;
  await service.start('--data', "it's my data");
  const [submit, approve, read] = await until('the banner', () => service.stdout.match(/curl .*/g));
  const paste = async (line: string) =>
    JSON.parse((await promisify(exec)(line, { env: { PATH: process.env.PATH } })).stdout);

  const waiting = await paste(submit);
  expect(waiting).toMatchObject({ agent: 'demo', status: 'waiting' });
  await paste(approve!.replace('APPROVAL_ID', waiting.pending_approvals[0]));
  const run = await until('the answer', async () => {
    const now = await paste(read!.replace('RUN_ID', waiting.id));
    return now.status === 'completed' && now;
  });
  const data = join(service.dir, "it's my data");
  expect(run.output).toMatch(/scripted/);
  expect(statSync(join(data, 'api-key')).mode & 0o777).toBe(0o600);
  expect(service.stdout + service.stderr).not.toContain(readFileSync(join(data, 'api-key'), 'utf8').trim());
  return { run, published: readFileSync(join(data, 'published', `${run.id}.md`), 'utf8') };
}

describeWithSandbox('with no config and no key', () => {
  test('the printed curl lines take the demo through its analysis and its approval', async () => {
    const { run, published } = await runDemo(new Service(defer));
    expect(published).toMatch(/\| West \| 12,270\.00 \|.*Total: 31,701\.00/s);
    expect(run.artifacts.map(({ path }: any) => path)).toEqual(['report.md', 'sales.csv']);
  });
});

describeUnless(
  process.platform === 'linux' ? undefined : 'bubblewrap needs Linux',
  'where bubblewrap cannot start',
  () => {
    test('the service says so with the cure, runs no code, and the demo does its other task', async () => {
      const service = new Service(defer);
      // What it prints under Ubuntu's AppArmor default.
      chmodSync(
        service.write(
          'bin/bwrap',
          '#!/bin/sh\necho "bwrap: setting up uid map: Permission denied" >&2; exit 1\n',
        ),
        0o755,
      );
      service.env.PATH = `${service.dir}/bin:${service.env.PATH}`;
      const { run, published } = await runDemo(service);
      await service.logged(/Tools that run code will be refused.*uid map.*AppArmor/);
      expect(run.output).toMatch(/did not analyse.*uid map.*AppArmor/s);
      expect([published, run.artifacts.map(({ path }: any) => path)]).toEqual([
        expect.stringMatching(/5 words/),
        ['sales.csv'],
      ]);
    });
  },
);

test('a key in .env is enough for a `default` agent, priced from the catalogue', async () => {
  const service = new Service(defer);
  service.write('.env', `\uFEFFOPENAI_API_KEY="sk-from-dotenv"\r\nOPENAI_BASE_URL=${outside.url}/v1/\r\n`);
  await service.start();
  const task = outside.task(answer('hello'));
  const run = await service.complete(task, { agent: 'default' });
  expect(run.budget.max_usd).toBe(5);
  expect(run.usage.cost_usd).toBeGreaterThan(0);
  expect(task.last.headers.authorization).toBe('Bearer sk-from-dotenv');
});

test('a second service on the same folder or port is refused, and SIGTERM leaves nothing behind', async () => {
  const service = await new Service(defer, configFor(outside)).start();
  const twin = new Service(defer, service.config);
  twin.launch('--data', join(service.dir, '.perdure'));
  expect([await twin.exited, twin.stderr]).toEqual([
    1,
    expect.stringMatching(/in use by another Perdure service/),
  ]);
  twin.launch('--port', new URL(service.url).port);
  expect([await twin.exited, twin.stderr]).toEqual([1, expect.stringMatching(/EADDRINUSE.*--port/)]);

  const run = await service.reach(await service.submit(outside.task(use('pay'))), 'waiting');
  const stream = await fetch(`${service.url}/v1/runs/${run.id}/events`, {
    headers: { accept: 'text/event-stream', authorization: `Bearer ${service.env.PERDURE_API_KEY}` },
  });
  const temporalPort = await temporalPortOf(service);
  expect(await service.kill('SIGTERM')).toBe(0);
  expect(await stream.text()).toMatch(/approval\.requested/);
  expect(await isListening(temporalPort)).toBe(false);
});

test('the embedded server is started again if it dies, and dies with the service', async () => {
  const service = await new Service(defer, configFor(outside)).start();
  const port = await temporalPortOf(service);
  process.kill(Number(readFileSync(join(service.dir, '.perdure/temporal/server.pid'), 'utf8')), 'SIGKILL');
  await service.complete(outside.task(answer('ok')));
  await service.kill();
  await until('the server to die', async () => !(await isListening(port)));
});

test('a server that was left on the folder is ended before a new one opens its file', async () => {
  const service = new Service(defer, configFor(outside));
  const dir = join(realpathSync(service.dir), '.perdure/temporal');
  const port = await freePort();
  mkdirSync(dir, { recursive: true });
  const args = [
    'server',
    'start-dev',
    '--headless',
    '--ip',
    '127.0.0.1',
    '--port',
    `${port}`,
    '--db-filename',
    join(dir, 'temporal.db'),
  ];
  const leftover = spawn(await findTemporal({ env: process.env, progress: () => {} }), args, {
    env: { HOME: dir },
    stdio: 'ignore',
  });
  defer(() => leftover.kill('SIGKILL'));
  service.write('.perdure/temporal/server.pid', `${leftover.pid}`);
  await until('the leftover to serve', () => isListening(port));
  await service.start();
  expect(leftover.signalCode).toBe('SIGKILL');
});

test('with Temporal down, reads work and what is accepted is not lost, even through a crash', async () => {
  const where = { dir: scratchDir(defer), port: await freePort() };
  const temporal = await startTemporal(defer, where);
  const service = new Service(defer, configFor(outside));
  service.env.TEMPORAL_ADDRESS = temporal.address;
  await service.start();
  const gated = await service.submit(outside.task(use('pay'), answer('ok')));
  const [approval] = await service.pending(gated);

  await temporal.stop();
  const accepted = await service.submit(outside.task(answer('late')));
  const unwanted = outside.task(answer('never'));
  const withdrawn = await service.submit(unwanted);
  await service.post(`/v1/runs/${withdrawn.id}/cancel`);
  expect((await service.decide(approval, { decision: 'approve' })).status).toBe(202);
  expect((await service.decide(approval, { decision: 'deny' })).status).toBe(409);
  expect((await service.request('GET', '/readyz')).json).toMatchObject({
    status: 503,
    detail: expect.stringMatching(/temporal/),
  });

  await service.kill();
  service.launch();
  await service.listening();
  expect((await service.get(`/v1/runs/${accepted.id}`)).status).toBe('queued');
  expect(await service.steps(gated)).toHaveLength(2);

  await startTemporal(defer, where);
  await Promise.all([
    service.reach(accepted, 'completed'),
    service.reach(gated, 'completed'),
    service.reach(withdrawn, 'cancelled'),
  ]);
  expect([outside.hits.length, unwanted.requests]).toEqual([1, []]);
});

test('a run whose model answers while Temporal is down completes, and its workflow does later', async () => {
  const where = { dir: scratchDir(defer), port: await freePort() };
  const temporal = await startTemporal(defer, where);
  const service = new Service(defer, configFor(outside));
  service.env.TEMPORAL_ADDRESS = temporal.address;
  await service.start();
  const task = outside.task(() => temporal.stop().then(() => answer('ok')));
  const run = await service.complete(task);
  expect(run.output).toBe('ok');

  // Nobody is left to tell the workflow of the answer, and then the run is deleted.
  await service.kill();
  await startTemporal(defer, where);
  await service.start();
  expect((await service.request('DELETE', `/v1/runs/${run.id}`)).status).toBe(204);
  const connection = await Connection.connect({ address: temporal.address });
  defer(() => connection.close());
  await new Client({ connection }).workflow.getHandle(run.id).result();
  expect(task.requests).toHaveLength(1);
});

test('a split role says what it lacks', async () => {
  const service = new Service(defer);
  service.launch('--role', 'worker');
  expect([await service.exited, service.stderr]).toEqual([
    1,
    expect.stringMatching(/needs DATABASE_URL, TEMPORAL_ADDRESS/),
  ]);
});

describeWithPostgres('services that share a database', () => {
  test('and not a Temporal server leave each other’s runs alone, but for a cancel, until one server is gone', async () => {
    const DATABASE_URL = await createDatabase('PostgreSQL', defer);
    const [first, second] = [1, 2].map(() => new Service(defer, configFor(outside))) as [Service, Service];
    for (const service of [first, second]) service.env.DATABASE_URL = DATABASE_URL;
    await first.start();
    const [kept, stranded, adopted] = await Promise.all(
      [1, 2, 3].map(async () =>
        first.reach(await first.submit(outside.task(use('pay'), answer('ok'))), 'waiting'),
      ),
    );
    await second.start();
    await second.decide((await second.pending(kept))[0], { decision: 'approve' });
    await second.reach(kept, 'completed');

    await first.kill();
    await second.post(`/v1/runs/${stranded.id}/cancel`);
    await second.reach(stranded, 'cancelled');
    expect(second.stderr).not.toContain('Temporal is gone');

    await second.decide((await second.pending(adopted))[0], { decision: 'approve' });
    await second.reach(adopted, 'completed');
    expect(outside.hits).toHaveLength(2);
  });

  test('in split roles stream a run from one process as the other does it', async () => {
    const shared = {
      DATABASE_URL: await createDatabase('PostgreSQL', defer),
      TEMPORAL_ADDRESS: (await startTemporal(defer)).address,
    };
    const [api, worker] = [new Service(defer, configFor(outside)), new Service(defer, configFor(outside))];
    Object.assign(api.env, shared, { MODEL_KEY: undefined });
    Object.assign(worker.env, shared);
    await Promise.all([api.start('--role', 'api'), worker.start('--role', 'worker')]);

    const run = await api.submit(outside.task(use('pay'), answer('ok')));
    const stream = api.get(`/v1/runs/${run.id}/events`, { accept: 'text/event-stream' });
    await api.decide((await api.pending(run))[0], { decision: 'approve' });
    expect(await stream).toMatch(/tool\.completed.*run\.completed/s);
    expect([
      (await worker.request('GET', '/readyz')).status,
      (await worker.request('GET', '/v1/runs')).status,
    ]).toEqual([200, 404]);
  });
});
