import { stripVTControlCharacters } from 'node:util';
import type { Locator, Page } from 'playwright-core';
import { messageOf } from '../../domain/text.js';
import { FailedInDoubt, OutcomeUnknown } from '../../tools/tool.js';
import { pageOf } from '../paging.js';
import { VIEWPORT } from './launch.js';
import type { ThreadBrowser } from './thread-browser.js';

const READY_LIMIT_MS = 10_000;
const SETTLE_LIMIT_MS = 5_000;
const FRAME_LIMIT_MS = 2_000;
const MAX_SCREENSHOT_HEIGHT_PX = 8_000;

export const NO_PAGE = 'No page is open. Open one first, with action "open" and a url.';

export async function open(browser: ThreadBrowser, url: URL): Promise<string> {
  const page = await browser.freshPage();
  try {
    const status = (await page.goto(url.href, { waitUntil: 'domcontentloaded' }))?.status() ?? 200;
    await settle(page);
    return (status >= 400 ? `HTTP ${status}\n` : '') + (await read(browser, 1));
  } catch (error) {
    const notes = browser.takeNotes();
    await page.close();
    throw new Error([`Could not open ${url.href}: ${causeOf(error)}`, ...notes].join('\n'));
  }
}

export async function read(browser: ThreadBrowser, pageNumber: number): Promise<string> {
  const page = currentPage(browser);
  const outline = await outlineOf(page).catch((error: unknown) => {
    throw new Error(`The page could not be read (${causeOf(error)}). Read it again, or open it anew.`);
  });
  const shown = pageOf(
    browser.redact(outline),
    pageNumber,
    (next) => `call browser with action "read" and page: ${next}`,
  );
  const heading = [`URL: ${page.url()}`, `Title: ${await page.title().catch(() => '')}`];
  return [...heading, ...browser.takeNotes(), '', shown].join('\n');
}

export async function click(browser: ThreadBrowser, ref: string): Promise<string> {
  const element = await find(browser, ref);
  // A trial sends no click, so its failure leaves no doubt.
  await element.click({ trial: true, timeout: READY_LIMIT_MS }).catch((error: unknown) => {
    throw new Error(`${ref} cannot be clicked: it may be disabled, hidden or covered (${causeOf(error)}).`);
  });
  return act(browser, `Clicked ${ref}.`, () => element.click());
}

export async function type(
  browser: ThreadBrowser,
  ref: string,
  text: string,
  submit: boolean,
): Promise<string> {
  const element = await find(browser, ref);
  if (!(await element.isEditable().catch(() => false))) {
    throw new Error(`${ref} does not take text. Name a textbox or a combobox that is enabled.`);
  }
  const isList = (await element.locator('option').count()) > 0;
  if (isList && !(await element.getByRole('option', { name: text, exact: true }).count())) {
    throw new Error(`${ref} has no option "${text}". Give one of those that the page lists for it.`);
  }
  return act(browser, `Typed into ${ref}.`, async () => {
    await (isList ? element.selectOption({ label: text }) : element.fill(text));
    if (submit) await element.press('Enter');
  });
}

export function screenshot(browser: ThreadBrowser): Promise<Buffer> {
  const clip = { x: 0, y: 0, width: VIEWPORT.width, height: MAX_SCREENSHOT_HEIGHT_PX };
  return currentPage(browser).screenshot({ type: 'png', fullPage: true, clip });
}

/** Playwright waits out its whole timeout for a frame that has not loaded, such as a lazy one, then omits it. */
function outlineOf(page: Page): Promise<string> {
  const patiently = () => page.ariaSnapshot({ mode: 'ai' });
  if (page.frames().every((frame) => frame.url())) return patiently();
  return page.ariaSnapshot({ mode: 'ai', timeout: FRAME_LIMIT_MS }).catch(patiently);
}

function currentPage({ page }: ThreadBrowser): Page {
  if (!page) throw new Error(NO_PAGE);
  return page;
}

async function find(browser: ThreadBrowser, ref: string): Promise<Locator> {
  const element = currentPage(browser).locator(`aria-ref=${ref}`);
  if (await element.count().catch(() => 0)) return element;
  throw new Error(`The page has no element ${ref} now. Read it again, and use a ref from that.`);
}

/** Once `action` has succeeded no plain error may follow, or the model would take it for undone and repeat it. */
async function act(browser: ThreadBrowser, done: string, action: () => Promise<void>): Promise<string> {
  const page = currentPage(browser);
  try {
    await action();
  } catch (error) {
    const wasCutOff = (error as Error).name === 'TimeoutError' || browser.page !== page;
    throw wasCutOff
      ? new OutcomeUnknown(`The page stopped answering: ${causeOf(error)}`)
      : new FailedInDoubt(causeOf(error));
  }
  await settle(browser.page ?? page);
  const outline = await read(browser, 1).catch(messageOf);
  if (!browser.isAlive()) throw new OutcomeUnknown('The browser ended before the page had answered.');
  return `${done}\n${outline}`;
}

/** Gives a page's scripts time to fill it. One that never goes quiet is read as it stands. */
async function settle(page: Page): Promise<void> {
  await page.waitForLoadState('networkidle', { timeout: SETTLE_LIMIT_MS }).catch(() => undefined);
}

/** Playwright's message, without the name of its method and its log. */
function causeOf(error: unknown): string {
  const [first = ''] = stripVTControlCharacters(messageOf(error)).split('\n');
  return first.replace(/^\w+\.\w+: (Error: )?/, '');
}
