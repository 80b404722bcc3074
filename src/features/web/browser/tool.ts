import { addAbortListener } from 'node:events';
import { isDeepStrictEqual, stripVTControlCharacters } from 'node:util';
import { sql } from 'kysely';
import type { Locator, Page } from 'playwright-core';
import { z } from 'zod';
import { messageOf } from '../../../domain/text.js';
import { FailedInDoubt, OutcomeUnknown } from '../../../domain/tool.js';
import type { CallingRun } from '../../../kernel/index.js';
import { pack, unpack } from '../../../platform/store/tables.js';
import { describeUninstalled } from '../../../platform/service/optional-packages.js';
import { type BuiltInCall, defineBuiltIn } from '../../shared/built-in.js';
import { webUrl } from '../download.js';
import { concernAbout } from '../known-urls.js';
import { pageOf } from '../paging.js';
import { chromiumOf, describeMissing } from './find-chromium.js';
import { ThreadBrowser, VIEWPORT, inBackground } from './thread-browser.js';

const RESIDENT = 'browser';

const Arguments = z.strictObject({
  action: z.enum(['open', 'read', 'click', 'type', 'screenshot']),
  url: z.string().optional(),
  ref: z
    .string()
    .regex(/^(f\d+)?e\d+$/, 'expected a ref from the page’s outline, such as "e12"')
    .optional(),
  text: z.string().optional(),
  submit: z.boolean().default(false),
  page: z.int().min(1).default(1),
});
type Arguments = z.infer<typeof Arguments>;

export const browser = defineBuiltIn({
  name: 'browser',
  description:
    'Use a browser, for pages with scripts or forms. It returns an outline, with a ref for each element.',
  parameters: Arguments,
  effect: 'external',
  effect_by_action: { open: 'read', read: 'read', screenshot: 'workspace' },
  workspace: 'reads',
  isContained: false,
  timeout: '3m',
  lacks: (config) =>
    describeUninstalled('The browser tool') ?? (chromiumOf(config) ? undefined : describeMissing(config)),
  async concern({ action, url, ref }, caller) {
    if (action === 'open') return url && concernAbout(url, caller);
    return ref && (action === 'click' || action === 'type') ? describeTarget(ref, caller) : undefined;
  },
  async run(args, call) {
    const perform = plan(args, call);
    const current = (await runningBrowser(call)) ?? (args.action === 'open' ? await start(call) : undefined);
    if (!current) throw new Error(NO_PAGE);
    current.redact = call.redact;
    // Closing the browser is the only way to end a call into a page that has hung.
    const listener = addAbortListener(call.signal, () => inBackground(current.close()));
    try {
      call.signal.throwIfAborted();
      return await perform(current);
    } finally {
      listener[Symbol.dispose]();
    }
  },
});

/** Checks the arguments before a browser is started for them. */
function plan(args: Arguments, call: BuiltInCall): (current: ThreadBrowser) => Promise<string> {
  const needed = (name: 'url' | 'ref' | 'text') => {
    const value = args[name];
    if (value === undefined) throw new Error(`The action "${args.action}" needs ${name}.`);
    return value;
  };
  switch (args.action) {
    case 'open': {
      const url = webUrl(needed('url'));
      return (current) => open(current, url);
    }
    case 'read':
      return (current) => read(current, args.page);
    case 'click':
      return (current) => click(current, needed('ref'));
    case 'type':
      return (current) => type(current, needed('ref'), needed('text'), args.submit);
    case 'screenshot':
      return async (current) => {
        // Step numbers start again in each run of a thread.
        const path = `screenshots/${call.runId.slice(-8)}-${call.step}.png`;
        const png = await screenshot(current);
        await call.workspace.writeFile(path, png);
        call.showImage(png);
        return `Saved ${path}`;
      };
  }
}

/** A browser that was started under other network settings must not go on. */
async function runningBrowser({ workspace, environment }: BuiltInCall): Promise<ThreadBrowser | undefined> {
  const found = workspace.residents().get(RESIDENT);
  if (found instanceof ThreadBrowser && isDeepStrictEqual(found.network, environment.network)) return found;
  await workspace.setResident(RESIDENT, undefined);
  return undefined;
}

async function start({ config, environment, workspace, origin }: BuiltInCall): Promise<ThreadBrowser> {
  const executablePath = chromiumOf(config);
  if (!executablePath) throw new Error(describeMissing(config));
  const started = await ThreadBrowser.start(executablePath, environment.network);
  if (origin.run.rehearsal !== null)
    await started.refuseWrites().catch((error: unknown) => {
      inBackground(started.close());
      throw error;
    });
  await workspace.setResident(RESIDENT, started);
  return started;
}

/** A ref tells an approver nothing, so this finds its element and its page in the outline that the model last read. */
async function describeTarget(ref: string, { change: { db, run } }: CallingRun): Promise<string | undefined> {
  const mark = `[ref=${ref}]`;
  const read = await db
    .selectFrom('steps')
    .select('result')
    .where((eb) => eb.and({ run_id: run.id, name: pack('browser'), status: 'completed' }))
    .where(sql<boolean>`result like ${`%${mark}%`}`)
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  const lines = unpack(read?.result ?? null)?.split('\n') ?? [];
  const page = lines.find((line) => line.startsWith('URL: '))?.slice('URL: '.length);
  const element = lines.find((line) => line.includes(mark))?.replace(/^\s*- /, '');
  return page === undefined || !element ? undefined : `it acts on ${element.slice(0, 300)} at ${page}`;
}

const READY_LIMIT_MS = 10_000;
const SETTLE_LIMIT_MS = 5_000;
const FRAME_LIMIT_MS = 2_000;
const MAX_SCREENSHOT_HEIGHT_PX = 8_000;

const NO_PAGE = 'No page is open. Open one first, with action "open" and a url.';

async function open(browser: ThreadBrowser, url: URL): Promise<string> {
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

async function read(browser: ThreadBrowser, pageNumber: number): Promise<string> {
  const page = currentPage(browser);
  const outline = await outlineOf(page).catch((error: unknown) => {
    throw new Error(`The page could not be read (${causeOf(error)}). Read it again, or open it anew.`);
  });
  const askFor = (next: number) => `call browser with action "read" and page: ${next}`;
  const shown = pageOf(browser.redact(outline), pageNumber, askFor);
  const heading = [`URL: ${page.url()}`, `Title: ${await page.title().catch(() => '')}`];
  return [...heading, ...browser.takeNotes(), '', shown].join('\n');
}

async function click(browser: ThreadBrowser, ref: string): Promise<string> {
  const element = await find(browser, ref);
  // A trial sends no click, so its failure leaves no doubt.
  await element.click({ trial: true, timeout: READY_LIMIT_MS }).catch((error: unknown) => {
    throw new Error(`${ref} cannot be clicked: it may be disabled, hidden or covered (${causeOf(error)}).`);
  });
  return act(browser, `Clicked ${ref}.`, () => element.click());
}

async function type(browser: ThreadBrowser, ref: string, text: string, submit: boolean): Promise<string> {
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

function screenshot(browser: ThreadBrowser): Promise<Buffer> {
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
