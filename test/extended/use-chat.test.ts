// The project in examples/use-chat, in Chromium. Only its model and its page's origin are replaced.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, readFileSync, symlinkSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import type { Page } from 'playwright-core';
import { parse, stringify } from 'yaml';
import { NO_CHROMIUM, useBrowser } from '../support/browser.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { type Task, answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { inHalves } from '../support/tokens.js';
import { until } from '../support/until.js';

const EXAMPLE = resolve('examples/use-chat');

const press = (page: Page, name: string) => page.getByRole('button', { name, exact: true }).click();
const sees = (page: Page, text: string | RegExp) => page.getByText(text).waitFor();
const paragraphsOf = (page: Page) => page.locator('article p').allTextContents();

describeUnless(NO_CHROMIUM, 'the useChat example', () => {
  const outside = useOutside();
  const open = useBrowser();
  const defer = useCleanup(afterAll);
  const service = useService(outside, (service) => {
    const { providers, models } = service.config;
    service.config = { ...parse(readFileSync(join(EXAMPLE, 'perdure.yaml'), 'utf8')), providers, models };
    service.config.agents.support.model = 'small';
    service.write('refund.mjs', readFileSync(join(EXAMPLE, 'refund.mjs')));
  });
  let origin: string;

  beforeAll(async () => {
    const cwd = scratchDir(defer);
    cpSync(EXAMPLE, cwd, {
      recursive: true,
      filter: (path) => !/^\/(node_modules|dist|\.perdure)$/.test(path.slice(EXAMPLE.length)),
    });
    symlinkSync(resolve('node_modules'), join(cwd, 'node_modules'));
    await promisify(execFile)(process.execPath, ['node_modules/vite/bin/vite.js', 'build'], { cwd, env: {} });
    const env = { PORT: '0', PERDURE_URL: service.url, PERDURE_API_KEY: API_KEY };
    const backend = spawn(process.execPath, ['server.mjs'], {
      cwd,
      env,
      stdio: ['ignore', 'pipe', 'inherit'],
    });
    defer(() => backend.kill());
    origin = /http\S+/.exec(String(await once(backend.stdout, 'data')))![0].replace('localhost', '127.0.0.1');

    service.write('perdure.yaml', stringify({ ...service.config, cors: { origins: [origin] } }));
    await until('the service to allow the page', async () =>
      (await service.request('GET', '/healthz', undefined, { origin })).headers.has(
        'access-control-allow-origin',
      ),
    );
  });

  async function send(task: Task, given?: Page): Promise<Page> {
    const page = given ?? (await open(origin, { api: service.url }));
    await page.getByLabel('Message').fill(task.input);
    await press(page, 'Send');
    return page;
  }

  test('a refund waits for the customer, through a reload, and is made for that customer', async () => {
    const task = outside.task(
      { text: 'I can do that.', ...use('refund', { order: 'A-17' }) },
      answer('It is on its way.'),
    );
    const page = await send(task);
    await sees(page, 'Approve');
    await page.reload();
    await press(page, 'Approve');
    await sees(page, 'It is on its way.');
    const [cookie] = await page.context().cookies();
    expect(await paragraphsOf(page)).toEqual([
      task.input,
      'I can do that.',
      `refund {"order":"A-17"} Refunded A-17 to ${cookie!.value}.`,
      'It is on its way.',
    ]);
  });

  test('the customer answers a question', async () => {
    const task = outside.task(use('ask_human', { question: 'Which order?' }), answer('Thank you.'));
    const page = await send(task);
    await page.getByLabel('Which order?').fill('A-18');
    await press(page, 'Answer');
    await sees(page, 'Thank you.');
    expect(task.last.results).toEqual(['A-18']);
  });

  test('a reload in mid-answer shows the whole answer once, and asks the model nothing again', async () => {
    const { reply, finish } = inHalves('First half', ', second half');
    const task = outside.task(reply);
    const page = await send(task);
    await sees(page, 'First half');
    await page.reload();
    await sees(page, 'First half');
    finish();
    await sees(page, 'second half');
    expect(await paragraphsOf(page)).toEqual([task.input, 'First half, second half']);
    expect(task.requests).toHaveLength(1);
  });

  test('Stop cancels the run and hangs up on the model, and the chat goes on', async () => {
    const task = outside.task({ text: 'On and on', after: 'hang' });
    const page = await send(task);
    await sees(page, 'On and on');
    const [run] = (await service.get('/v1/runs?limit=1')).data;
    await press(page, 'Stop');
    await service.reach(run, 'cancelled');
    await until('the model’s request to be closed', () => task.last.isClosed);
    await send(outside.task(answer('Briefly, then.')), page);
    await sees(page, 'Briefly, then.');
  });
});
