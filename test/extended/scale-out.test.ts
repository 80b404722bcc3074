import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { type Socket, connect, createServer } from 'node:net';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { objectsOf } from '../../src/platform/store/store.js';
import { Perdure } from '../../src/sdk/client/index.js';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeWithS3 } from '../support/needs.js';
import { answer, configFor, use } from '../support/outside.js';
import { startS3 } from '../support/seaweed.js';
import { API_KEY, Service } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { fileOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);

describeWithPostgres('with PostgreSQL', () =>
  describeWithS3('and S3, processes that share no disk', () => {
    const [api, general, special] = [new Service(defer), new Service(defer), new Service(defer)];
    let isS3Down = false;
    const sockets = new Set<Socket>();

    beforeAll(async () => {
      const [s3, temporal, DATABASE_URL] = await Promise.all([
        startS3(defer),
        startTemporal(defer),
        createDatabase('PostgreSQL', defer),
      ]);
      const relay = createServer((client) => {
        if (isS3Down) return void client.destroy();
        const server = connect(s3.port, '127.0.0.1');
        for (const socket of [client, server]) sockets.add(socket.on('error', () => undefined));
        client.pipe(server).pipe(client);
      });
      await once(relay.listen(0, '127.0.0.1'), 'listening');
      defer(() => relay.close());

      const config = configFor(outside);
      config.housekeeping = { grace: '1ms' };
      config.secrets = { only_there: { env: 'ONLY_THERE' } };
      config.tools.inside = { ...config.tools.look, headers: { authorization: '${secret:only_there}' } };
      config.agents.clerk = { model: 'small', tools: ['shell', 'write_file'], delegates: ['pinned'] };
      config.agents.pinned = { model: 'small', tools: ['shell', 'inside'], pool: 'intranet' };
      const shared = {
        ...s3.envFor('one two/'),
        PERDURE_S3_ENDPOINT: `http://127.0.0.1:${(relay.address() as any).port}`,
        DATABASE_URL,
        TEMPORAL_ADDRESS: temporal.address,
      };
      for (const service of [api, general, special])
        Object.assign(service, { config, env: { ...service.env, ...shared } });
      special.env.ONLY_THERE = 'a-secret-of-one-pool';
      defer(() => Promise.all([api, general, special].map((service) => service.kill())));
      // Together, on a database that has no tables yet.
      await Promise.all([
        api.start('--role', 'api'),
        general.start('--role', 'worker'),
        special.start('--role', 'worker', '--pool', 'intranet'),
      ]);
    });

    test('an API’s stream of changes tells of what a worker has done', async () => {
      const changes = new Perdure({ url: api.url, key: API_KEY }).changes();
      await changes.next();
      const run = await api.submit(outside.task(use('ask_human', { question: 'Well?' })), { agent: 'free' });
      const seen = new Set<string>();
      for await (const subjects of changes) {
        for (const subject of subjects) seen.add(subject);
        if (seen.has('approvals') || seen.has('everything')) break;
      }
      expect([...seen]).toEqual(['runs', 'approvals']);
      await api.post(`/v1/runs/${run.id}/cancel`);
    });

    test('pass files between pools, and an API streams a run that it does not work on', async () => {
      const helper = outside.task(
        {
          calls: [
            ['shell', { command: 'cat in/* | wc -c > count; head -c 3000000 /dev/zero > large' }],
            ['inside'],
          ],
        },
        answer('counted'),
      );
      const task = outside.task(
        use('delegate', { task: helper.input }),
        use('shell', { command: 'cat count; wc -c < large' }),
        answer('all done'),
      );
      const files = Object.fromEntries(Array.from({ length: 60 }, (_, n) => [`in/${n}`, `${1000 + n}`]));
      const run = await api.submit(task, { files });
      const stream = await fetch(`${api.url}/v1/runs/${run.id}/events`, {
        headers: { authorization: `Bearer ${API_KEY}`, accept: 'text/event-stream' },
      });
      expect(await stream.text()).toMatch(/tool.delta.*model.delta.*run.completed/s);
      expect([task.last.results[1], (await fileOf(api, run, 'large'))?.length]).toEqual([
        '240\n3000000',
        3_000_000,
      ]);
      expect(outside.hits[0]!.headers.authorization).toBe('a-secret-of-one-pool');
      expect(
        await Promise.all(
          [general, special].map(async (worker) => /name="inside"/.test(await worker.get('/metrics'))),
        ),
      ).toEqual([false, true]);
      expect(readdirSync(join(api.dir, '.perdure'))).not.toContain('blobs');

      const bucket = await objectsOf(api.dir, api.env);
      await bucket.put('incoming/theirs.csv', Buffer.from('of another program'));
      await api.request('DELETE', `/v1/runs/${run.id}`);
      let deleted = 0;
      await until('its blobs to go', async () => (deleted += (await api.sweep()).bytes_deleted) > 3_000_000);
      expect(await bucket.has('incoming/theirs.csv')).toBe(true);
    });

    test('wait out an outage of S3, and say what is down', async () => {
      isS3Down = true;
      for (const socket of sockets) socket.destroy();
      const task = outside.task(use('write_file', { path: 'f', content: 'kept' }), answer('ok'));
      const run = await api.submit(task);
      await until(
        'the step to wait',
        async () => (await api.get(`/v1/runs/${run.id}`)).retrying?.code === 'storage_unavailable',
      );
      expect((await api.request('GET', '/readyz')).json.errors).toEqual([
        { field: 'blobs', message: 'not ready' },
      ]);
      expect((await api.request('GET', '/readyz?exclude=blobs')).status).toBe(200);
      expect(
        (await api.request('POST', '/v1/runs', { agent: 'clerk', input: 'x', files: { a: 'b' } })).json.code,
      ).toBe('storage_unavailable');
      isS3Down = false;
      await api.reach(run, 'completed');
      expect([await fileOf(api, run, 'f'), task.requests.length]).toEqual(['kept', 2]);
    });
  }),
);
