import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import type { Page } from 'playwright-core';
import { NO_CHROMIUM, inspect, useBrowser } from '../support/browser.js';
import { button, link, sees, signingIn } from '../support/console.js';
import { useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

describeUnless(NO_CHROMIUM, 'a chat in the console', () => {
  const outside = useOutside();
  const service = useService(outside, ({ config }) => {
    config.models.large = { ...config.models.small, id: 'large-1' };
    config.tools.mine = { ...config.tools.look, headers: { 'x-customer': '${context.customer}' } };
    config.agents.line = {
      model: 'small',
      strategy: 'pipeline',
      delegates: ['clerk'],
      options: { steps: [{ id: 'hand-over', agent: 'clerk', task: '${input}' }] },
    };
    config.agents.helper = { model: 'small', tools: ['mine'] };
  });
  const signedIn = signingIn(service, useBrowser());

  async function say(page: Page, text: string): Promise<void> {
    await page.getByRole('textbox', { name: /^(Message|Steer the run)/ }).fill(text);
    await button(page, 'Send').click();
  }
  const runsOf = async (page: Page): Promise<any[]> =>
    (await service.get(`/v1/runs?thread_id=${page.url().split('/').at(-1)}`)).data;

  test('keeps its calls, decisions, questions, attachments and every reply once a turn has ended', async () => {
    const task = outside.task(
      { text: 'I will pay the bill.', calls: [['pay', { n: 40 }]] },
      use('ask_human', { question: 'Shall I file it?' }),
      answer('All done.'),
    );
    const run = await service.submit(task, { files: { 'bill.txt': 'Forty.' } });
    await service.decide((await service.pending(run))[0], { decision: 'approve', actor: 'cfo' });
    const question = await until('the question', async () => (await service.approvals(run))[1]);
    await service.decide(question, { decision: 'answer', answer: 'Yes, under March' });
    await service.reach(run, 'completed');

    const page = await signedIn(`/chat/${run.thread_id}`);
    await Promise.all([sees(page, 'Yes, under March'), sees(page, 'bill.txt')]);
    expect(await page.locator('.turns').innerText()).toMatch(
      /bill\.txt.*I will pay the bill\..*pay n: 40.*Approved by admin, as cfo.*Shall I file it\?.*Yes, under March.*All done\./s,
    );
    await page.locator('.called summary').click();
    await sees(page, 'pay did {"n":40}');
    await inspect(page, 'chat-whole');
    const [download] = await Promise.all([page.waitForEvent('download'), button(page, 'bill.txt').click()]);
    expect(readFileSync(await download.path(), 'utf8')).toBe('Forty.');
  });

  test('keeps what a pipeline’s sub-agent asked, and what was decided', async () => {
    const task = outside.task(
      use('pay', { n: 5 }),
      use('ask_human', { question: 'Which?' }),
      answer('Paid.'),
    );
    const run = await service.submit(task, { agent: 'line' });
    const page = await signedIn(`/chat/${run.thread_id}`);
    await button(page, 'Approve').click();
    await page.getByLabel('Your answer').fill('The second');
    await button(page, 'Answer').click();
    await service.reach(run, 'completed');
    await page.reload();
    await sees(page, 'The second');
    expect(await page.locator('.turns').innerText()).toMatch(
      /clerk: pay n: 5 · Approved by admin\..*Which\?.*The second.*Paid\./s,
    );
    await inspect(page, 'chat-pipeline');
  });

  test('says that a message with files waits, and does not cancel its run in place of the one that has ended', async () => {
    const { opened, open } = latch();
    const run = await service.submit(outside.task(() => opened.then(() => answer('One.')), never));
    const page = await signedIn(`/chat/${run.thread_id}`);
    await page.getByLabel('Steer the run').waitFor();
    await page
      .locator('[type=file]')
      .setInputFiles({ name: 'a.txt', mimeType: 'text/plain', buffer: Buffer.from('a') });
    await sees(page, 'with files, it waits until the live run has ended');
    await say(page, 'See the file');
    expect(await button(page, 'a.txt').isDisabled()).toBe(true);
    await button(page, 'Cancel run').click();
    open();
    await page.getByRole('dialog').waitFor({ state: 'detached' });
    await Promise.all([page.waitForEvent('download'), button(page, 'a.txt').click()]);
    await service.post(`/v1/runs/${(await runsOf(page))[0].id}/cancel`);
  });

  test('that a replay has begun leads to what was said before', async () => {
    const run = await service.complete(outside.task(answer('Hello.')));
    const replay = await service.post(`/v1/runs/${run.id}/replay`, { from_step: 1 });
    await service.reach(replay, 'completed');
    const page = await signedIn(`/chat/${replay.thread_id}`);
    expect(await link(page, 'a run of another').getAttribute('href')).toContain(run.id);
  });

  test('shows both answers if a second message comes during the first', async () => {
    const { opened, open } = latch();
    const task = outside.task(
      { text: 'The first answer.', rest: opened.then(() => []) },
      answer('The second.'),
    );
    const run = await service.submit(task);
    const page = await signedIn(`/chat/${run.thread_id}`);
    await sees(page, 'The first answer.');
    await say(page, 'And another thing');
    await page.locator('.bubble', { hasText: 'And another thing' }).waitFor();
    open();
    await service.reach(run, 'completed');
    await page.getByLabel('Message').waitFor();
    await until('the whole conversation', async () =>
      /The first answer\.\s*And another thing\s*The second\./.test(await page.locator('.turns').innerText()),
    );
  });

  test('a message that comes too late to steer starts the next run', async () => {
    const { opened, open } = latch();
    const run = await service.submit(outside.task(() => opened.then(() => answer('One.')), answer('Two.')));
    const page = await signedIn(`/chat/${run.thread_id}`);
    await page.route('**/messages', async (route) => {
      if (route.request().method() === 'POST') await (open(), service.reach(run, 'completed'));
      await route.continue();
    });
    await page.getByLabel('Steer the run').waitFor();
    await say(page, 'Go on');
    await sees(page, 'Two.');
  });

  test('goes on under the model, the cap and the context of its first message, after a reload too', async () => {
    const task = outside.task(answer('Hello.'), use('mine'), answer('Found it.'));
    const page = await signedIn('/chat');
    await page.getByLabel('Agent').selectOption('helper');
    await page.getByText('Options').click();
    await page.getByLabel('Model', { exact: true }).fill('large');
    await page.getByLabel('Spend at most').fill('0.125');
    await page.getByLabel('Context').fill('{"customer": "c-7"}');
    await say(page, task.input);
    await sees(page, 'Hello.');
    await page.reload();
    await page.getByLabel('Message').waitFor();
    await say(page, 'Where is my order?');
    await sees(page, 'Found it.');
    expect((await runsOf(page))[0]).toMatchObject({
      agent: 'helper',
      model: 'large',
      budget: { max_usd: 0.125 },
    });
    expect(outside.hits[0]!.headers['x-customer']).toBe('c-7');
    await sees(page, 'helper · large · $0.125 for each message · with context');
  });

  test('is not handed to another agent unasked when its own has been deleted', async () => {
    await service.post('/v1/agents', { name: 'temp', model: 'small' });
    const { thread_id } = await service.complete(outside.task(answer('Hello.'), answer('I took over.')), {
      agent: 'temp',
    });
    await service.request('DELETE', '/v1/agents/temp');
    const page = await signedIn(`/chat/${thread_id}`);
    await sees(page, 'The agent temp is no longer available');
    await say(page, 'Are you there?');
    await inspect(page, 'chat-agent-gone');
    expect(await runsOf(page)).toHaveLength(1);
    await page.getByLabel('Agent').selectOption('free');
    await button(page, 'Send').click();
    await sees(page, 'I took over.');
    expect((await runsOf(page))[0].agent).toBe('free');
  });

  test('is listed once, by its first message, apart from tasks, the last written to first', async () => {
    const [older, newer, job] = [1, 2, 3].map(() => outside.task(answer('Yes.')));
    const { thread_id } = await service.complete(older!, { chat: true });
    await service.complete(newer!, { chat: true });
    await service.complete(job!);
    await service.post('/v1/runs?wait=60', { agent: 'clerk', input: 'And then?', thread_id, chat: true });
    const page = await signedIn('/chat');
    await sees(page, 'clerk · 2 runs');
    const titles = await page.locator('.task > span').allInnerTexts();
    expect(titles.slice(0, 2)).toEqual([older!.input, newer!.input]);
    expect(titles).not.toContain(job!.input);
    await inspect(page, 'chats');
    await button(page, 'All threads').click();
    await sees(page, job!.input);
  });
});
