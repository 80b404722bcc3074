import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { afterAll, describe, expect, test } from '@jest/globals';
import { Webhook } from 'standardwebhooks';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, toolsOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const SECRET = `whsec_${Buffer.from('thirty-two bytes of test secret!').toString('base64')}`;
const received: { path: string; headers: any; body: string }[] = [];
const statusOf: Record<string, number> = {};
let receiver = '';

const service = useService(outside, async (service) => {
  const { config, env } = service;
  const server = createServer(async (request, response) => {
    received.push({ path: request.url!, headers: request.headers, body: await text(request) });
    response.writeHead(statusOf[request.url!] ?? 204).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  receiver = `http://127.0.0.1:${(server.address() as any).port}`;

  Object.assign(env, { SIGNING: SECRET, SLACK: `${receiver}/slack` });
  config.secrets = { signing: { env: 'SIGNING' }, slack: { env: 'SLACK' } };
  config.public_url = 'https://perdure.example.invalid/';
  config.outbound = { allow: [new URL(receiver).host] };
  config.agents.watched = { ...config.agents.clerk, delegates: ['clerk'] };
  config.webhooks = {
    ops: {
      url: `${receiver}/ops`,
      secret: 'signing',
      agents: ['watched'],
      retry_after: Array(50).fill('500ms'),
    },
    chat: { url: '${secret:slack}', format: 'slack', agents: ['watched'], events: ['approval.requested'] },
  };
  config.triggers = {
    orders: {
      agent: 'clerk',
      secret: 'signing',
      when: { 'body.kind': 'order' },
      input: 'Handle ${body.text}',
      context: { id: '${body.id}' },
    },
    issues: { agent: 'clerk', secret: 'signing', scheme: 'github' },
  };

  const paths: Record<string, object> = {
    '/tool/pay': {
      post: {
        operationId: 'refundInvoice',
        summary: 'Give a customer their money back',
        parameters: [{ name: 'amount', in: 'query', schema: { type: 'number' } }],
      },
    },
  };
  for (let n = 0; n < 3000; n++)
    paths[`/tool/thing${n}`] = { get: { operationId: `things/get${n}`, summary: `Read thing number ${n}` } };
  service.write('huge.json', JSON.stringify({ openapi: '3.1.0', paths }));
  config.apis = { huge: { spec: 'huge.json', base_url: outside.url } };
  const requestBody = { content: { 'text/csv': { schema: { type: 'string', format: 'binary' } } } };
  const put = { operationId: 'store', requestBody };
  service.write('drive.json', JSON.stringify({ openapi: '3.0.3', paths: { '/drive': { put } } }));
  config.apis.drive = { spec: 'drive.json', base_url: receiver };
  config.agents.filer = {
    model: 'small',
    tools: ['write_file', 'drive__store'],
    approval: { policy: 'auto' },
  };
  config.agents.wide = {
    model: 'small',
    tools: ['huge__*'],
    approval: { deny: [{ tool: 'huge__refundInvoice', when: { amount: { minimum: 100 } } }] },
  };
});

test('among thousands of operations the model searches, and each call is judged as the operation that it is', async () => {
  const endpoint = (name: string, args = {}): [string, object] => [
    'call_endpoint',
    { name, arguments: args },
  ];
  const task = outside.task(
    use('search_tools', { query: 'refund an invoice' }),
    {
      calls: [
        endpoint('huge__things/get7'),
        endpoint('huge__refundInvoice', { amount: 500 }),
        endpoint('huge__refundInvoice', { amount: 5 }),
        endpoint('nope'),
      ],
    },
    answer('ok'),
  );
  const run = await service.submit(task, { agent: 'wide' });
  expect(await approveNext(service, run)).toMatchObject({
    tool: 'huge__refundInvoice',
    arguments: { amount: 5 },
  });
  await service.reach(run, 'completed');
  expect(toolsOf(task.last)).toEqual(['search_tools', 'call_endpoint']);
  expect(task.last.results).toEqual(
    [/^{"name":"huge__refundInvoice"/, /thing7 did/, /a rule denies/, /pay did/, /no such endpoint/].map(
      (words) => expect.stringMatching(words),
    ),
  );
  expect(outside.hits.map(({ url }) => url)).toEqual(['/tool/thing7', '/tool/pay?amount=5']);
});

test('an operation uploads the file that an earlier call of the same turn wrote', async () => {
  const calls: [string, object][] = [
    ['write_file', { path: 'bills.csv', content: 'total\n5\n' }],
    ['drive__store', { body: { workspace_file: 'bills.csv' } }],
  ];
  await service.complete(outside.task({ calls }, answer('ok')), { agent: 'filer' });
  expect(received.filter(({ path }) => path === '/drive')).toMatchObject([
    { headers: { 'content-type': 'text/csv' }, body: 'total\n5\n' },
  ]);
});

describe('webhooks out', () => {
  const sentTo = (path: string, run: any) =>
    received.filter((each) => each.path === path && each.body.includes(run.id));
  const deliveriesOf = async (run: any, headers?: any) =>
    (await service.get(`/v1/deliveries?run_id=${run.id}`, headers)).data;

  test('a sub-agent’s approval, a spent budget and the end are each sent once and signed, and Slack gets a link', async () => {
    const helper = outside.task(use('pay', { note: '<!channel> ```' }), answer('ok'));
    const run = await service.submit(
      outside.task(use('delegate', { task: helper.input }), answer('all paid')),
      { agent: 'watched', budget: { max_turns: 1 } },
    );
    const { id } = await approveNext(service, run);
    await until('the budget to run out', () => sentTo('/ops', run).length === 2);
    await service.post(`/v1/runs/${run.id}/budget`, { max_turns: 5 });
    await until('the end', () => sentTo('/ops', run).length === 3);
    const events: any[] = sentTo('/ops', run).map(({ body, headers }) =>
      new Webhook(SECRET).verify(body, headers),
    );
    expect(events.sort((a, b) => a.type.localeCompare(b.type))).toMatchObject([
      { type: 'approval.requested', data: { run: { id: run.id }, approval: { id, tool: 'pay' } } },
      { type: 'budget.exhausted', data: { limit: 'max_turns' } },
      { type: 'run.completed', data: { output: 'all paid' } },
    ]);
    const { text } = JSON.parse(
      (await until('Slack’s', () => received.find(({ path }) => path === '/slack'))).body,
    );
    expect(text).toBe(
      `*watched* asks to use pay.\n\`\`\`{"note":"&lt;!channel&gt; ˋˋˋ"}\`\`\`\n<https://perdure.example.invalid/#/approvals/${id}|Decide>`,
    );
  });

  test('a delivery is retried across a crash under one id, and logged', async () => {
    statusOf['/ops'] = 503;
    const run = await service.complete(outside.task(answer('x'.repeat(20_000))), { agent: 'watched' });
    await until('an attempt', async () => (await deliveriesOf(run))[0]?.attempts.length);
    await service.kill();
    delete statusOf['/ops'];
    await service.start();
    const delivery = await until('the delivery', async () =>
      (await deliveriesOf(run)).find(({ status }: any) => status === 'delivered'),
    );
    expect([delivery.attempts[0].status, delivery.attempts.at(-1).status]).toEqual([503, 204]);
    expect([...new Set(sentTo('/ops', run).map(({ headers }) => headers['webhook-id']))]).toEqual([
      delivery.id,
    ]);
    expect(JSON.parse(sentTo('/ops', run)[0]!.body).data.omitted).toEqual(['output']);
  });

  test('a tenant’s own webhook gets only its runs, cannot lead to an unlisted private address, and can be sent again', async () => {
    const acme = {
      authorization: `Bearer ${(await service.post('/v1/keys', { tenant: 'acme', roles: ['admin'] })).key}`,
    };
    expect(
      (await service.request('POST', '/v1/webhooks', { url: `${outside.url}/tool/look` }, acme)).json.detail,
    ).toMatch(/loopback or private/);
    statusOf['/acme'] = 410;
    const { secret } = await service.post('/v1/webhooks', { url: `${receiver}/acme` }, acme);
    expect(JSON.stringify(await service.get('/v1/webhooks', acme))).not.toMatch(/whsec|\/acme/);
    const foreign = await service.complete(outside.task(answer('ok')));
    const run = await service.post(
      '/v1/runs',
      { agent: 'watched', input: outside.task(answer('ok')).input },
      acme,
    );
    const [failed, ...others] = await until('it to be given up', async () =>
      ((all) => all[0]?.status === 'failed' && all)(await deliveriesOf(run, acme)),
    );
    delete statusOf['/acme'];
    await service.post(`/v1/deliveries/${failed.id}/retry`, {}, acme);
    const { body, headers } = await until('the second', () => sentTo('/acme', run)[1]);
    expect([new Webhook(secret).verify(body, headers), others, sentTo('/acme', foreign)]).toMatchObject([
      { type: 'run.completed' },
      [],
      [],
    ]);
  });
});

describe('webhooks in', () => {
  const send = (name: string, body: string, headers: object) =>
    service.request('POST', `/v1/triggers/${name}`, body, { authorization: '', ...headers });
  const signed = (id: string, body: string, at = new Date()) => ({
    'webhook-id': id,
    'webhook-timestamp': String(Math.floor(at.getTime() / 1000)),
    'webhook-signature': new Webhook(SECRET).sign(id, at, body),
  });

  test('a signed request starts one run however often it comes, and no other request starts any', async () => {
    const task = outside.task(answer('ok'));
    const body = `{ "kind": "order", "id": 7,\r\n "text": "${task.input} \${context.id} é" }`;
    const replies = await Promise.all([1, 2, 3].map(() => send('orders', body, signed('msg_1', body))));
    const ids = [...new Set(replies.map(({ json }) => json.run_id))];
    expect((await service.reach({ id: ids[0] }, 'completed')).metadata).toEqual({ trigger: 'orders' });
    expect([ids.length, task.last.userTexts]).toEqual([1, [`Handle ${task.input} \${context.id} é`]]);

    const refused = [
      send('orders', `${body} `, signed('msg_2', body)),
      send('orders', body, signed('msg_2', body, new Date(Date.now() - 3_600_000))),
      send('orders', body, {}),
      send('nope', body, signed('msg_2', body)),
    ];
    expect((await Promise.all(refused)).map(({ status }) => status)).toEqual([401, 401, 401, 401]);
    expect((await send('orders', '{"kind": "ping"}', signed('msg_3', '{"kind": "ping"}'))).json).toEqual({
      run_id: null,
    });
    expect((await service.get('/v1/runs?metadata.trigger=orders')).data).toHaveLength(1);
  });

  test('a signed body that is not UTF-8 is refused with the cause', async () => {
    const body = Buffer.from('{"title": "Müller"}', 'latin1');
    const { json } = await service.request('POST', '/v1/triggers/issues', body, {
      'x-hub-signature-256': `sha256=${createHmac('sha256', SECRET).update(body).digest('hex')}`,
    });
    expect(json).toMatchObject({ status: 400, detail: expect.stringMatching(/not valid UTF-8/) });
  });

  test('GitHub’s signature is taken, and a new delivery id does not make an old body new', async () => {
    const body = JSON.stringify({ title: outside.task(answer('ok')).input });
    const signature = {
      'x-hub-signature-256': `sha256=${createHmac('sha256', SECRET).update(body).digest('hex')}`,
    };
    const [first, second] = [
      await send('issues', body, { ...signature, 'x-github-delivery': 'a' }),
      await send('issues', body, { ...signature, 'x-github-delivery': 'b' }),
    ];
    await service.reach({ id: first.json.run_id }, 'completed');
    expect([second.json, (await send('issues', `${body} `, signature)).status]).toEqual([first.json, 401]);
  });
});

describe('a schedule', () => {
  const put = (name: string, body: object) => service.request('PUT', `/v1/schedules/${name}`, body);
  const firesOf = async (name: string): Promise<any[]> =>
    (await service.get(`/v1/schedules/${name}/fires`)).data.reverse();
  const everySecond = (input: string, more: object = {}) => ({
    cron: '* * * * * *',
    run: { agent: 'clerk', input },
    ...more,
  });
  const inTemporal = async (name: string) => {
    const handle = (await service.temporal()).schedule.getHandle(
      `${(await service.get('/v1/system')).temporal.task_queue}.default.${name}`,
    );
    await until('Temporal to have it', () => handle.describe().catch(() => false));
    return handle;
  };

  test('skips while its last run waits, or replaces that, and ends when it is deleted', async () => {
    const { input } = outside.task(use('pay'), answer('ok'));
    await Promise.all([
      put('skips', everySecond(input)),
      put('replaces', everySecond(input, { overlap: 'replace' })),
    ]);
    const handle = await inTemporal('skips');
    await until('a time to be skipped', async () => (await firesOf('skips')).length > 1);
    const [first, ...others] = await firesOf('skips');
    expect(others.filter(({ run_id }) => run_id !== null)).toEqual([]);
    await approveNext(service, { id: first.run_id });
    await until('its next run', async () => (await firesOf('skips')).slice(1).some(({ run_id }) => run_id));

    await until('a second run', async () => (await firesOf('replaces'))[1]?.run_id);
    expect((await service.get(`/v1/runs/${(await firesOf('replaces'))[0].run_id}`)).status).toBe('cancelled');
    for (const name of ['skips', 'replaces']) await service.request('DELETE', `/v1/schedules/${name}`);
    await until('Temporal to drop it', () =>
      handle.describe().then(
        () => false,
        () => true,
      ),
    );
  });

  /** Its first run, which then waits for an approval. */
  async function parkRunOf(name: string, more: object = {}) {
    await put(name, everySecond(outside.task(use('pay'), answer('ok')).input, more));
    const run = { id: await until('a run', async () => (await firesOf(name))[0]?.run_id) };
    await service.pending(run);
    return run;
  }
  const pause = (name: string) => service.request('PATCH', `/v1/schedules/${name}`, { paused: true });

  test('says which run holds it up, for each time that it skips', async () => {
    const run = await parkRunOf('held');
    const skipped = `Its last run, ${run.id}, was waiting for approval.`;
    await until('a skip', async () => (await service.get('/v1/schedules/held')).last_skipped === skipped);
    await pause('held');
    expect((await firesOf('held')).at(-1)).toMatchObject({ run_id: null, skipped });
  });

  test('lets a top-up go only as far as its total', async () => {
    const run = await parkRunOf('topped', { max_total_usd: 8 });
    await pause('topped');
    const topUp = async (max_usd: number | null) =>
      (await service.request('POST', `/v1/runs/${run.id}/budget`, { max_usd })).status;
    expect(await topUp(9)).toBe(422);
    expect(await topUp(null)).toBe(422);
    expect(await topUp(7)).toBeLessThan(300);
    expect((await service.get('/v1/schedules/topped')).total_usd).toBe(7);
  });

  test('counts a replay of one of its runs towards its total', async () => {
    const run = await parkRunOf('replayed', { max_total_usd: 8 });
    await pause('replayed');
    const replay = await service.replay(run, { from_step: 1 });
    expect(replay.budget.max_usd).toBe(3);
    const again = await service.request('POST', `/v1/runs/${run.id}/replay`, { from_step: 1 });
    expect(again.json.detail).toMatch(/has spent its max_total_usd/);

    await service.post(`/v1/runs/${replay.id}/cancel`);
    const { usage } = await service.reach(replay, 'cancelled');
    expect((await service.get('/v1/schedules/replayed')).total_usd).toBeCloseTo(5 + usage.cost_usd, 9);
  });

  test('never spends more than its total, over all of its runs', async () => {
    const task = outside.task({ text: 'ok', outputTokens: 1000 });
    await put('capped', everySecond(task.input, { overlap: 'allow', max_total_usd: 0.028 }));
    await until(
      'it to run dry',
      async () =>
        task.requests.length === 2 &&
        /max_total_usd/.test((await firesOf('capped')).at(-1).skipped) &&
        (await service.get('/v1/schedules/capped')).total_usd < 0.025,
    );
    const { json } = await service.request('PATCH', '/v1/schedules/capped', { paused: true });
    expect([json.next_run_at, json.total_usd]).toEqual([null, expect.closeTo(task.billedUsd, 9)]);
    expect(task.billedUsd).toBeLessThanOrEqual(0.028);
  });

  test('comes due in its time zone, on either kind of day, and what could never run is refused', async () => {
    const { json } = await put('monthly', {
      cron: '30 9 13 * fri',
      time_zone: 'asia/tokyo',
      run: { agent: 'clerk', input: 'x', context: { hidden: 1 } },
    });
    const times = (await (await inTemporal('monthly')).describe()).info.nextActionTimes;
    expect(times[0]!.toISOString()).toBe(json.next_run_at);
    expect(
      times.map((time) => [
        time.toISOString().slice(11, 16),
        time.getUTCDate() === 13 || time.getUTCDay() === 5,
      ]),
    ).toEqual(times.map(() => ['00:30', true]));
    expect([times.some((time) => time.getUTCDate() !== 13), json.run.context]).toEqual([true, undefined]);

    const refusalOf = async (body: object) =>
      (await put('bad', { ...everySecond('x'), ...body })).json.detail;
    expect(await refusalOf({ cron: '61 * * * *' })).toMatch(/^cron: /);
    expect(await refusalOf({ cron: '0 0 30 2 *' })).toMatch(/never come due/);
    expect(await refusalOf({ cron: '0 0 L * *' })).toMatch(/five fields/);
    expect(await refusalOf({ time_zone: 'Mars/Olympus' })).toMatch(/time zone/);
    expect(await refusalOf({ run: { agent: 'nobody', input: 'x' } })).toMatch(/no agent named/);
  });
});
