import { join } from 'node:path';
import { AxeBuilder } from '@axe-core/playwright';
import { afterAll, afterEach, beforeAll, expect } from '@jest/globals';
import { type Browser, type BrowserContextOptions, type Page, chromium } from 'playwright-core';
import { findChromium } from '../../src/features/web/browser/find-chromium.js';

const executablePath = findChromium(process);
export const NO_CHROMIUM = executablePath ? undefined : 'these tests need Chromium';

export const WIDE = { width: 1280, height: 800 };
export const NARROW = { width: 375, height: 740 };

/** Opens pages. A test fails if one of them throws, breaks the CSP or asks another host than `api` for anything. */
export function useBrowser(): (
  url: string,
  options?: BrowserContextOptions & { api?: string },
) => Promise<Page> {
  let browser: Browser;
  const faults: string[] = [];
  beforeAll(async () => {
    browser = await chromium.launch({ executablePath, env: { PATH: process.env.PATH! } });
  });
  afterEach(async () => {
    await Promise.all(browser.contexts().map((context) => context.close()));
    expect(faults.splice(0)).toEqual([]);
  });
  afterAll(() => browser.close());
  return async (url, { api, ...options } = {}) => {
    const page = await (await browser.newContext({ viewport: WIDE, ...options })).newPage();
    page.setDefaultTimeout(60_000);
    page.on('pageerror', (error) => faults.push(String(error)));
    page.on(
      'console',
      (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()),
    );
    page.on(
      'request',
      (request) =>
        ![new URL(url).origin, api].includes(new URL(request.url()).origin) && faults.push(request.url()),
    );
    await page.goto(url);
    return page;
  };
}

/** Light and wide, then dark and narrow: it must be accessible and fit. PERDURE_SCREENSHOTS names a folder for pictures. */
export async function inspect(page: Page, name: string): Promise<void> {
  const before = page.viewportSize()!;
  for (const [size, colorScheme] of [
    [WIDE, 'light'],
    [NARROW, 'dark'],
  ] as const) {
    await page.setViewportSize(size);
    await page.emulateMedia({ colorScheme });
    await page.locator('.loading:not(.inline)').first().waitFor({ state: 'detached' });
    const folder = process.env.PERDURE_SCREENSHOTS;
    if (folder)
      for (const scheme of [colorScheme === 'light' ? 'dark' : 'light', colorScheme] as const) {
        await page.emulateMedia({ colorScheme: scheme });
        await page.screenshot({
          path: join(folder, `${name}-${size.width}-${scheme}.png`),
          caret: 'initial',
        });
      }
    const { violations } = await new AxeBuilder({ page })
      .setLegacyMode()
      .options({ preload: false, resultTypes: ['violations'] })
      .analyze();
    const serious = violations.filter(({ impact }) => impact === 'serious' || impact === 'critical');
    expect(serious.map(({ id, nodes }) => `${name}, ${colorScheme}: ${id} at ${nodes[0]!.html}`)).toEqual([]);
    expect([name, await page.evaluate('document.documentElement.scrollWidth')]).toEqual([name, size.width]);
  }
  await page.setViewportSize(before);
  // By the third frame, the page has reacted to whatever that has moved.
  for (let frames = 0; frames < 3; frames++) await page.evaluate('new Promise(requestAnimationFrame)');
}
