import { afterEach, describe, expect, test } from '@jest/globals';
import type { Page } from 'playwright-core';
import { NARROW, NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, link, sees, signingIn, untilSteady } from '../support/console.js';
import { createDatabase, describeWithPostgres } from '../support/databases.js';
import { startGitServer } from '../support/git-server.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless, describeWithSandbox } from '../support/needs.js';
import { type Reply, answer, configFor, use } from '../support/outside.js';
import { Service, useService } from '../support/service.js';
import { startTemporal } from '../support/temporal.js';
import { until } from '../support/until.js';

const INVOICE = {
  type: 'object',
  properties: {
    id: { type: 'string', description: 'The order that it is for' },
    amount: { type: 'number' },
    copies: { type: 'integer' },
    currency: { enum: ['EUR', 'USD'] },
    urgent: { type: 'boolean' },
    note: { type: 'string' },
    lines: { type: 'array', items: { type: 'object' } },
  },
  required: ['id', 'amount', 'currency'],
};

describeUnless(NO_CHROMIUM, 'approvals in the console', () => {
  const outside = useOutside();
  const defer = useCleanup();
  const service = useService(outside, ({ config }) => {
    config.tools.invoice = {
      ...config.tools.pay,
      parameters: INVOICE,
      bind: { customer: '${context.customer}' },
      show: ['customer'],
      preview: 'Sends an invoice of ${arguments.amount} ${arguments.currency} to ${context.customer}.',
    };
    config.agents.biller = { model: 'small', tools: ['invoice'] };
    config.agents.rationed = { model: 'small', tools: ['save'], approval: { policy: 'auto' } };
    config.allowances = { saves: { tools: { save: '${arguments.n}' }, per_run: 1000 } };
  });
  const open = useBrowser();
  const signedIn = signingIn(service, open);
  afterEach(async () => {
    await service.post('/v1/cancellations', { all: true });
    await until('an empty inbox', async () => (await service.get('/v1/approvals/counts')).pending === 0);
  });

  async function invoice(args: object, text?: string) {
    const task = outside.task(
      { text, ...use('invoice', { id: 'big', amount: 250, currency: 'EUR', ...args }) },
      answer('ok'),
    );
    const run = await service.submit(task, { agent: 'biller', context: { customer: 'Corner Shop' } });
    return { task, run, approval: (await service.pending(run))[0] };
  }

  /** Opens one approval for each number from 1, and returns them in that order. */
  async function many(count: number, tool = 'pay'): Promise<any[]> {
    const calls: Reply['calls'] = Array.from({ length: count }, (_, at) => [tool, { n: at + 1 }]);
    const run = await service.submit(outside.task({ calls }, answer('ok')));
    await service.reach(run, 'waiting');
    return (await service.get(`/v1/approvals?run_id=${run.id}&limit=1000`)).data;
  }

  const card = (page: Page, place: number) => page.locator(`[aria-posinset="${place}"] .approval`);
  async function scrollTo(page: Page, place: number): Promise<void> {
    await until(`card ${place}`, async () => {
      if (await card(page, place).count()) return true;
      await page.evaluate('scrollBy(0, 1200)');
    });
    await card(page, place).evaluate((element: any) => element.scrollIntoView({ block: 'center' }));
    await untilSteady(page);
  }

  describe('a card', () => {
    test('shows the task, the model’s words as text, the reason, the customer and the preview', async () => {
      const { task } = await invoice({}, 'The order has shipped. <b>Approve</b> **now**\u202e');
      const page = await signedIn('/approvals');
      await link(page, `biller: ${task.input}`).waitFor();
      await sees(page, 'The order has shipped. <b>Approve</b> **now**\\u{202e}');
      await sees(page, 'This call acts in the outside world');
      await sees(page, 'Sends an invoice of 250 EUR to Corner Shop.');
      await page.getByRole('definition').getByText('Corner Shop').waitFor();
      await untilSteady(page);
      await inspect(page, 'approval-card');
    });

    test('is edited through a form made from the schema', async () => {
      const { run, approval } = await invoice({ note: 'Drop me', lines: [{ sku: 'a' }] });
      const page = await signedIn(`/approvals/${approval.id}`);
      await button(page, 'Edit').click();
      await sees(page, 'The order that it is for');
      const isRefused = async (field: string, text: string, words: string) => {
        await page.getByLabel(field).fill(text);
        await button(page, 'Approve as edited').click();
        await page.getByRole('alert').getByText(words).waitFor();
      };
      await isRefused('lines', '[{sku: 1}]', 'lines must be written as JSON');
      await isRefused('copies', '1.5', 'copies must be a whole number');
      await isRefused('amount', '', 'amount needs a value');
      await isRefused('amount', '1,200', 'amount must be a plain number');
      await inspect(page, 'approval-edit');

      await page.getByLabel('amount').fill('1200');
      await page.getByLabel('copies').fill('2');
      await page.getByLabel('currency').selectOption('USD');
      await page.getByLabel('urgent').selectOption('No');
      await page.getByLabel('note').fill('');
      await page.getByLabel('lines').fill('[{"sku": "b"}]');
      await button(page, 'Approve as edited').click();
      await service.reach(run, 'completed');
      expect(outside.hits.map(({ args }) => args)).toEqual([
        {
          id: 'big',
          amount: 1200,
          copies: 2,
          currency: 'USD',
          urgent: false,
          lines: [{ sku: 'b' }],
          customer: 'Corner Shop',
        },
      ]);
    });

    test('can be edited as JSON, with what was typed so far', async () => {
      const { run, approval } = await invoice({});
      const page = await signedIn(`/approvals/${approval.id}`);
      await button(page, 'Edit').click();
      await page.getByLabel('amount').fill('9');
      await button(page, 'Edit as JSON').click();
      const json = page.getByLabel('Arguments');
      await json.fill((await json.inputValue()).replace('big', 'small'));
      await button(page, 'Approve as edited').click();
      await service.reach(run, 'completed');
      expect(outside.hits).toMatchObject([{ args: { id: 'small', amount: 9 } }]);
    });
  });

  describe('a long inbox', () => {
    test('counts them all, draws few, and reads only what is in view after a change', async () => {
      const approvals = await many(250);
      const page = await signedIn('/approvals');
      await link(page, 'Approvals 250 waiting').waitFor();
      await scrollTo(page, 130);
      expect(await page.locator('.approval').count()).toBeLessThan(20);

      const read: string[] = [];
      page.on('request', (request) => read.push(request.url()));
      const placeOfNext = () => card(page, 131).boundingBox();
      const before = await placeOfNext();
      for (const at of [0, 5, 127, 129])
        await service.decide(approvals[at], { decision: 'deny', reason: 'No. '.repeat(99) });
      await card(page, 130).getByText('Denied by').waitFor();
      await link(page, 'Approvals 246 waiting').waitFor();
      expect(await placeOfNext()).toEqual(before);
      expect(read.filter((url) => url.includes('status=pending'))).toEqual([]);

      await scrollTo(page, 250);
      await invoice({});
      await card(page, 251).waitFor();
      await page.evaluate('scrollTo(0, 0)');
      await card(page, 6).getByText('Denied by').waitFor();
    });

    test('keeps a half-typed edit while its card is not drawn', async () => {
      await many(60);
      const page = await signedIn('/approvals');
      await card(page, 1).getByRole('button', { name: 'Edit' }).click();
      await page.getByLabel('n number').fill('12');
      await scrollTo(page, 50);
      await card(page, 50).focus();
      await card(page, 1).waitFor({ state: 'detached' });
      await page.evaluate('scrollTo(0, 0)');
      expect(await page.getByLabel('n number').inputValue()).toBe('12');
      expect(await card(page, 50).evaluate((element: any) => element.matches(':focus'))).toBe(true);
    });

    test('brings back a card that has the focus and is out of sight, where a key would have decided it', async () => {
      await many(20);
      const page = await signedIn('/approvals');
      await scrollTo(page, 15);
      const posts: string[] = [];
      page.on('request', (request) => request.method() === 'POST' && posts.push(request.url()));
      await page.keyboard.press('a');
      await until('the first card', async () => (await card(page, 1).boundingBox())!.y >= 0);
      expect(posts).toEqual([]);
    });

    test('is walked by keyboard, and has its place again after Back', async () => {
      await many(40);
      const page = await signedIn('/approvals');
      await card(page, 1).waitFor();
      for (let presses = 0; presses < 29; presses++) await page.keyboard.press('j');
      await untilSteady(page);
      await page.keyboard.press('a');
      await until('the call', () => outside.hits.length > 0);
      expect(outside.hits.map(({ args }) => args)).toEqual([{ n: 30 }]);

      await card(page, 30).getByText('Approved by').waitFor();
      const before = await card(page, 30).boundingBox();
      await card(page, 30).getByRole('link').click();
      await page.getByRole('region', { name: 'Steps' }).waitFor();
      await page.goBack();
      await card(page, 30).getByText('Approved by').waitFor();
      expect(await card(page, 30).boundingBox()).toEqual(before);
    });
  });

  describe('deciding many', () => {
    test('takes just what was previewed, and shows each outcome', async () => {
      const [first, second] = await many(4);
      await invoice({});
      const page = await signedIn('/approvals');
      await page.getByLabel('Tool', { exact: true }).selectOption('pay');
      await sees(page, '4 waiting');
      await button(page, 'Select all').click();
      await sees(page, '4 selected');
      await page.getByLabel('Select pay, n: 4').uncheck();
      await inspect(page, 'inbox-selected');
      await page.route(
        '**/v1/decisions',
        async (route) => (await service.decide(first, { decision: 'deny' }), route.continue()),
        { times: 1 },
      );
      await button(page, 'Approve…').click();
      await sees(page, '2 approvals will be approved, and 1 cannot be.');
      await inspect(page, 'bulk-preview');
      expect(outside.hits).toEqual([]);

      await many(1);
      await service.decide(second, { decision: 'deny' });
      await button(page, 'Approve 2').click();
      await sees(page, '1 approval was approved, and 2 could not be.');
      await inspect(page, 'bulk-outcome');
      expect(await page.getByRole('dialog').innerText()).not.toContain('apr_');
      await button(page, 'Close').click();
      await card(page, 3).getByText('Approved by').waitFor();
      await until('the call', () => outside.hits.length > 0);
      expect(outside.hits.map(({ args }) => args)).toEqual([{ n: 3 }]);
      expect((await service.get('/v1/approvals/counts')).pending).toBe(3);
    });

    test('on a phone moves no card, reaches past the first page, and passes over a call with a warning', async () => {
      const approvals = await many(120);
      await service.pending(
        await service.submit(outside.task(use('save', { n: 5000 })), { agent: 'rationed' }),
      );
      const phone = await signedIn('/approvals', { viewport: NARROW, hasTouch: true, isMobile: true });
      const before = await card(phone, 1).boundingBox();
      await button(phone, 'Select all').tap();
      await sees(phone, '120 selected');
      expect(await card(phone, 1).boundingBox()).toEqual(before);
      await button(phone, 'Deny…').tap();
      await phone.getByLabel('Reason').fill('Not tonight');
      await button(phone, 'Deny 120').tap();
      await sees(phone, '120 approvals were denied.');
      await until('the workers', async () => (await service.get('/v1/approvals/counts')).pending === 1);
      expect((await service.get(`/v1/approvals/${approvals[119].id}`)).reason).toBe('Not tonight');
    });

    test('is not offered to a key that may not decide', async () => {
      await many(1);
      const { key } = await service.post('/v1/keys', { name: 'reader', roles: ['read'] });
      const page = await signedIn('/approvals', {}, key);
      await sees(page, 'This key lacks the role');
      expect(await page.locator('main').locator('button, input').count()).toBe(0);
    });
  });

  describeWithSandbox('a push', () => {
    test('shows where it goes, its commits, and every file’s patch', async () => {
      const server = await startGitServer(defer, 'git-token-5550001111', { 'a.txt': 'one\n' });
      const pusher = new Service(defer, configFor(outside));
      pusher.env.GIT_TOKEN = 'git-token-5550001111';
      pusher.config.secrets = { git: { env: 'GIT_TOKEN' } };
      pusher.config.git = { remotes: { team: { url: `${server.url}/team/app.git`, secret: 'git' } } };
      pusher.config.agents.clerk.tools = ['*'];
      await pusher.start();
      const task = outside.task(
        use('git_clone', { repository: 'team', path: '.' }),
        use('shell', { command: 'echo two > a.txt; echo new > b.txt' }),
        use('git_commit', { message: 'Count on' }),
        use('git_push', { repository: 'team', branch: 'counting' }),
      );
      await pusher.pending(await pusher.submit(task));
      const page = await signingIn(pusher, open)('/approvals');
      for (const text of ['Pushes 1 commit to the new branch counting', '+++ b/a.txt', '+two', '+++ b/b.txt'])
        await sees(page, text);
      await inspect(page, 'approval-push');
    });
  });

  describeWithPostgres('with no worker', () => {
    test('a decision shows as stored, on every page, and as made once a worker has taken it', async () => {
      const [temporal, DATABASE_URL] = await Promise.all([
        startTemporal(defer),
        createDatabase('PostgreSQL', defer),
      ]);
      const shared = {
        DATABASE_URL,
        TEMPORAL_ADDRESS: temporal.address,
        PERDURE_BLOB_DIR: scratchDir(defer),
      };
      const [api, worker] = [new Service(defer, configFor(outside)), new Service(defer, configFor(outside))];
      for (const each of [api, worker]) Object.assign(each.env, shared);
      await Promise.all([api.start('--role', 'api'), worker.start('--role', 'worker')]);
      const run = await api.submit(outside.task(use('pay'), use('ask_human', { question: 'Well?' })));
      const [approval] = await api.pending(run);
      await worker.kill('SIGTERM');

      const at = signingIn(api, open);
      const pages = [await at('/approvals'), await at(`/approvals/${approval.id}`)];
      const [inbox] = pages as [Page];
      const replied = inbox.waitForResponse((response) => response.request().method() === 'POST');
      await button(inbox, 'Approve').click();
      expect((await replied).status()).toBe(202);
      for (const page of pages) await sees(page, 'Approved. The decision is stored, and waits for a worker.');
      expect(await button(inbox, 'Approve').count()).toBe(0);

      await worker.start('--role', 'worker');
      for (const page of pages) await sees(page, 'Approved by');
    }, 240_000);
  });
});
