import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { gunzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from '@jest/globals';
import { Webhook } from 'standardwebhooks';
import { NARROW, NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, sees } from '../support/console.js';
import { type Database, createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { siteServer } from '../support/site.js';
import { until } from '../support/until.js';

const outside = useOutside();
const SECRET = `whsec_${Buffer.from('thirty-two bytes of test secret!').toString('base64')}`;
const PUBLIC_URL = 'https://perdure.example.invalid';

/** A service whose webhooks carry links, and the receiver of those. */
function useLinks(database: Database) {
  const defer = useCleanup(afterAll);
  const received: { path: string; headers: any; body: string }[] = [];
  const receiver = { url: '' };
  const service = useService(outside, async ({ config, env }) => {
    const site = await siteServer(defer)(async (request, response) => {
      received.push({ path: request.url!, headers: request.headers, body: await readText(request) });
      response.writeHead(204).end();
    });
    receiver.url = site.url;
    Object.assign(env, { SECRET, DATABASE_URL: await createDatabase(database, defer) });
    if (env.DATABASE_URL) env.PERDURE_VAULT_KEY = Buffer.alloc(32, 7).toString('base64');
    config.tools.refund = {
      ...config.tools.pay,
      bind: { customer: '${context.customer}' },
      show: ['customer'],
      preview: 'Refunds ${arguments.n} to ${context.customer}.',
    };
    config.agents.refunder = { model: 'small', tools: ['refund'] };
    const { clerk } = config.agents;
    Object.assign(config.agents, {
      strict: { ...clerk, approval: { ask: [{ tool: 'pay', approvers: ['finance'] }] } },
      separate: { ...clerk, approval: { separate_approver: true } },
      hasty: { ...clerk, approval: { timeout: '5s' } },
    });
    const events = ['approval.requested'];
    Object.assign(config, {
      public_url: `${PUBLIC_URL}/`,
      outbound: { allow: [site.host] },
      secrets: { signing: { env: 'SECRET' } },
      webhooks: {
        mail: {
          url: `${site.url}/mail`,
          secret: 'signing',
          events,
          links_for: ['finance', 'support', 'reader', 'leaver'],
        },
        chat: { url: `${site.url}/chat`, format: 'slack', events, links_for: ['finance'] },
        plain: { url: `${site.url}/plain`, secret: 'signing' },
      },
    });
  });
  const makeKey = (name: string, roles = ['approve'], tenant?: string) =>
    service.post('/v1/keys', { name, roles, tenant });
  const keys: Record<string, any> = {};
  beforeAll(async () => {
    keys.finance = await makeKey('finance');
    keys.support = await makeKey('support', ['read', 'submit', 'approve']);
    keys.reader = await makeKey('reader', ['read']);
  });
  const sentTo = (path: string, { id }: { id: string }, index = 0) =>
    until(
      `a delivery to ${path}`,
      () => received.filter((each) => each.path === path && each.body.includes(id))[index],
    );

  async function ask(
    agent = 'clerk',
    reply: Reply = use('pay', { n: 250 }),
    headers?: Record<string, string>,
  ) {
    const task = outside.task(reply, answer('ok'));
    const run = await service.post(
      '/v1/runs',
      { agent, input: task.input, context: { customer: 'cus_42' } },
      headers,
    );
    const mail = await sentTo('/mail', run);
    const { data } = new Webhook(SECRET).verify(mail.body, mail.headers) as any;
    return { task, run, approval: data.approval, links: data.links, withheld: data.withheld_links };
  }
  /** The link, at the address that the service really has. */
  const local = (link: string) => link.replace(PUBLIC_URL, service.url);
  const statusOf = async ({ id }: any) => (await service.get(`/v1/approvals/${id}`)).status;
  return { service, receiver, keys, makeKey, sentTo, ask, local, statusOf };
}

const tokenOf = (link: string) => new URL(link).hash.slice(1);
const as = ({ key }: { key: string }) => ({ authorization: `Bearer ${key}` });

describeEachDatabase((database) => {
  const { service, receiver, keys, makeKey, sentTo, ask, local, statusOf } = useLinks(database);
  const send = (route: string, link: string, fields = {}) =>
    service.request(
      'POST',
      `/v1/approval-links/${route}`,
      { token: tokenOf(link), ...fields },
      { authorization: '' },
    );
  const approve = (link: string) => send('decide', link, { decision: 'approve' });

  test('a link decides as its approver’s key, and the approval and the audit trail say so', async () => {
    const { run, approval, links } = await ask();
    expect(links.finance).toMatch(/^https:\/\/perdure\.example\.invalid\/decide#apr_/);
    expect((await approve(links.finance)).json.outcome).toBe('Approved by finance from a link.');
    await service.reach(run, 'completed');
    expect(outside.hits.map(({ args }) => args)).toEqual([{ n: 250 }]);
    expect(await service.get(`/v1/approvals/${approval.id}`)).toMatchObject({ key: 'finance', via: 'link' });
    expect((await service.get(`/v1/audit?run_id=${run.id}&source=person`)).data).toMatchObject([
      { key: 'finance', key_id: keys.finance.id, data: { verdict: 'approve', via: 'link' } },
    ]);
  });

  test('fetching a link, as a mail scanner does, decides nothing and gets nothing of the approval', async () => {
    const { approval, links } = await ask();
    for (const method of ['GET', 'HEAD']) {
      const response = await fetch(local(links.finance), { method });
      expect(response.status).toBe(200);
      expect(response.headers.get('referrer-policy')).toBe('no-referrer');
      expect(response.headers.get('content-security-policy')).toContain("frame-ancestors 'none'");
      expect(await response.text()).not.toMatch(/250|apr_/);
    }
    expect((await send('open', links.finance)).json.request.approver).toBe('finance');
    expect(await statusOf(approval)).toBe('pending');
  });

  test('once the approval has ended, each of its links shows only the outcome and decides nothing', async () => {
    const { links } = await ask();
    await send('decide', links.support, { decision: 'deny', text: 'The customer is in arrears.' });
    const outcome = 'Denied by support from a link.';
    expect((await send('open', links.finance)).json).toEqual({ status: 'decided', outcome, request: null });
    expect((await approve(links.finance)).status).toBe(409);
    expect(outside.hits).toEqual([]);
  });

  test('a link ends when its run is cancelled', async () => {
    const { run, links } = await ask();
    await service.post(`/v1/runs/${run.id}/cancel`);
    await service.reach(run, 'cancelled');
    expect((await send('open', links.finance)).json).toMatchObject({ status: 'cancelled', request: null });
    expect((await approve(links.finance)).status).toBe(409);
  });

  test('a link ends when its approval expires', async () => {
    const { run, links } = await ask('hasty');
    await service.reach(run, 'completed');
    expect((await send('open', links.finance)).json).toMatchObject({ status: 'expired', request: null });
    expect((await approve(links.finance)).status).toBe(409);
  });

  test('only those who may decide get a link, and the webhook says why the others do not', async () => {
    const { links, withheld } = await ask('strict');
    expect(Object.keys(links)).toEqual(['finance']);
    expect(withheld).toEqual({
      support: 'Only these keys may decide this call: finance.',
      reader: 'The key "reader" lacks the role "approve".',
      leaver: expect.stringContaining('has no key named "leaver"'),
    });
  });

  test('a link ends with its key, even if another key takes the name', async () => {
    const key = await makeKey('leaver');
    const { approval, links } = await ask();
    await service.request('DELETE', `/v1/keys/${key.id}`);
    await makeKey('leaver');
    expect((await send('open', links.leaver)).json).toMatchObject({
      status: 403,
      detail: expect.stringMatching(/revoked/),
    });
    expect((await approve(links.leaver)).status).toBe(403);
    expect(await statusOf(approval)).toBe('pending');
  });

  test('under separate_approver, a link is refused once its key has steered the run', async () => {
    const { run, links } = await ask('separate');
    await service.post(`/v1/runs/${run.id}/messages`, { input: 'Hurry.' }, as(keys.support));
    expect((await approve(links.support)).json.detail).toMatch(/another key/);
    expect((await send('decide', links.finance, { decision: 'deny' })).status).toBe(200);
  });

  test('a token is good for no other approval, key or route', async () => {
    const [mine, other] = [await ask(), await ask()];
    const link: string = mine.links.support;
    const { signal_token } = await service.get(`/v1/approvals/${mine.approval.id}`, as(keys.support));
    for (const changed of [
      link.replace(mine.approval.id, other.approval.id),
      link.replace(keys.support.id, keys.finance.id),
      link.slice(0, -1),
      `${PUBLIC_URL}/decide#${mine.approval.id}.${signal_token}`,
    ])
      expect((await approve(changed)).json).toMatchObject({
        status: 404,
        detail: expect.stringMatching(/not valid/),
      });
    expect((await service.request('GET', '/v1/runs', undefined, as({ key: tokenOf(link) }))).status).toBe(
      401,
    );
    expect(await statusOf(mine.approval)).toBe('pending');
    expect(await statusOf(other.approval)).toBe('pending');
  });

  test.each([{ arguments: { n: 90_000 } }, { for_rest_of_run: true }, { actor: 'somebody else' }])(
    'a link cannot send %j',
    async (more) => {
      const { links } = await ask();
      expect((await send('decide', links.finance, { decision: 'approve', ...more })).status).toBe(422);
    },
  );

  test('a call that is too long for the page can be denied, and cannot be approved', async () => {
    const { links } = await ask('clerk', use('pay', { note: 'x'.repeat(100_001) }));
    const opened = await send('open', links.finance);
    expect(opened.json.request).toMatchObject({ is_whole: false, choices: [{ decision: 'deny' }] });
    expect(opened.text).not.toContain('xxx');
    expect((await approve(links.finance)).json.detail).toMatch(/in the console/);
    expect((await send('decide', links.finance, { decision: 'deny' })).status).toBe(200);
  });

  test('a token is in nothing that the service stores, logs, shows or sends elsewhere', async () => {
    const { run, links } = await ask();
    const signature = tokenOf(links.finance).split('.')[2]!;
    await approve(links.finance);
    await service.reach(run, 'completed');
    const paths = ['', '/events', '/steps', '/export'].map((path) => `/v1/runs/${run.id}${path}`);
    for (const path of [...paths, '/v1/approvals', '/v1/deliveries', '/v1/audit'])
      expect(JSON.stringify(await service.get(path))).not.toContain(signature);
    expect((await sentTo('/plain', run)).body).not.toMatch(/links|decide#/);
    expect(service.stderr + service.stdout).not.toContain(signature);

    expect(await service.command('backup', 'saved')).toMatchObject({ code: 0 });
    const tables = readdirSync(join(service.dir, 'saved/tables'))
      .map((file) => gunzipSync(readFileSync(join(service.dir, 'saved/tables', file))))
      .join('');
    expect(tables).toContain('approval.requested');
    expect(tables).not.toContain(signature);
  });

  test('a delivery that is sent again after the approval has ended has no link', async () => {
    const { run, links } = await ask();
    await approve(links.finance);
    await service.reach(run, 'completed');
    const [delivery] = (await service.get(`/v1/deliveries?run_id=${run.id}&webhook=mail`)).data;
    await service.post(`/v1/deliveries/${delivery.id}/retry`);
    const { data } = JSON.parse((await sentTo('/mail', run, 1)).body);
    expect(data.links).toEqual({});
    expect(data.withheld_links.finance).toBe('Approved by finance from a link.');
  });

  test('a webhook in Slack’s format has the link in its text', async () => {
    const { approval, links } = await ask();
    const { text } = JSON.parse((await sentTo('/chat', approval)).body);
    expect(text.split('\n').at(-1)).toBe(`<${links.finance}|Decide as finance>`);
  });

  describe('a tenant’s own webhook', () => {
    test('carries links for that tenant’s keys, and its making is audited with their names', async () => {
      const admin = await makeKey('owner', ['admin'], 'acme');
      await service.post('/v1/webhooks', { url: `${receiver.url}/acme`, links_for: ['owner'] }, as(admin));
      const { run, withheld } = await ask('clerk', undefined, as(admin));
      expect(withheld.finance).toMatch(/"acme" has no key named "finance"/);
      const { links } = JSON.parse((await sentTo('/acme', run)).body).data;
      expect((await send('decide', links.owner, { decision: 'deny' })).json.outcome).toBe(
        'Denied by owner from a link.',
      );
      const [created] = (await service.get('/v1/audit?type=webhook.created', as(admin))).data;
      expect(created.data.links_for).toEqual(['owner']);
    });

    test.each([
      [{ links_for: ['finanse'] }, 'links_for: The tenant "default" has no key named "finanse"'],
      [{ links_for: ['reader'] }, 'links_for: The key "reader" lacks the role "approve".'],
      [{ links_for: ['finance'], events: ['run.failed'] }, 'add that to "events"'],
    ])('is refused with %j', async (fields, why) => {
      const { json } = await service.request('POST', '/v1/webhooks', {
        url: `${receiver.url}/no`,
        ...fields,
      });
      expect(json).toMatchObject({ status: 422, detail: expect.stringContaining(why) });
    });
  });
});

describeUnless(NO_CHROMIUM, 'the page', () => {
  const { service, ask, local, statusOf } = useLinks('SQLite');
  const open = useBrowser();
  const onPhone = (link: string) => open(local(link), { viewport: NARROW, hasTouch: true });

  test('shows the call as text, and approves it only once that is confirmed', async () => {
    const note = '<img src=x onerror=alert(1)> **now** https://evil.example/pay\u202e';
    const said = 'The customer was charged twice, so I will refund the second charge.';
    const args = { n: 250, note, lines: [{ sku: 'A-1', count: 2 }], memo: '' };
    const { task, run, approval, links } = await ask('refunder', { text: said, calls: [['refund', args]] });
    const page = await onPhone(links.finance);
    const sent: string[] = [];
    page.on('request', (request) =>
      sent.push(request.url().split('#')[0] + JSON.stringify(request.headers())),
    );
    await page.reload();
    await sees(page, note.replace('\u202e', '\\u{202e}'));
    for (const words of [
      'Asked by refunder.',
      task.input,
      said,
      approval.why,
      /^cus_42$/,
      'Refunds 250 to cus_42.',
    ])
      await sees(page, words);
    expect(await page.locator('a, img').allTextContents()).toEqual(['Open it in the console']);
    await inspect(page, 'link');

    await button(page, 'Approve').dblclick();
    await sees(page, 'The call is made as shown.');
    await inspect(page, 'link-confirm');
    expect(await statusOf(approval)).toBe('pending');
    await button(page, 'Confirm: approve').tap();
    await sees(page, 'Approved by finance from a link.');
    await service.reach(run, 'completed');
    expect(outside.hits.map((hit) => hit.args)).toEqual([{ ...args, customer: 'cus_42' }]);
    expect(sent.length).toBeGreaterThan(3);
    expect(sent.join()).not.toContain(tokenOf(links.finance));

    await page.reload();
    await sees(page, 'This approval has ended');
    expect(await page.locator('main').innerText()).toMatch(
      /^This approval has ended\s+Approved by finance from a link\.$/,
    );
    await inspect(page, 'link-ended');
  });

  test('takes an answer, and keeps it through a failure of the network', async () => {
    const { task, run, links } = await ask('clerk', use('ask_human', { question: 'Which account?' }));
    const page = await onPhone(links.finance);
    await sees(page, 'Which account?');
    await button(page, 'Send the answer').tap();
    await sees(page, 'Write an answer first.');
    await page.getByLabel('Your answer').fill('The second.');
    await page.context().setOffline(true);
    await button(page, 'Send the answer').tap();
    await sees(page, 'The service did not answer.');
    await inspect(page, 'link-question');
    await page.context().setOffline(false);
    await button(page, 'Send the answer').tap();
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(['The second.']);
  });

  test('settles an unknown outcome', async () => {
    outside.tools.pay = () => ({ reset: true });
    const { run, links } = await ask('free');
    const page = await onPhone(links.finance);
    await button(page, 'It took effect').tap();
    await inspect(page, 'link-unknown');
    await button(page, 'Confirm: it took effect').tap();
    await service.reach(run, 'completed');
    expect(outside.hits).toHaveLength(1);
  });

  test('tells the loser of a race who won', async () => {
    const { run, approval, links } = await ask();
    const page = await onPhone(links.finance);
    await button(page, 'Deny').waitFor();
    await service.decide(approval, { decision: 'approve' });
    await service.reach(run, 'completed');
    await button(page, 'Deny').tap();
    await sees(page, 'This had already ended');
    await sees(page, 'Approved by admin in the console or over the API.');
  });

  test('decides the approval of the latest link that was opened in its tab', async () => {
    const [first, second] = [await ask(), await ask('clerk', use('pay', { note: 'the second call' }))];
    const page = await onPhone(first.links.finance);
    await button(page, 'Deny').waitFor();
    await page.goto(local(second.links.finance));
    await sees(page, 'the second call');
    await button(page, 'Deny').tap();
    await service.reach(second.run, 'completed');
    expect(await statusOf(first.approval)).toBe('pending');
  });

  test('says so if the link was cut short', async () => {
    const page = await onPhone((await ask()).links.finance.slice(0, -5));
    await sees(page, 'This link is not valid. Check that all of it was copied.');
    await inspect(page, 'link-invalid');
  });
});
