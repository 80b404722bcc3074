import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import Sqlite from 'better-sqlite3';
import pg from 'pg';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { USD_A_TEXT, startEmbeddings } from '../support/embeddings.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type Task, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const TOOLS = ['remember', 'recall', 'forget'];
const recalledIn = (task: Task) => task.last.statuses.join('\n').match(/^Recalled .*/gm) ?? [];

describeEachDatabase((database) => {
  const defer = useCleanup(afterAll);
  let embeddings: Awaited<ReturnType<typeof startEmbeddings>>;
  const service = useService(outside, async ({ env, config }) => {
    env.DATABASE_URL = await createDatabase(database, defer);
    embeddings = await startEmbeddings(defer);
    Object.assign(config.providers, embeddings.providers);
    Object.assign(config.models, embeddings.models);
    config.memory = { embedding: 'first', index_every: '1h' };
    config.agents = {
      clerk: { model: 'small', tools: TOOLS },
      payer: { model: 'small', tools: TOOLS },
      boss: { model: 'small', tools: [...TOOLS, 'look'], delegates: ['boss'], memory: { auto_recall: 0 } },
      helper: { model: 'small', tools: TOOLS, memory: { scope: '${context.user_id}', threads: true } },
    };
  });
  const ask = async (question: string, fields: object = {}, headers?: Record<string, string>) => {
    const task = outside.task(use('recall', { query: question }), answer('ok'));
    const body = { agent: 'clerk', input: `${task.input} ${question}`, ...fields };
    expect((await service.post('/v1/runs?wait=60', body, headers)).status).toBe('completed');
    return { status: recalledIn(task), result: task.last.results[0] };
  };
  const alter = async (change: string) => {
    const statement = `alter table ${change}`;
    if (database === 'SQLite')
      return void new Sqlite(join(service.dir, '.perdure/perdure.db')).exec(statement).close();
    const client = new pg.Client(service.env.DATABASE_URL);
    await client.connect();
    await client.query(statement).finally(() => client.end());
  };
  const NOTHING = { status: [], result: expect.stringContaining('Nothing in memory') };

  test('a fact learned in one thread is recalled in another after a restart, and not by another tenant', async () => {
    const text = 'The fiscal year ends in March.';
    await service.complete(outside.task(use('remember', { text }), answer('Noted.')));
    await service.crash();

    const question = 'When does our fiscal year end?';
    const { status, result } = await ask(question);
    expect(status).toEqual([
      expect.stringMatching(/^Recalled note mem_\w+ \(.{10}\): "The fiscal year ends in March."$/),
    ]);
    expect(result).toContain(text);
    const { key } = await service.post('/v1/keys', { tenant: 'other', roles: ['admin'] });
    expect(await ask(question, {}, { authorization: `Bearer ${key}` })).toEqual(NOTHING);

    await service.complete(outside.task(use('forget', { id: /mem_\w+/.exec(result!)![0] }), answer('Done.')));
    expect(await ask(question)).toEqual(NOTHING);
  });

  test('an earlier thread is recalled for its own user only, until it is deleted', async () => {
    const [ann, bob] = ['ann', 'bob'].map((user_id) => ({ agent: 'helper', context: { user_id } }));
    const refused = await service.request('POST', '/v1/runs', { agent: 'helper', input: 'x' });
    expect([refused.status, refused.json.errors[0].field]).toEqual([422, 'context.user_id']);

    const run = await service.complete(outside.task(answer('Your locker is number 41.')), ann);
    const search = async (who?: object) =>
      (await service.post('/v1/memory/search', { ...who, query: 'locker' })).data;
    expect(await until('the index', async () => (await search(ann))[0])).toMatchObject({
      source: 'thread',
      ref: run.thread_id,
      text: expect.stringContaining('Agent: Your locker is number 41.'),
    });
    expect(await search(bob)).toEqual([]);
    expect((await service.request('DELETE', `/v1/threads/${run.thread_id}`)).status).toBe(204);
    expect(await search(ann)).toEqual([]);
  });

  test('notes are listed, edited and deleted through the API', async () => {
    const add = (text: string) => service.post('/v1/memory/notes', { scope: 'key:eve', text });
    const [first, second] = [await add('likes tea'), await add('has \0 and \ud800')];
    expect((await add('likes tea')).id).toBe(first.id);
    const list = (query = '') => service.get(`/v1/memory/notes?scope=key:eve${query}`);
    const page = await list('&limit=1');
    expect([page.data, (await list(`&cursor=${page.next_cursor}`)).data]).toEqual([[second], [first]]);

    const path = `/v1/memory/notes/${first.id}`;
    await service.request('PUT', path, { text: 'likes coffee' });
    expect(await service.get(path)).toMatchObject({ text: 'likes coffee', created_at: first.created_at });
    expect((await service.request('DELETE', path)).status).toBe(204);
    for (const gone of [path, '/v1/memory/notes/%00'])
      expect((await service.request('GET', gone)).status).toBe(404);
    expect((await service.request('DELETE', '/v1/memory')).status).toBe(422);
    await service.request('DELETE', '/v1/memory?scope=key:eve');
    expect((await list()).data).toEqual([]);
  });

  test('a run goes on, with a warning, when memory cannot be read', async () => {
    await alter('memory_entries rename to out_of_reach');
    try {
      const task = outside.task(use('recall', { query: 'anything' }), answer('ok'));
      const run = await service.complete(task);
      expect((await service.events(run)).filter(({ type }) => type === 'warning')).toMatchObject([
        { data: { code: 'recall_failed' } },
      ]);
      expect((await service.steps(run))[1]).toMatchObject({ name: 'recall', status: 'failed' });
    } finally {
      await alter('out_of_reach rename to memory_entries');
    }
  });

  // The meter is the same on either database, and this one always has vectors.
  if (database === 'SQLite')
    describe('with an embedding model', () => {
      test('an embedding that a crash cut off is charged, and keeps no sub-agent waiting for its money', async () => {
        const helper = outside.task(use('look'), answer('ok'));
        const parent = outside.task(
          {
            calls: [
              ['recall', { query: 'red '.repeat(100) }],
              ['delegate', { task: helper.input }],
            ],
          },
          answer('ok'),
        );
        await service.post('/v1/memory/notes', { scope: 'agent:boss', text: 'Bo drives a car' });
        [embeddings.stalls, outside.tools.look] = [true, never];
        const run = await service.submit(parent, { agent: 'boss' });
        await until(
          'both calls',
          () => outside.hits.length > 0 && embeddings.texts.at(-1)?.startsWith('red'),
        );
        // The query's worst case, and too little beside it for the sub-agent's next call.
        const max_usd = parent.billedUsd + helper.billedUsd + 0.0408 + 0.001;
        await service.post(`/v1/runs/${run.id}/budget`, { max_usd });
        await service.kill();
        [embeddings.stalls, outside.tools] = [false, {}];
        await service.start();
        expect((await service.reach(run, 'waiting')).usage.estimated).toBe(true);
        await service.post(`/v1/runs/${run.id}/budget`, { max_usd: 1 });
        await service.reach(run, 'completed');
      });

      test('a run pays for its embeddings, never past its cap, and outlives their failure', async () => {
        const learn = outside.task(use('remember', { text: 'Ann drives a red car' }), answer('Noted.'));
        const learned = await service.complete(learn, { agent: 'payer' });
        expect(learned.usage.cost_usd).toBeCloseTo(learn.billedUsd + USD_A_TEXT, 8);
        expect((await ask('automobile', { agent: 'payer' })).status).toHaveLength(1);

        // The worst case for so long an input is over the cap, and that of the chat model is not.
        const sent = embeddings.texts.length;
        const capped = outside.task(answer('ok'));
        const input = `${capped.input} ${'red '.repeat(400)}`;
        const { usage } = await service.complete(capped, {
          agent: 'payer',
          input,
          budget: { max_usd: 0.05 },
        });
        expect([recalledIn(capped).length, embeddings.texts.length]).toEqual([1, sent]);
        expect(usage.cost_usd).toBeCloseTo(capped.billedUsd, 8);

        embeddings.refuses = /./;
        expect((await ask('red', { agent: 'payer' })).result).toContain('a red car');
      });
    });
});
