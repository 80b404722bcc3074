// How the console opens and scrolls a run of 2,000 steps, and an inbox of 5,000 approvals. Run with `npm run bench:console`.
/* global document, requestAnimationFrame */
import { setTimeout as sleep } from 'node:timers/promises';
import { chromium } from 'playwright-core';
import { findChromium } from '../dist/src/features/web/browser/find-chromium.js';
import { HARDWARE, median, startModel, withService } from './support/service.mjs';

const [TURNS, FRAMES, PIXELS_A_FRAME] = [1000, 600, 180];
const [RUNS, CALLS_A_RUN] = [500, 10];
const APPROVALS = RUNS * CALLS_A_RUN;

let turns = 0;
const outside = await startModel(({ tools }) => {
  if (tools[0].function.name === 'look') return ++turns <= TURNS ? ['look', { page: turns }] : 'Done.';
  const calls = Array.from({ length: CALLS_A_RUN }, (_, at) => [
    'refund',
    { order: `A-${at}`, amount: at + 1 },
  ]);
  return { text: 'These orders arrived broken, so I am refunding them.', calls };
});
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  tools: {
    look: { type: 'http', url: `${outside}/look`, description: 'Looks', effect: 'read' },
    refund: {
      type: 'http',
      url: `${outside}/refund`,
      description: 'Refunds',
      parameters: { type: 'object', properties: { order: { type: 'string' }, amount: { type: 'number' } } },
      bind: { customer: '${context.customer}' },
      show: ['customer'],
      preview: 'Refunds ${arguments.amount} to ${context.customer}.',
    },
  },
  agents: {
    clerk: {
      model: 'mock/any',
      tools: ['look'],
      budget: { max_turns: 2000, soft_turns: 2000, max_tokens: null },
    },
    refunder: { model: 'mock/any', tools: ['refund'] },
  },
};

async function timed(work) {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

async function scroll(page, selector) {
  const frameMs = await page.evaluate(
    async ([selector, frames, pixels]) => {
      const times = [];
      while (times.length <= frames) {
        times.push(await new Promise(requestAnimationFrame));
        document.querySelector(selector).scrollBy(0, pixels);
      }
      return times.slice(1).map((time, index) => time - times[index]);
    },
    [selector, FRAMES, PIXELS_A_FRAME],
  );
  const late = frameMs.filter((ms) => ms > 25).length;
  return `Median frame ${median(frameMs)} ms; ${late} of ${FRAMES} frames took over 25 ms.`;
}

async function measureTimeline(page, { run, url }) {
  const { id } = await run({ agent: 'clerk', input: 'Read it all.' });
  await page.goto(`${url}/#/runs`);
  const row = page.locator(`a[href$="${id}"]`);
  await row.waitFor();
  const openMs = await timed(() => row.click().then(() => page.locator('.step').first().waitFor()));
  console.log(`The run opened in ${openMs} ms. ${await scroll(page, '.steps')}`);
}

async function measureInbox(page, { call, url }) {
  await page.goto('about:blank');
  for (let made = 0; made < RUNS; made++)
    await call('/v1/runs', {
      agent: 'refunder',
      input: `Ticket ${made}`,
      context: { customer: `c-${made}` },
    });
  while ((await call('/v1/approvals/counts')).pending < APPROVALS) await sleep(500);
  // The workflows have yet to take up their waits.
  await sleep(10_000);
  const pageMs = [];
  for (let cursor = ''; cursor !== undefined;)
    pageMs.push(
      await timed(async () => {
        const { next_cursor } = await call(`/v1/approvals?status=pending${cursor}`);
        cursor = next_cursor ? `&cursor=${next_cursor}` : undefined;
      }),
    );
  console.log(`A page of 100 approvals took a median of ${median(pageMs)} ms.`);

  await page.goto(`${url}/#/agents`);
  const link = page.getByRole('link', { name: 'Approvals 5,000 waiting' });
  await link.waitFor();
  const openMs = await timed(() => link.click().then(() => page.locator('.approval').first().waitFor()));
  console.log(`The inbox opened in ${openMs} ms. ${await scroll(page, 'html')}`);

  while ((await page.locator(`[aria-posinset="${APPROVALS}"]`).count()) === 0)
    await page.evaluate(() =>
      new Promise(requestAnimationFrame).then(() => document.documentElement.scrollBy(0, 1e7)),
    );
  await page.evaluate(() => document.documentElement.scrollBy(0, -200_000));
  const scrolled = await scroll(page, 'html');
  console.log(
    `With all ${APPROVALS} read, ${await page.locator('.approval').count()} cards were drawn. ${scrolled}`,
  );

  await page.getByRole('button', { name: 'Select all' }).click();
  await page.getByText('1,000 selected').waitFor();
  await page.getByRole('button', { name: 'Deny…' }).click();
  const previewMs = await timed(() => page.getByText('1,000 approvals will be denied').waitFor());
  console.log(`The preview of a decision on 1,000 took ${previewMs} ms.`);
}

await withService(config, async (service) => {
  console.log(HARDWARE);
  const browser = await chromium.launch({ executablePath: findChromium(process) });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    await page.goto(`${service.url}/#/sign-in/${(await service.call('/v1/session/links', {})).token}`);
    await page.getByRole('navigation', { name: 'Sections' }).waitFor();
    await measureTimeline(page, service);
    await measureInbox(page, service);
  } finally {
    await browser.close();
  }
});
