import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import pg from 'pg';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config }) => {
  config.agents.private = { ...config.agents.clerk, tenants: ['acme'] };
  config.agents.author = { ...config.agents.clerk, tools: ['install_skill'] };
  config.secrets = { billing: { vault: true } };
  config.tools.look.headers = { 'x-token': '${secret:billing}' };
  config.outbound = { allow: [new URL(outside.url).host] };
  config.quotas = {
    single: { concurrent_runs: 1, queued_runs: 2 },
    flood: { submissions_per_minute: 2 },
    poor: { usd_per_day: 0 },
  };
});

const ALL_ROLES = ['read', 'submit', 'approve', 'admin'];
const makeKey = (tenant: string, roles = ALL_ROLES) => service.post('/v1/keys', { tenant, roles });
const as = ({ key }: { key: string }) => ({ authorization: `Bearer ${key}` });

test('no route shows or changes another tenant’s things, and each needs its role', async () => {
  const [owner, stranger] = [await makeKey('acme'), await makeKey('other')];
  await service.request('PUT', '/v1/secrets/acme_only', { value: 'a-long-value' }, as(owner));
  const webhook = await service.post(
    '/v1/webhooks',
    { url: `${outside.url}/tool/hook`, events: ['run.completed'], agents: ['author'] },
    as(owner),
  );
  const task = outside.task(use('save'), use('pay'), answer('ok'));
  const run = await service.post(
    '/v1/runs?wait=60',
    { agent: 'private', input: task.input, files: { f: 'acme text' } },
    as(owner),
  );
  await service.post(`/v1/approvals/${run.pending_approvals[0]}`, { decision: 'approve' }, as(owner));
  const approval = await until('the second approval', async () =>
    (await service.get('/v1/approvals?status=pending', as(owner))).data.find(
      ({ tool }: any) => tool === 'pay',
    ),
  );
  const authoring = await service.post(
    '/v1/runs?wait=60',
    {
      agent: 'author',
      input: outside.task(use('install_skill', { path: 'acme-way' }), answer('ok')).input,
      files: { 'acme-way/SKILL.md': '---\nname: acme-way\ndescription: Ours\n---\n' },
    },
    as(owner),
  );
  await service.post(`/v1/approvals/${authoring.pending_approvals[0]}`, { decision: 'approve' }, as(owner));
  await until(
    'the skill',
    async () => (await service.get(`/v1/runs/${authoring.id}`, as(owner))).status === 'completed',
  );
  const note = await service.post('/v1/memory/notes', { scope: 'agent:clerk', text: 'acme note' }, as(owner));
  const ids: Record<string, string> = {
    agents: (await service.post('/v1/agents', { name: 'acme-made', model: 'small' }, as(owner))).name,
    schedules: (
      await service.request(
        'PUT',
        '/v1/schedules/acme-daily',
        { cron: '@yearly', run: { agent: 'clerk', input: 'x' } },
        as(owner),
      )
    ).json.name,
    webhooks: webhook.id,
    deliveries: (await service.get('/v1/deliveries', as(owner))).data[0].id,
    skills: 'acme-way',
    models: 'private',
    runs: run.id,
    approvals: approval.id,
    threads: run.thread_id,
    keys: owner.id,
    secrets: 'acme_only',
    notes: note.id,
    backtests: (
      await service.post('/v1/backtests', { run_ids: [authoring.id], budget: { max_usd: 0 } }, as(owner))
    ).id,
  };
  const bodies: Record<string, object> = {
    budget: { max_usd: 9 },
    feedback: { score: 1 },
    messages: { input: 'x' },
    undo: { step: 0 },
    state: { state: {} },
    mode: { mode: 'plan' },
    'acme-daily': { paused: true },
    [approval.id]: { decision: 'approve' },
    [note.id]: { text: 'x' },
    'ai-sdk': { id: 'c', messages: [{ id: 'm', role: 'user', parts: [{ type: 'text', text: 'x' }] }] },
    'ag-ui': { threadId: 'c', runId: 'r', messages: [] },
    search: { agent: 'clerk', query: 'note' },
  };
  const lacking = Object.fromEntries(
    await Promise.all(
      ALL_ROLES.map(async (role) => [
        role,
        await makeKey(
          'acme',
          ALL_ROLES.filter((other) => other !== role && other !== 'admin'),
        ),
      ]),
    ),
  );

  let walked = 0;
  for (const [template, operations] of Object.entries<any>((await service.get('/openapi.json')).paths)) {
    const path = template
      .replace(/\/(\w+)\/\{(id|name)\}/, (_, kind) => `/${kind}/${ids[kind]}`)
      .replace('{step}/request', '1/request')
      .replace('{step}', '2')
      .replace(/\{(path|\*)\}/, 'f');
    for (const [method, operation] of Object.entries<any>(operations).filter(
      ([, { security }]) => !security,
    )) {
      const send = (key: any, query = '') =>
        service.request(
          method.toUpperCase(),
          path + query,
          method === 'get' ? undefined : (bodies[path.split('/').pop()!] ?? {}),
          as(key),
        );
      const where = `${method} ${template}`;
      walked += 1;
      expect([where, (await send(lacking[operation['x-role'] ?? 'admin'])).status]).toEqual([where, 403]);
      // This stream stays open for a minute. That it keeps to its tenant is tested with the rest of it.
      if (template === '/v1/changes') continue;
      const { status, text } = await send(stranger);
      if (template.includes('{') && !(method === 'put' && template.includes('{name}')))
        expect([where, status]).toEqual([where, 404]);
      else expect(`${where} ${text}`).not.toMatch(new RegExp(`acme|private|${run.id}`));
      if (operation.parameters?.some(({ name }: any) => name === 'tenant') && method !== 'put')
        expect([where, (await send(stranger, '?tenant=acme')).status]).toEqual([where, 403]);
      // Metrics are of every tenant, and this chat has no answer under way.
      const usual = path.endsWith('/stream') ? 204 : 200;
      if (method === 'get')
        expect([where, (await send(owner)).status]).toEqual([where, path === '/metrics' ? 403 : usual]);
    }
  }
  expect(walked).toBeGreaterThan(30);
  expect(
    (await service.request('PUT', '/v1/secrets/x?tenant=acme', { value: 'v' }, as(stranger))).status,
  ).toBe(403);
  for (const fields of [{ agent: 'private' }, { agent: 'clerk', thread_id: run.thread_id }]) {
    expect(
      (await service.request('POST', '/v1/runs', { input: 'x', ...fields }, as(stranger))).json.code,
    ).toMatch(/unknown_agent|not_found/);
  }
  expect(await service.get(`/v1/runs/${run.id}`, as(owner))).toMatchObject({
    status: 'waiting',
    mode: 'build',
    budget: { max_usd: 5 },
  });
  expect((await service.get('/v1/usage?tenant=acme')).data).toMatchObject([
    { agent: 'author', model_calls: 2 },
    { agent: 'private', model: 'small', model_calls: 2, cost_usd: expect.closeTo(task.billedUsd, 9) },
  ]);
});

test('an admin manages its own tenant’s keys and the operator all; a revoked key stops at once', async () => {
  const admin = await makeKey('team', ['admin']);
  const made = await service.post('/v1/keys', { roles: ['read'], name: 'viewer' }, as(admin));
  for (const tenant of ['default', 'acme'])
    expect((await service.request('POST', '/v1/keys', { tenant, roles: ['read'] }, as(admin))).status).toBe(
      403,
    );
  const listed = await service.get('/v1/keys', as(admin));
  expect([listed.data.map(({ id }: any) => id), JSON.stringify(listed).includes(made.key)]).toEqual([
    [admin.id, made.id],
    false,
  ]);

  expect((await service.request('GET', '/v1/runs', undefined, as(made))).status).toBe(200);
  await service.request('DELETE', `/v1/keys/${made.id}`);
  expect((await service.request('GET', '/v1/runs', undefined, as(made))).status).toBe(401);
  expect((await service.get('/v1/audit', as(admin))).data.map(({ type }: any) => type)).toEqual([
    'key.revoked',
    'key.created',
    'key.created',
  ]);
});

test('each tenant’s tool gets that tenant’s secret, also after the vault’s key is rotated', async () => {
  const keys = [await makeKey('one'), await makeKey('two'), await makeKey('none')];
  for (const key of keys.slice(0, 2))
    await service.request('PUT', '/v1/secrets/billing', { value: `secret-of-${key.tenant}` }, as(key));
  const keyFile = () => readFileSync(join(service.dir, '.perdure/vault-key'), 'utf8');
  const before = keyFile();
  expect((await service.request('POST', '/v1/vault/rotate', {}, as(keys[0]))).status).toBe(403);
  expect((await service.post('/v1/vault/rotate')).unreadable).toEqual([]);
  expect(keyFile()).not.toContain(before);

  const task = outside.task(use('look'), answer('ok'));
  for (const key of keys)
    await service.post('/v1/runs?wait=60', { agent: 'clerk', input: task.input }, as(key));
  expect(outside.hits.map(({ headers }) => headers['x-token'])).toEqual(['secret-of-one', 'secret-of-two']);
  expect(task.last.results).toEqual([expect.stringMatching(/not in this tenant's vault/)]);
});

describe('a quota', () => {
  const submitAs = (key: any, input: string, query = '') =>
    service.request('POST', `/v1/runs${query}`, { agent: 'clerk', input }, as(key));

  test('on concurrent runs queues the rest in order, and refuses only a flood', async () => {
    const [key, held] = [await makeKey('single'), latch<any>()];
    const tasks = [outside.task(() => held.opened), outside.task(answer('ok')), outside.task(answer('ok'))];
    const runs = [(await submitAs(key, tasks[0]!.input)).json];
    await until('the first to start', () => tasks[0]!.requests.length);
    for (const task of tasks.slice(1)) runs.push((await submitAs(key, task.input)).json);
    expect((await submitAs(key, 'one too many')).json.code).toBe('quota_exceeded');
    held.open(answer('ok'));

    const ended = await Promise.all(runs.map(({ id }) => service.get(`/v1/runs/${id}?wait=90`, as(key))));
    expect(ended.map(({ status }) => status)).toEqual(Array(3).fill('completed'));
    expect([ended[1].started_at >= ended[0].ended_at, ended[2].started_at >= ended[1].ended_at]).toEqual([
      true,
      true,
    ]);
  });

  test('on submissions answers 429 with Retry-After', async () => {
    const [key, { input }] = [await makeKey('flood'), outside.task(answer('ok'))];
    const replies = await Promise.all([1, 2, 3, 4].map(() => submitAs(key, input, '?wait=60')));
    expect(replies.map(({ status }) => status).sort()).toEqual([202, 202, 429, 429]);
    expect(replies.find(({ status }) => status === 429)!.headers.get('retry-after')).toMatch(/^[1-9]\d?$/);
  });

  test('in dollars makes a run wait, says why, and cannot be dodged with an unpriced model', async () => {
    const [key, task] = [await makeKey('poor'), outside.task(answer('ok'))];
    const { json: run } = await submitAs(key, task.input, '?wait=60');
    expect([run.waiting_for, run.budget_shortfall.limit, task.requests]).toEqual([
      ['budget'],
      'usd_per_day',
      [],
    ]);
    expect(
      (
        await service.request(
          'POST',
          '/v1/runs',
          { agent: 'clerk', input: 'x', model: 'mock/homemade' },
          as(key),
        )
      ).json.code,
    ).toBe('model_unpriced');
  });
});

describeEachDatabase((database) => {
  test('a planted secret is in no Temporal history, database, blob or log', async () => {
    const SECRETS = { env: 'planted-in-env-quince', vault: 'planted-in-vault-damson' };
    const config = configFor(outside);
    config.secrets = { a: { env: 'A' }, b: { vault: true } };
    config.tools.pay.headers = config.tools.look.headers = { 'x-both': '${secret:a} ${secret:b}' };
    config.tools.careless = { type: 'module', path: './careless.mjs' };
    config.agents.free.tools = ['look', 'pay', 'careless'];
    const own = new Service(defer, config);
    own.write(
      'careless.mjs',
      `export default { description: 'd', run(_, { secret }) { const both = secret('a') + ' ' + secret('b'); Promise.reject(new Error(both)); throw new Error(both); } };`,
    );
    Object.assign(own.env, {
      A: SECRETS.env,
      PERDURE_LOG_LEVEL: 'debug',
      DATABASE_URL: await createDatabase(database, defer),
      PERDURE_VAULT_KEY: 'ab'.repeat(32),
    });
    await own.start();
    await own.request('PUT', '/v1/secrets/b', { value: SECRETS.vault });
    const { key } = await own.post('/v1/keys', { roles: ['read'] });

    // Long enough that a secret lies across each place where the result is cut.
    outside.tools.look = ({ headers }) => `${headers['x-both']} DB_PASSWORD=planted-pattern `.repeat(3000);
    outside.tools.pay = ({ headers }) => ({ status: 502, body: `${headers['x-both']}` });
    const task = outside.task({ calls: [['look'], ['careless'], ['pay']] }, answer('ok'));
    const run = await own.submit(task, { agent: 'free' });
    for (const approval of await own.pending(run, 2)) await own.decide(approval, { decision: 'abandon' });
    await own.reach(run, 'completed');
    await own.logged(/unhandled rejection/);
    await own.kill('SIGTERM');
    expect(outside.hits.map(({ headers }) => headers['x-both'])).toEqual(
      Array(2).fill(`${SECRETS.env} ${SECRETS.vault}`),
    );

    const files = readdirSync(join(own.dir, '.perdure'), { recursive: true, withFileTypes: true }).filter(
      (entry) => entry.isFile(),
    );
    const places: Record<string, string> = {
      ...Object.fromEntries(
        files.map(({ parentPath, name }) => [name, readFileSync(join(parentPath, name), 'latin1')]),
      ),
      log: own.stdout + own.stderr,
      model: JSON.stringify(task.requests),
      dump: own.env.DATABASE_URL ? await dump(own.env.DATABASE_URL) : '',
    };
    expect(
      Object.keys(places).filter(
        (place) => /planted-|quince|damson/.test(places[place]!) || places[place]!.includes(key),
      ),
    ).toEqual([]);
    expect([
      places['temporal.db']! + places['temporal.db-wal'],
      places.dump! + places['perdure.db'],
      places.log,
    ]).toEqual([run.id, '[redacted]', '[redacted]'].map((text) => expect.stringContaining(text)));
  });
});

async function dump(url: string): Promise<string> {
  const client = new pg.Client(url);
  await client.connect();
  const tables = (await client.query("select tablename from pg_tables where schemaname = 'public'")).rows;
  let text = '';
  for (const { tablename } of tables)
    text += JSON.stringify((await client.query(`select * from "${tablename}"`)).rows);
  await client.end();
  return text;
}
