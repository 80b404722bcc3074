import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { NARROW, NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, link, loseReply, sees, signingIn } from '../support/console.js';
import { useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

describeUnless(NO_CHROMIUM, 'in the console', () => {
  const outside = useOutside();
  const service = useService(outside, ({ config }) => {
    config.agents.boss = { model: 'small', delegates: ['free'], approval: { policy: 'auto' } };
    config.agents.named = {
      ...config.agents.clerk,
      approval: { ask: [{ tool: 'pay', approvers: ['cfo'] }] },
    };
    config.agents.writer = { model: 'small', tools: ['write_file'] };
  });
  const signedIn = signingIn(service, useBrowser());

  const waiting = async (args: object, fields = {}) => {
    const run = await service.submit(outside.task(use('pay', args), answer('done')), fields);
    return { run, approval: (await service.pending(run))[0] };
  };
  const cancel = (run: { id: string }) => service.post(`/v1/runs/${run.id}/cancel`, {});
  const inputsOf = async (run: { id: string }) =>
    (await service.get(`/v1/runs/${run.id}/messages`)).data.map(({ text }: any) => text);

  describe('a control does what it shows', () => {
    test('a replay runs under the cap in its form', async () => {
      const { run, approval } = await waiting({ n: 1 });
      await service.post(`/v1/runs/${run.id}/budget`, { max_usd: 0.125 });
      await service.decide(approval, { decision: 'deny' });
      await service.reach(run, 'completed');
      const page = await signedIn(`/runs/${run.id}`);
      await sees(page, 'of $0.125');
      await button(page, 'Replay').click();
      await button(page, 'Start the replay').click();
      await link(page, 'The run it replays').waitFor();
      const [id] = (await service.get(`/v1/runs/${run.id}`)).replayed_by;
      expect((await cancel({ id })).budget.max_usd).toBe(0.125);
    });

    test('a top-up on a sub-agent’s page goes to its root', async () => {
      const part = outside.task(never);
      const run = await service.submit(outside.task(use('delegate', { agent: 'free', task: part.input })), {
        agent: 'boss',
      });
      const child = await until('the sub-agent', async () => (await service.steps(run))[1]?.child_run_id);
      const page = await signedIn(`/runs/${child}`);
      await button(page, 'Change limits').click();
      await page.getByLabel('Dollars').fill('7');
      await button(page, 'Set limits').click();
      await page.getByRole('dialog').waitFor({ state: 'detached' });
      expect((await cancel(run)).budget.max_usd).toBe(7);
    });

    test('no options are offered for a message that steers a live run', async () => {
      const { run } = await waiting({ n: 1 });
      const page = await signedIn(`/chat/${run.thread_id}`);
      await page.getByLabel('Steer the run').waitFor();
      expect(await page.getByText('Options').isVisible()).toBe(false);
      await cancel(run);
      await sees(page, 'Options');
    });

    test('the second click of a double click misses a button that the first has put there', async () => {
      const run = { agent: 'free', input: 'Sweep' };
      await service.request('PUT', '/v1/schedules/leap', { cron: '0 0 29 2 *', run });
      const page = await signedIn('/schedules');
      const sent: string[] = [];
      page.on('request', (request) => void (request.method() !== 'GET' && sent.push(request.method())));
      const clickAgain = async (name: string) => {
        await button(page, name).hover();
        await page.mouse.down({ clickCount: 2 });
        await page.mouse.up({ clickCount: 2 });
      };
      await button(page, 'Pause').click();
      await clickAgain('Resume');
      await button(page, 'Delete').click();
      await clickAgain('Delete it');
      await button(page, 'Back').click();
      expect(sent).toEqual(['PATCH']);
      expect((await service.get('/v1/schedules/leap')).paused).toBe(true);
    });

    test('a key that is not among the approvers is told so, and offered no decision', async () => {
      const { run, approval } = await waiting({ n: 1 }, { agent: 'named' });
      const page = await signedIn(`/approvals/${approval.id}`);
      await sees(page, 'It needs one of cfo');
      expect(await page.locator('main').getByRole('button').count()).toBe(0);
      await cancel(run);
    });

    test('a key that may only read is offered no task and no key, at their own addresses either', async () => {
      const { key } = await service.post('/v1/keys', { roles: ['read'] });
      const page = await signedIn('/new', {}, key);
      await sees(page, 'This key lacks the role “submit”');
      await page.goto(`${service.url}/#/keys`);
      await sees(page, 'This needs a key with the role');
      expect(await button(page, 'New key').count()).toBe(0);
    });

    test('a question cannot reorder its own text', async () => {
      const run = await service.submit(outside.task(use('ask_human', { question: 'Pay \u202e001?' })));
      const [{ id }] = await service.pending(run);
      const page = await signedIn(`/approvals/${id}`);
      expect(await page.locator('.approval .prose').innerText()).toBe('Pay \\u{202e}001?');
      await cancel(run);
    });

    test('signing out with no network says that it did not happen', async () => {
      const page = await signedIn('/agents');
      await sees(page, 'clerk');
      await page.route('**/v1/session', (route) => route.abort(), { times: 1 });
      await button(page, 'Sign out').click();
      await sees(page, 'You are still signed in');
      await page.unrouteAll();
      await button(page, 'Sign out').click();
      await page.getByLabel('API key').waitFor();
      expect(await page.getByText('You have been signed out').count()).toBe(0);
    });
  });

  describe('an action whose reply was lost is done once', () => {
    test('a replay', async () => {
      const run = await service.complete(outside.task(answer('done')));
      const page = await signedIn(`/runs/${run.id}`);
      await loseReply(page, 'replay');
      await button(page, 'Replay').click();
      await button(page, 'Start the replay').click();
      await sees(page, 'The service cannot be reached.');
      await button(page, 'Start the replay').click();
      await link(page, 'The run it replays').waitFor();
      expect((await service.get(`/v1/runs/${run.id}`)).replayed_by).toHaveLength(1);
    });

    test('a new key, which is then shown', async () => {
      const page = await signedIn('/keys');
      await loseReply(page, 'v1/keys');
      await button(page, 'New key').click();
      await page.getByLabel('Name').fill('only-one');
      await button(page, 'Make the key').click();
      await sees(page, 'The service cannot be reached.');
      await button(page, 'Make the key').click();
      const key = await page.getByLabel('Copy it now').inputValue();
      expect((await service.get('/v1/session', { authorization: `Bearer ${key}` })).key).toBe('only-one');
      const { data } = await service.get('/v1/keys');
      expect(data.filter(({ name }: any) => name === 'only-one')).toHaveLength(1);
    });

    test('a pause, so that one Resume lifts it', async () => {
      const page = await signedIn('/');
      await loseReply(page, 'v1/pauses');
      await button(page, 'Pause').click();
      await button(page, 'Pause now').click();
      await sees(page, 'The service cannot be reached.');
      await button(page, 'Pause now').click();
      await page.getByRole('dialog').waitFor({ state: 'detached' });
      const { data } = await service.get('/v1/pauses');
      for (const { id } of data) await service.request('DELETE', `/v1/pauses/${id}`);
      expect(data).toHaveLength(1);
    });

    test('a chat’s message, which has started a run by the time that it is sent again', async () => {
      const { thread_id } = await service.complete(outside.task(answer('Hello.'), never));
      const page = await signedIn(`/chat/${thread_id}`);
      await loseReply(page, 'v1/runs');
      await page.getByLabel('Message').fill('Go on');
      await button(page, 'Send').click();
      const field = page.getByLabel('Steer the run');
      await field.waitFor();
      await button(page, 'Send').click();
      await until('the field to empty', async () => (await field.inputValue()) === '');
      const { data: runs } = await service.get(`/v1/runs?thread_id=${thread_id}`);
      expect(runs).toHaveLength(2);
      expect(await inputsOf(runs[0])).toEqual(['Go on']);
      await cancel(runs[0]);
    });

    test('a task, also if the page is reloaded first', async () => {
      const { input } = outside.taskFor('Count the spoons', answer('Twelve.'));
      const page = await signedIn('/new');
      await loseReply(page, 'v1/runs');
      await page.getByLabel('Task').fill(input);
      await button(page, 'Start').click();
      await sees(page, 'The service cannot be reached.');
      await page.reload();
      await sees(page, 'This may have been sent already');
      await button(page, 'Start').click();
      await sees(page, 'Twelve.');
      expect((await service.get('/v1/runs?q=spoons')).data).toHaveLength(1);
    });

    test('a chat’s message that a proxy answered with 504', async () => {
      const { thread_id } = await service.complete(outside.task(answer('Hello.'), never));
      const page = await signedIn(`/chat/${thread_id}`);
      await loseReply(page, 'v1/runs', 504);
      await page.getByLabel('Message').fill('Go on');
      await button(page, 'Send').click();
      const field = page.getByLabel('Steer the run');
      await Promise.all([field.waitFor(), page.getByRole('alert').waitFor()]);
      await button(page, 'Send').click();
      await until('the field to empty', async () => (await field.inputValue()) === '');
      const { data: runs } = await service.get(`/v1/runs?thread_id=${thread_id}`);
      expect(await inputsOf(runs[0])).toEqual(['Go on']);
      await cancel(runs[0]);
    });

    test('a message, though the same words can be sent again on purpose', async () => {
      const { run } = await waiting({ n: 1 });
      const page = await signedIn(`/runs/${run.id}`);
      const field = page.getByLabel('Steer');
      const isEmptied = () => until('the field to empty', async () => (await field.inputValue()) === '');
      await loseReply(page, 'messages');
      await field.fill('Hurry');
      await button(page, 'Send').click();
      await sees(page, 'The service cannot be reached.');
      await button(page, 'Send').click();
      await isEmptied();
      expect((await inputsOf(run)).slice(1)).toEqual(['Hurry']);
      await field.fill('Hurry');
      await button(page, 'Send').click();
      await isEmptied();
      expect((await inputsOf(run)).slice(1)).toEqual(['Hurry', 'Hurry']);

      const send = (input: string) =>
        service.request('POST', `/v1/runs/${run.id}/messages`, { input }, { 'idempotency-key': 'k' });
      await send('One');
      expect((await send('Another')).json.code).toBe('idempotency_conflict');
      await cancel(run);
    });
  });

  describe('text is kept', () => {
    test('a draft, through another page and Back', async () => {
      const { run } = await waiting({ n: 1 });
      const page = await signedIn(`/runs/${run.id}`);
      await page.getByLabel('Steer').fill('Half a thought');
      await link(page, 'New task').click();
      await page.getByLabel('Task').fill('Half a task');
      await page.goBack();
      expect(await page.getByLabel('Steer').inputValue()).toBe('Half a thought');
      await page.goForward();
      await button(page, 'Start').waitFor();
      expect(await page.getByLabel('Task').inputValue()).toBe('Half a task');
      await cancel(run);
    });

    test('a task’s agent and cap, through a reload, but not for the next task', async () => {
      const page = await signedIn('/new');
      await page.getByLabel('Agent').selectOption('free');
      await page.getByLabel('Task').fill(outside.task(answer('Cheaply done.')).input);
      await page.getByText('Options').click();
      await page.getByLabel('Spend at most').fill('0.25');
      await page.reload();
      await button(page, 'Start').click();
      await sees(page, 'Cheaply done.');
      const run = await service.get(`/v1/runs/${page.url().split('/').at(-1)}`);
      expect(run).toMatchObject({ agent: 'free', budget: { max_usd: 0.25 } });
      await link(page, 'New task').click();
      expect(await page.getByLabel('Spend at most').inputValue()).toBe('');
    });

    test('steering whose run ends first, and a replay’s input through Escape', async () => {
      const { run } = await waiting({ n: 1 });
      const page = await signedIn(`/runs/${run.id}`);
      await page.getByLabel('Steer').fill('A long thought');
      await cancel(run);
      await sees(page, 'The run ended while you were writing this');
      await sees(page, 'A long thought');
      await button(page, 'Replay').click();
      await page.getByLabel('Added input').fill('Another');
      await page.keyboard.press('Escape');
      await button(page, 'Replay').click();
      expect(await page.getByLabel('Added input').inputValue()).toBe('Another');
    });

    test('only until signing out, in whichever tab', async () => {
      const page = await signedIn('/new');
      await page.getByLabel('Task').fill('Private');
      const other = await page.context().newPage();
      await other.goto(service.url);
      await button(other, 'Sign out').click();
      await page.getByLabel('API key').fill(API_KEY);
      await button(page, 'Sign in').click();
      expect(await page.getByLabel('Task').inputValue()).toBe('');
    });

    test('what is typed while a message is on its way', async () => {
      const { run } = await waiting({ n: 1 });
      const page = await signedIn(`/chat/${run.thread_id}`);
      const { opened, open } = latch();
      await page.route('**/messages', async (route) => {
        if (route.request().method() === 'POST') await opened;
        await route.continue();
      });
      const field = page.getByLabel('Steer the run');
      await field.fill('First');
      await field.press('Enter');
      await field.pressSequentially('Second');
      open();
      await until('the sent part to go', async () => (await field.inputValue()) === 'Second');
      expect((await inputsOf(run)).slice(1)).toEqual(['First']);
      await cancel(run);
    });

    test('CRLF in an edited argument', async () => {
      const { run, approval } = await waiting({ memo: 'one\r\ntwo\r\n' });
      const page = await signedIn(`/approvals/${approval.id}`);
      await button(page, 'Edit').click();
      await page.getByLabel('memo').fill('one\nthree\n');
      await button(page, 'Approve as edited').click();
      await service.reach(run, 'completed');
      expect(outside.hits.map(({ args }) => args)).toEqual([{ memo: 'one\r\nthree\r\n' }]);
    });

    test('the start of a reply that began over 500 events ago', async () => {
      const run = await service.submit(outside.task({ text: 'In the beginning', after: 'hang' }));
      await until(
        'its text',
        async () => (await service.get(`/v1/runs/${run.id}/events?type=model.delta`)).data[0],
      );
      for (let sent = 0; sent < 505; sent++)
        await service.post(`/v1/runs/${run.id}/budget`, { max_turns: 99 });
      await sees(await signedIn(`/runs/${run.id}`), 'In the beginning');
      await cancel(run);
    });
  });

  describe('an error is in plain words', () => {
    test('for a number with a comma, and for the loser of a race', async () => {
      const { run, approval } = await waiting({ n: 1 });
      const page = await signedIn(`/approvals/${approval.id}`);
      await button(page, 'Edit').click();
      await page.getByLabel('n number').fill('1,200');
      await button(page, 'Approve as edited').click();
      await sees(page, 'n must be a plain number');

      await page.getByLabel('n number').fill('1200');
      await page.route(`**/v1/approvals/${approval.id}`, async (route) => {
        if (route.request().method() === 'POST') await service.decide(approval, { decision: 'deny' });
        await route.continue();
      });
      await button(page, 'Approve as edited').click();
      await sees(page, 'Denied by');
      await sees(page, 'what you just sent was not taken');
      expect(await page.locator('main').innerText()).not.toContain('apr_');
      await service.reach(run, 'completed');
    });

    test('for the loser of a race on a run’s page, where the card then goes', async () => {
      const { run, approval } = await waiting({ n: 1 });
      const page = await signedIn(`/runs/${run.id}`);
      await page.route(`**/v1/approvals/${approval.id}`, async (route) => {
        if (route.request().method() === 'POST') {
          await service.decide(approval, { decision: 'approve' });
          await page.locator('.approval').waitFor({ state: 'detached' });
        }
        await route.continue();
      });
      await button(page, 'Deny').click();
      await page.getByLabel('Reason').press('Control+Enter');
      await sees(page, 'what you just sent was not taken');
      await service.reach(run, 'completed');
    });

    test('for a session whose key was revoked', async () => {
      const { id, key } = await service.post('/v1/keys', { roles: ['read'] });
      const page = await signedIn('/agents', {}, key);
      await sees(page, 'clerk');
      await service.request('DELETE', `/v1/keys/${id}`);
      await sees(page, 'its key was revoked');
    });

    test('a bad cap opens the options that hide it', async () => {
      const page = await signedIn('/new');
      await page.getByLabel('Task').fill('Anything');
      await page.getByText('Options').click();
      await page.getByLabel('Spend at most').fill('-1');
      await page.getByText('Options').click();
      await button(page, 'Start').click();
      expect(await page.getByLabel('Spend at most').isVisible()).toBe(true);
    });
  });

  test('an answer shows its workspace’s images and downloads its files, and a phone sees a preview', async () => {
    const files = {
      ...Object.fromEntries(Array.from({ length: 30 }, (_, n) => [`a${n}.txt`, 'a'])),
      'my notes.txt': 'Noted.',
      'chart.svg': '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>',
    };
    const task = outside.task(
      answer('![The chart](./chart.svg) See [the notes](/workspace/my%20notes.txt).'),
    );
    const run = await service.complete(task, { agent: 'writer', files });
    const phone = await signedIn(`/runs/${run.id}`, { viewport: NARROW });
    await until('the image', () =>
      phone.getByAltText('The chart').evaluate((image: any) => image.naturalWidth === 1),
    );
    await inspect(phone, 'answer');
    const [download] = await Promise.all([
      phone.waitForEvent('download'),
      button(phone, 'the notes').click(),
    ]);
    expect(readFileSync(await download.path(), 'utf8')).toBe('Noted.');

    await link(phone, 'Files').click();
    await phone.getByRole('button', { name: /^a1.txt/ }).click();
    const { y, height } = (await phone.getByRole('heading', { name: 'a1.txt' }).boundingBox())!;
    expect(y + height).toBeLessThan(NARROW.height - 100);
  });

  test('usage keeps other tenants apart, and names them', async () => {
    const { key } = await service.post('/v1/keys', { tenant: 'acme', roles: ['admin'] });
    const { input } = outside.task(answer('done'));
    await service.post('/v1/runs?wait=60', { agent: 'writer', input }, { authorization: `Bearer ${key}` });
    const page = await signedIn('/usage');
    await button(page, 'All tenants').waitFor();
    expect(await page.locator('main').innerText()).not.toContain('acme');
    await button(page, 'All tenants').click();
    await sees(page, 'acme: writer');
  });

  describe('a list', () => {
    test('of approvals goes on past 100', async () => {
      const calls = Array.from({ length: 51 }, (_, n): [string, object] => ['pay', { n }]);
      const runs = [
        await service.submit(outside.task({ calls })),
        await service.submit(outside.task({ calls })),
      ];
      for (const run of runs)
        await until('its approvals', async () => (await service.approvals(run)).length === 51);
      const page = await signedIn('/approvals');
      await until('the last of them', async () => {
        await page.evaluate('scrollTo(0, document.body.scrollHeight)');
        return page.locator('[aria-posinset="102"] .approval').count();
      });
      for (const run of runs) await cancel(run);
    });

    test('of runs has its filter and its place again after Back', async () => {
      for (let made = 0; made < 12; made++)
        await service.complete(outside.task(answer('done')), { agent: 'free' });
      const page = await signedIn('/runs', { viewport: { width: 375, height: 400 } });
      await page.getByLabel('Agent').selectOption('free');
      await until('the filter', async () => !(await page.locator('.list').innerText()).includes('clerk'));
      const row = page.locator('.run-row').nth(10);
      await row.evaluate((element: any) => element.scrollIntoView({ block: 'center' }));
      const place = await page.evaluate('scrollY');
      expect(place).toBeGreaterThan(0);
      await row.click();
      await link(page, 'Timeline').waitFor();
      await page.goBack();
      await row.waitFor();
      expect(await page.getByLabel('Agent').inputValue()).toBe('free');
      await until('its place', async () => (await page.evaluate('scrollY')) === place);
    });
  });
});
