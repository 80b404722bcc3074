// How the console opens and scrolls a run of 2,000 steps. Run with `npm run bench:console`.
/* global document, requestAnimationFrame */
import { chromium } from 'playwright-core';
import { findChromium } from '../dist/src/features/web/browser/find-chromium.js';
import { HARDWARE, median, startModel, withService } from './support/service.mjs';

const [TURNS, FRAMES, PIXELS_A_FRAME] = [1000, 600, 180];

let turns = 0;
const outside = await startModel(() => (++turns <= TURNS ? ['look', { page: turns }] : 'Done.'));
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  tools: { look: { type: 'http', url: `${outside}/look`, description: 'Looks', effect: 'read' } },
  agents: { clerk: { model: 'mock/any', tools: ['look'], budget: { max_turns: 2000, soft_turns: 2000 } } },
};

await withService(config, async ({ url, call, run }) => {
  const { id } = await run({ agent: 'clerk', input: 'Read it all.' });
  const browser = await chromium.launch({ executablePath: findChromium(process) });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  await page.goto(`${url}/#/sign-in/${(await call('/v1/session/links', {})).token}`);
  const row = page.locator(`a[href$="${id}"]`);
  await row.waitFor();
  const start = performance.now();
  await row.click();
  await page.locator('.step').first().waitFor();
  const openMs = Math.round(performance.now() - start);

  const frameMs = await page.evaluate(
    async ([frames, pixels]) => {
      const times = [];
      while (times.length <= frames) {
        times.push(await new Promise(requestAnimationFrame));
        document.querySelector('.steps').scrollBy(0, pixels);
      }
      return times.slice(1).map((time, index) => time - times[index]);
    },
    [FRAMES, PIXELS_A_FRAME],
  );
  await browser.close();
  const late = frameMs.filter((ms) => ms > 25).length;
  console.log(
    `${HARDWARE}\nIt opened in ${openMs} ms. Median frame ${median(frameMs)} ms; ${late} of ${FRAMES} frames took over 25 ms.`,
  );
});
