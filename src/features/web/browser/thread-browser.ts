import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Browser, Page } from 'playwright-core';
import { Network } from '../../../domain/environment.js';
import { redactor } from '../../../domain/redaction.js';
import { cutMiddle, messageOf } from '../../../domain/text.js';
import { Egress, EgressProxy } from '../../../platform/net/egress.js';
import type { Resident } from '../../../platform/workspace/checkout.js';

const ACTION_LIMIT_MS = 30_000;
const MAX_TABS = 8;
const MAX_NOTES = 10;
const MAX_TMPDIR_BYTES = 32;

/** One thread's Chromium. Actions apply to its newest tab, so a link that opens one is followed. */
export class ThreadBrowser implements Resident {
  /** The current call's redactor, which is applied to an outline before it is cut into pages. */
  redact = redactor([]);
  readonly what = 'the browser, with its open page and its cookies';
  readonly #crashed = new WeakSet<Page>();
  #closing: Promise<void> | undefined;

  private constructor(
    readonly network: Network,
    private readonly chromium: Awaited<ReturnType<typeof launch>>,
    private readonly notes: Set<string>,
  ) {
    const { context } = chromium;
    context.setDefaultTimeout(ACTION_LIMIT_MS);
    context.on('close', () => inBackground(this.close()));
    context.on('page', (page) => {
      page.on('crash', () => this.#crashed.add(page));
      page.on('download', () => note(notes, 'A download was refused: the browser saves no files.'));
      for (const oldest of context.pages().slice(0, -MAX_TABS)) inBackground(oldest.close());
    });
    // To dismiss "Are you sure?" would undo the click that was asked for.
    context.on('dialog', (dialog) => {
      note(notes, `A dialog was accepted: ${dialog.message()}`);
      inBackground(dialog.accept());
    });
  }

  static async start(executablePath: string, network: Network): Promise<ThreadBrowser> {
    const notes = new Set<string>();
    const chromium = await launch(executablePath, Egress.toTheWeb(network), (reason) =>
      note(notes, `Refused: ${reason}`),
    );
    return new ThreadBrowser(network, chromium, notes);
  }

  /** For a rehearsal. A page's own scripts may send a form or open a socket as soon as it loads. */
  async refuseWrites(): Promise<void> {
    const { context } = this.chromium;
    const refuse = (what: string) => note(this.notes, `Refused in a rehearsal: ${what}`);
    await context.route(/^/, (route, request) => {
      if (['GET', 'HEAD'].includes(request.method())) return route.continue();
      refuse(`${request.method()} ${request.url()}`);
      return route.abort();
    });
    await context.routeWebSocket(/^/, (socket) => {
      refuse(`a socket to ${socket.url()}`);
      return socket.close();
    });
  }

  get page(): Page | undefined {
    const newest = this.chromium.context.pages().at(-1);
    return newest && this.isAlive() && !this.#crashed.has(newest) ? newest : undefined;
  }

  /** Cookies are kept. The old tabs are not, since one may be hung. */
  async freshPage(): Promise<Page> {
    const earlier = this.chromium.context.pages();
    const page = await this.chromium.context.newPage();
    await Promise.all(earlier.map((tab) => tab.close()));
    this.notes.clear();
    return page;
  }

  /** What has happened out of the model's sight since it was last told. */
  takeNotes(): string[] {
    const taken = [...this.notes];
    this.notes.clear();
    return taken;
  }

  isAlive(): boolean {
    return !this.#closing && this.chromium.isRunning();
  }

  close(): Promise<void> {
    return (this.#closing ??= this.chromium.close());
  }
}

function note(notes: Set<string>, text: string): void {
  if (notes.size < MAX_NOTES) notes.add(cutMiddle(text, 400));
}

/** Ignores the outcome of cleanup that can fail only if its subject has already gone. */
export function inBackground(work: Promise<unknown>): void {
  work.catch(() => undefined);
}

export const VIEWPORT = { width: 1280, height: 800 };

const FLAGS = [
  // Autofill would tell Google of each form, through the pages' own proxy.
  '--autofill-server-url=about:blank',
  // The rest close the ways around an HTTP proxy.
  '--disable-quic',
  // Chromium reads the first spelling, and its headless shell the second.
  '--webrtc-ip-handling-policy=disable_non_proxied_udp',
  '--force-webrtc-ip-handling-policy=disable_non_proxied_udp',
  '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1',
];

/** Starts a Chromium with an empty profile, whose pages reach only what `egress` allows. */
async function launch(executablePath: string, egress: Egress, onRefusal: (reason: string) => void) {
  const { chromium } = await import('playwright-core');
  const home = await makeHome();
  const forPages = new EgressProxy(egress, onRefusal);
  // Chromium calls its maker whatever flags it is given, so its own traffic gets a proxy that allows nothing.
  const forItself = new EgressProxy(new Egress(Network.parse({})), () => undefined);
  let browser: Browser | undefined;
  const close = async () => {
    forPages.close();
    forItself.close();
    await browser?.close();
    await rm(home, { recursive: true, force: true, maxRetries: 5 });
  };

  try {
    // Playwright drives it over a pipe. Chromium ends when that closes, even after a `kill -9` of the service.
    const started = await chromium.launch({
      executablePath,
      args: FLAGS,
      proxy: await through(forItself),
      env: { PATH: '/usr/bin:/bin', HOME: home, TMPDIR: home, LANG: 'C.UTF-8' },
      // As root, Chromium refuses to start with its sandbox.
      chromiumSandbox: process.getuid?.() !== 0,
      handleSIGINT: false,
      handleSIGTERM: false,
      handleSIGHUP: false,
      timeout: 60_000,
    });
    browser = started;
    const context = await started.newContext({
      proxy: await through(forPages),
      viewport: VIEWPORT,
      acceptDownloads: false,
      serviceWorkers: 'block',
    });
    return { context, isRunning: () => started.isConnected(), close };
  } catch (error) {
    await close();
    throw new Error(describeFailure(executablePath, messageOf(error)));
  }
}

/** Except on Windows, Chromium makes a socket some 50 bytes below its folder, and fails if that path passes 107 bytes. */
function makeHome(): Promise<string> {
  const isTooLong = process.platform !== 'win32' && Buffer.byteLength(tmpdir()) > MAX_TMPDIR_BYTES;
  return mkdtemp(join(isTooLong ? '/tmp' : tmpdir(), 'perdure-browser-'));
}

/** Without this rule, Chromium goes straight to loopback and link-local addresses. */
async function through(proxy: EgressProxy) {
  return { server: await proxy.listen(), bypass: '<-loopback>' };
}

function describeFailure(executablePath: string, log: string): string {
  return /sandboxing failed|No usable sandbox/i.test(log)
    ? `${executablePath} could not start its sandbox. Allow unprivileged user namespaces, or install its setuid helper (on Debian, chromium-sandbox).`
    : `${executablePath} did not start. Check that it runs, or set web.chromium to one that does.\n${cutMiddle(log, 1000)}`;
}
