import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { Browser, BrowserContext } from 'playwright-core';
import { Network } from '../../domain/environment.js';
import { cutMiddle, messageOf } from '../../domain/text.js';
import { Egress } from '../../net/egress.js';
import { EgressProxy } from '../../net/proxy.js';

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

export interface Chromium {
  context: BrowserContext;
  isRunning(): boolean;
  close(): Promise<void>;
}

/** Starts a Chromium with an empty profile, whose pages reach only what `egress` allows. */
export async function launch(
  executablePath: string,
  egress: Egress,
  onRefusal: (reason: string) => void,
): Promise<Chromium> {
  const { chromium } = await import('playwright-core');
  const home = await mkdtemp(join(tmpdir(), 'perdure-browser-'));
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

/** Without this rule, Chromium goes straight to loopback and link-local addresses. */
async function through(proxy: EgressProxy) {
  return { server: await proxy.listen(), bypass: '<-loopback>' };
}

function describeFailure(executablePath: string, log: string): string {
  return /sandboxing failed|No usable sandbox/i.test(log)
    ? `${executablePath} could not start its sandbox. Allow unprivileged user namespaces, or install its setuid helper (on Debian, chromium-sandbox).`
    : `${executablePath} did not start. Check that it runs, or set web.chromium to one that does.\n${cutMiddle(log, 1000)}`;
}
