import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import Sqlite from 'better-sqlite3';
import { Perdure } from '../../src/sdk/client/index.js';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { until } from '../support/until.js';

const outside = useOutside();

describeEachDatabase((database) => {
  const defer = useCleanup(afterAll);
  const service = useService(outside, async ({ env, config }) => {
    env.DATABASE_URL = await createDatabase(database, defer);
    config.quotas = { counted: { usd_per_month: 7 } };
    config.models.large = { ...config.models.small, id: 'large-1' };
    config.agents.capped = { model: 'small', budget: { max_usd: 1 } };
  });
  const keyOf = async (tenant: string, roles = ['admin']): Promise<string> =>
    (await service.post('/v1/keys', { tenant, roles })).key;
  const as = (key: string) => ({ authorization: `Bearer ${key}` });

  describe('a request that is sent again under its Idempotency-Key', () => {
    const makeKey = (name: string, key: string, headers = {}) =>
      service.request('POST', '/v1/keys', { name, roles: ['read'] }, { 'idempotency-key': key, ...headers });
    const named = async (name: string) =>
      (await service.get('/v1/keys')).data.filter((each: any) => each.name === name);

    test('is carried out once, also if the copies come together, and gets the first reply', async () => {
      const replies = await Promise.all([1, 2, 3, 4].map(() => makeKey('once', 'a')));
      expect(new Set(replies.map(({ status, text }) => `${status} ${text}`)).size).toBe(1);
      expect(replies[0]!.status).toBe(201);
      expect(await named('once')).toHaveLength(1);
    });

    test('is refused if it differs, unless the first was refused', async () => {
      expect((await makeKey('not a name', 'b')).status).toBe(422);
      expect((await makeKey('mended', 'b')).status).toBe(201);
      expect((await makeKey('another', 'b')).json.code).toBe('idempotency_conflict');
    });

    test('gets no reply that was for another key', async () => {
      const theirs = await makeKey('twin', 'c', as(await keyOf('acme')));
      const ours = await makeKey('twin', 'c');
      expect([theirs.json.tenant, ours.json.tenant]).toEqual(['acme', 'default']);
    });

    test('gets its 204 again, and its decision again, in place of a 404 and a 409', async () => {
      const run = await service.submit(outside.task(use('pay'), answer('done')));
      const [approval] = await service.pending(run);
      const decide = () =>
        service.request(
          'POST',
          `/v1/approvals/${approval.id}`,
          { decision: 'approve' },
          { 'idempotency-key': 'd' },
        );
      expect((await decide()).text).toBe((await decide()).text);
      await service.reach(run, 'completed');
      const remove = () =>
        service.request('DELETE', `/v1/runs/${run.id}`, undefined, { 'idempotency-key': 'e' });
      expect([(await remove()).status, (await remove()).status]).toEqual([204, 204]);
    });

    if (database !== 'SQLite') return;

    test('leaves its reply unreadable in the database', async () => {
      const { key } = (await makeKey('sealed', 'f')).json;
      const folder = join(service.dir, '.perdure');
      const files = readdirSync(folder).filter((name) => name.startsWith('perdure.db'));
      const stored = files.map((name) => readFileSync(join(folder, name), 'latin1')).join('');
      expect(stored).toContain('sealed');
      expect(stored).not.toContain(key);
    });

    test('outlasts a crash, and is not carried out again if the crash came before the reply', async () => {
      const kept = await makeKey('kept', 'g');
      await makeKey('cut-off', 'h');
      await service.kill();
      const db = new Sqlite(join(service.dir, '.perdure/perdure.db'));
      db.exec('update replies set sealed = null where rowid = (select max(rowid) from replies)').close();
      await service.start();
      expect((await makeKey('kept', 'g')).text).toBe(kept.text);
      expect((await makeKey('cut-off', 'h')).json).toMatchObject({ status: 409, code: 'outcome_unknown' });
      expect(await named('cut-off')).toHaveLength(1);
    });
  });

  test('the stream of changes names what has changed, in its own tenant only', async () => {
    const key = await keyOf('watched');
    const stop = new AbortController();
    const changes = new Perdure({ url: service.url, key }).changes({ signal: stop.signal });
    expect((await changes.next()).value).toEqual(['everything']);
    await service.complete(outside.task(answer('In another tenant')));
    await service.post('/v1/cancellations', { dry_run: true }, as(key));
    await service.post('/v1/threads', {}, as(key));
    expect((await changes.next()).value).toEqual(['threads']);
    const run = await service.post(
      '/v1/runs',
      { agent: 'clerk', input: outside.task(use('pay')).input },
      as(key),
    );
    const seen = new Set<string>();
    for await (const subjects of changes) {
      for (const subject of subjects) seen.add(subject);
      if (seen.has('approvals')) break;
    }
    expect([...seen]).toEqual(['runs', 'approvals']);
    await service.post(`/v1/runs/${run.id}/cancel`, {}, as(key));
  });

  test('the overview counts a tenant’s waits from when they began, and its spend against its quota', async () => {
    const client = new Perdure({ url: service.url, key: await keyOf('counted') });
    const task = outside.task(use('pay'));
    const first = await client.wait((await client.submit({ agent: 'clerk', input: task.input })).id);
    await client.wait((await client.submit({ agent: 'clerk', input: task.input })).id);
    await client.steer(first.id, 'This does not end its wait');
    expect(await client.overview()).toEqual({
      running: 0,
      queued: 0,
      waiting: [{ waiting_for: 'approval', runs: 2, since: first.waiting_since }],
      spend: [
        { period: 'day', cost_usd: expect.closeTo(task.billedUsd, 9), unpriced: false, limit_usd: null },
        { period: 'month', cost_usd: expect.closeTo(task.billedUsd, 9), unpriced: false, limit_usd: 7 },
      ],
    });
    await client.cancelMany({ all: true });
    await until('no waits', async () => (await client.overview()).waiting.length === 0);
  });

  describe('a submission with `chat`', () => {
    const client = () => new Perdure({ url: service.url, key: API_KEY });
    const first = { model: 'large', budget: { max_usd: 2, max_turns: 9 }, tools: ['look'] };

    test('takes what it leaves out from the thread’s newest run, and one without it takes nothing', async () => {
      const task = outside.task(answer('Yes.'));
      const { thread_id } = await service.complete(task, first);
      const next = await service.complete(task, { thread_id, chat: true, budget: { max_usd: 3 } });
      expect(next).toMatchObject({ model: 'large', budget: { max_usd: 3, max_turns: 9 } });
      expect(task.last.body.tools.map((tool: any) => tool.function.name)).not.toContain('pay');
      expect(await client().thread(thread_id)).toMatchObject({
        title: task.input,
        runs: 2,
        newest: { id: next.id, model: 'large', budget: { max_usd: 3, max_turns: 9 }, has_context: false },
      });
      expect((await service.complete(task, { thread_id })).model).toBe('small');
    });

    test('does not give a key the higher cap that an admin set', async () => {
      const task = outside.task(answer('Yes.'));
      const { thread_id } = await service.complete(task, { agent: 'capped', budget: { max_usd: 50 } });
      const body = { agent: 'capped', input: task.input, thread_id, chat: true };
      const refused = await service.request('POST', '/v1/runs', body, as(await keyOf('default', ['submit'])));
      expect(refused.status).toBe(403);
    });

    test('lists its thread among the chats, a page at a time', async () => {
      const key = as(await keyOf('talkative'));
      const send = (fields: object) =>
        service.post(
          '/v1/runs?wait=60',
          { agent: 'clerk', input: outside.task(answer('Yes.')).input, ...fields },
          key,
        );
      const [a, b] = [await send({ chat: true }), await send({ chat: true }), await send({})];
      await send({ chat: true, thread_id: a.thread_id });
      const page = await service.get('/v1/threads?chat=true&limit=1', key);
      const rest = await service.get(`/v1/threads?chat=true&cursor=${page.next_cursor}`, key);
      expect([...page.data, ...rest.data].map(({ id }) => id)).toEqual([a.thread_id, b.thread_id]);
    });
  });
});
