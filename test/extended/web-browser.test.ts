import { configWithWeb } from '../support/config.js';
import { spawn, spawnSync } from 'node:child_process';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import type { RequestListener } from 'node:http';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { pino } from 'pino';
import { Environment } from '../../src/domain/environment.js';
import { EMPTY_WORKSPACE } from '../../src/domain/workspace.js';
import type { BuiltInCall } from '../../src/features/shared/built-in.js';
import { findChromium } from '../../src/features/web/browser/find-chromium.js';
import { browser } from '../../src/features/web/browser/tool.js';
import { Sandboxes } from '../../src/platform/sandbox/sandboxes.js';
import { SandboxSettings } from '../../src/platform/sandbox/settings.js';
import { Blobs } from '../../src/platform/store/blobs.js';
import { Workspaces } from '../../src/platform/workspace/workspaces.js';
import { scratchDir, useCleanup } from '../support/hooks.js';
import { siteServer } from '../support/site.js';
import { until } from '../support/until.js';

const defer = useCleanup();
const installed = findChromium(process);

const serve = siteServer(defer);

/** A path with no page gets no answer. */
const pages =
  (html: Record<string, string>): RequestListener =>
  ({ url = '' }, response) => {
    const page = { '/favicon.ico': '', ...html }[url.split('?')[0]!];
    if (page !== undefined) response.setHeader('content-type', 'text/html').end(page);
  };

function refOf(outline: string, element: string): string {
  const ref = outline
    .split('\n')
    .find((line) => line.includes(element))
    ?.match(/\[ref=(\w+)\]/)?.[1];
  if (!ref) throw new Error(`No ${element} in:\n${outline}`);
  return ref;
}

/** The real Chromium, behind a script that records how it was started. */
function recordedChromium() {
  const dir = scratchDir(defer);
  const path = join(dir, 'chromium');
  writeFileSync(path, `#!/bin/sh\necho $$ > '${dir}/pid'\nenv > '${dir}/env'\nexec '${installed}' "$@"\n`, {
    mode: 0o755,
  });
  const pid = () => readFileSync(join(dir, 'pid'), 'utf8').trim();
  const state = () =>
    spawnSync('ps', ['-o', 'stat=', '-p', pid()], {
      env: { PATH: process.env.PATH },
      encoding: 'utf8',
    }).stdout.trim();
  return {
    path,
    pid,
    env: () => readFileSync(join(dir, 'env'), 'utf8'),
    hasEnded: () => /^(Z|$)/.test(state()),
  };
}

/** Starts the browser from a process that stands for the service, and fails if that process exits first. */
async function startInOwnProcess(TMPDIR: string) {
  const chromium = recordedChromium();
  const script = `require('jiti').createJiti(process.argv[1], { fsCache: false }).import('../../src/features/web/browser/thread-browser.js')
    .then(({ ThreadBrowser }) => ThreadBrowser.start(process.argv[2], { allow: [], fetch_only: [], private: [] }))
    .then(() => console.log('started'))`;
  const service = spawn(process.execPath, ['-e', script, import.meta.url, chromium.path], {
    env: { TMPDIR },
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  defer(() => service.kill('SIGKILL'));
  const [first] = await Promise.race([once(service.stdout, 'data'), once(service, 'exit')]);
  expect(String(first)).toBe('started\n');
  defer(async () => {
    service.kill('SIGKILL');
    await until('Chromium to end', chromium.hasEnded);
    // A killed service cannot remove the folder that it made.
    rmSync(/^HOME=(.*perdure-browser-.*)$/m.exec(chromium.env())![1]!, { recursive: true, maxRetries: 5 });
  });
  return { chromium, service };
}

function worker(allow: string[], chromium = installed) {
  const dir = scratchDir(defer);
  const blobs = new Blobs(join(dir, 'blobs'));
  const sandboxes = new Sandboxes(SandboxSettings.parse({}), { env: {}, dataDir: dir, secretFiles: [] });
  const workspaces = new Workspaces({
    blobs,
    sandboxes,
    cacheDir: join(dir, 'cache'),
    log: pino({ enabled: false }),
  });
  defer(() => workspaces.close());
  const config = configWithWeb({ chromium }, { ...process.env, API_KEY: 'hunter2' });

  function thread(id: string) {
    let state = EMPTY_WORKSPACE;
    const lease = (environment = Environment.parse({}), signal = new AbortController().signal) =>
      workspaces.lease(id, { state, environment, signal });
    async function use(args: object, { hosts = allow, signal = new AbortController().signal } = {}) {
      const environment = Environment.parse({ network: { allow: hosts } });
      const { workspace, release } = await lease(environment, signal);
      try {
        const call = {
          runId: 'run_0123456789',
          step: 7,
          origin: { run: { rehearsal: null } },
          environment,
          config,
          workspace,
          showImage: () => {},
          redact: (text: string) => text,
          signal,
        } as unknown as BuiltInCall;
        return await browser.run(browser.parameters.parse(args), call);
      } finally {
        release((state = await workspace.save()));
      }
    }
    return { use, lease, open: (url: string) => use({ action: 'open', url }) };
  }
  return { ...thread('first'), thread, workspaces, blobs };
}

test('without Chromium, the tool says what to install or set', () => {
  const lacks = (chromium: string) =>
    browser.lacks?.(configWithWeb({ chromium }, { PATH: scratchDir(defer) }));
  expect(lacks('chromium')).toContain('web.chromium: "chromium" is not a program');
  expect(lacks(process.execPath)).toBeUndefined();
});

test('bad calls are refused before a browser is needed', async () => {
  const { use, open } = worker([], 'absent');
  for (const url of [import.meta.url, 'chrome://version', 'javascript:1', 'view-source:http://a.test']) {
    await expect(open(url)).rejects.toThrow('is not a web address');
  }
  await expect(use({ action: 'open' })).rejects.toThrow('needs url');
  await expect(use({ action: 'read' })).rejects.toThrow('No page is open. Open one');
});

if (installed) describe('in Chromium', inChromium);
else {
  const declare = process.env.PERDURE_TEST_REQUIRE_ALL ? test : test.skip;
  declare('in Chromium: to run these, install Chromium', () => expect(installed).toBeDefined());
}

function inChromium() {
  test('a form is filled in and sent by the refs in its outline', async () => {
    const site = await serve(
      pages({
        '/': `<title>Order</title><form action="/sent" onsubmit="return confirm('Sure?')"><label>Name <input name="name" value="old"></label>
        <select name="size" aria-label="Size"><option>Small<option value="l">Large</select><button>Send</button></form>`,
        '/sent':
          '<script>document.write("<h1>Thanks " + location.search)</script><form action="/sent"><input name="q" aria-label="More"></form>',
      }),
    );
    const { use, open } = worker([site.host]);
    const form = await open(site.url);
    expect(form).toContain(`URL: ${site.url}/\nTitle: Order`);
    const [name, size, send] = ['textbox "Name"', 'combobox', 'button "Send"'].map((element) =>
      refOf(form, element),
    );
    await expect(use({ action: 'type', ref: send, text: 'x' })).rejects.toThrow('does not take text');
    await expect(use({ action: 'type', ref: size, text: 'Huge' })).rejects.toThrow('has no option "Huge"');
    await use({ action: 'type', ref: name, text: 'Ada' });
    await use({ action: 'type', ref: size, text: 'Large' });
    const sent = await use({ action: 'click', ref: send });
    expect(sent).toContain('Thanks ?name=Ada&size=l');
    expect(sent).toContain('A dialog was accepted: Sure?');
    await expect(use({ action: 'click', ref: send })).rejects.toThrow('Read it again');
    expect(await use({ action: 'type', ref: refOf(sent, 'textbox'), text: 'tea', submit: true })).toContain(
      'Thanks ?q=tea',
    );
  });

  test('a link to a new tab is followed, a long outline is paged, and a screenshot is saved', async () => {
    const site = await serve(
      pages({
        '/': '<a href="/long" target="_blank">Long</a>',
        '/long': `${'<p>A line of a long page</p>'.repeat(600)}<p>The end`,
      }),
    );
    const { use, open, lease, blobs } = worker([site.host]);
    await use({ action: 'click', ref: refOf(await open(site.url), 'link') });
    await until('the new tab', async () =>
      (await use({ action: 'read' })).includes('action "read" and page: 2'),
    );
    expect(await use({ action: 'read', page: 2 })).toContain('The end');

    expect(await use({ action: 'screenshot' })).toBe('Saved screenshots/23456789-7.png');
    const { entry } = await (await (await lease()).workspace.files()).file('screenshots/23456789-7.png');
    const png = await blobs.read(entry.hash);
    expect([png.toString('latin1', 1, 4), png.readUInt32BE(16), png.readUInt32BE(20)]).toEqual([
      'PNG',
      1280,
      8000,
    ]);
  });

  test('an unlisted server hears nothing from a page, by any route', async () => {
    const unlisted = await serve(pages({ '/': 'private' }));
    let datagrams = 0;
    const udp = createSocket('udp4', () => datagrams++).bind(0, '127.0.0.1');
    await once(udp, 'listening');
    defer(() => udp.close());
    const probes = pages({
      '/': `<script src="${unlisted.url}"></script><img src="${unlisted.url}"><iframe src="${unlisted.url}"></iframe><script>
        const socket = (host) => new Promise((done) => (new WebSocket('ws://' + host).onclose = done));
        const call = new RTCPeerConnection({ iceServers: [{ urls: 'stun:127.0.0.1:${udp.address().port}' }] });
        const gathered = new Promise((done) => (call.onicecandidate = ({ candidate }) => candidate || done()));
        call.createDataChannel('');
        call.setLocalDescription();
        Promise.allSettled([fetch('${unlisted.url}'), socket('${unlisted.host}'), socket(location.host), gathered])
          .then(() => document.body.append('All tried'));
      </script>`,
    });
    const site = await serve((incoming, response) =>
      incoming.url === '/away'
        ? response.writeHead(302, { location: unlisted.url }).end()
        : probes(incoming, response),
    );
    let sockets = 0;
    site.server.on('upgrade', (_incoming, socket) => {
      sockets++;
      socket.end('HTTP/1.1 400 No\r\n\r\n');
    });
    const { use, open } = worker([site.host]);

    expect(await open(site.url)).toMatch(/Refused: 127.0.0.1 is a loopback or private/);
    await until(
      'the page to try everything',
      async () => datagrams > 0 || (await use({ action: 'read' })).includes('All tried'),
    );
    expect(await open(unlisted.url)).toMatch(/^HTTP 403[^]*loopback or private/);
    expect(await open(`${site.url}/away`)).toMatch(/^HTTP 403[^]*loopback or private/);
    await expect(open(`https://${unlisted.host}`)).rejects.toThrow(/Could not open[^]*loopback or private/);
    expect({ connections: unlisted.connections, datagrams, sockets }).toEqual({
      connections: 0,
      datagrams: 0,
      sockets: 1,
    });
  });

  test('a page cannot lead to a local file, or save one', async () => {
    const file = join(scratchDir(defer), 'private.txt');
    writeFileSync(file, 'hunter2');
    const html = pages({
      '/': `<iframe src="file://${file}"></iframe><a href="file://${file}">File</a> <a href="/" download>Save</a>`,
    });
    const site = await serve((incoming, response) =>
      incoming.url === '/away'
        ? response.writeHead(302, { location: `file://${file}` }).end()
        : html(incoming, response),
    );
    const { use, open } = worker([site.host]);
    const outline = await open(site.url);
    expect(outline + (await use({ action: 'click', ref: refOf(outline, 'link "File"') }))).not.toContain(
      'hunter2',
    );
    let seen = await use({ action: 'click', ref: refOf(await open(site.url), 'link "Save"') });
    await until('the refusal', async () =>
      (seen += await use({ action: 'read' })).includes('A download was refused'),
    );
    await expect(open(`${site.url}/away`)).rejects.toThrow('Could not open');
  });

  test('cookies last for a thread, and are not shared with another', async () => {
    const site = await serve(({ headers }, response) =>
      response
        .writeHead(200, { 'content-type': 'text/html', 'set-cookie': 'seen=1' })
        .end(headers.cookie ? 'Welcome back' : 'Stranger'),
    );
    const { open, thread } = worker([site.host]);
    await open(site.url);
    expect(await open(site.url)).toContain('Welcome back');
    expect(await thread('second').open(site.url)).toContain('Stranger');
  });

  test('a browser does not outlive the network settings that it was started under', async () => {
    const site = await serve(pages({ '/': 'Hello' }));
    const { use, open } = worker([site.host]);
    await open(site.url);
    expect(await use({ action: 'open', url: site.url }, { hosts: [] })).toMatch(/^HTTP 403/);
  });

  test('Chromium gets no secrets, takes no signals, and is closed with the worker', async () => {
    const site = await serve(pages({ '/': 'Hello' }));
    const chromium = recordedChromium();
    const { open, workspaces } = worker([site.host], chromium.path);
    const handlers = () => ['SIGINT', 'SIGTERM', 'SIGHUP'].map((name) => process.listenerCount(name));
    const before = handlers();
    await open(site.url);
    expect(handlers()).toEqual(before);
    const env = Object.fromEntries(
      chromium
        .env()
        .trim()
        .split('\n')
        .map((line) => line.split('=')),
    );
    expect(
      Object.keys(env)
        .filter((name) => !['PWD', 'SHLVL', '_'].includes(name))
        .sort(),
    ).toEqual(['HOME', 'LANG', 'PATH', 'TMPDIR']);
    expect([chromium.hasEnded(), existsSync(env.HOME)]).toEqual([false, true]);
    await workspaces.close();
    expect([chromium.hasEnded(), existsSync(env.HOME)]).toEqual([true, false]);
  });

  test('a crash during a click leaves its outcome unknown, and a page can then be opened again', async () => {
    const site = await serve(pages({ '/': '<form method="post" action="/pay"><button>Pay</button></form>' }));
    const chromium = recordedChromium();
    const { use, open } = worker([site.host], chromium.path);
    const clicking = use({ action: 'click', ref: refOf(await open(site.url), 'button') });
    await until('the payment', () => site.requests.includes('POST /pay'));
    process.kill(Number(chromium.pid()), 'SIGKILL');
    await expect(clicking).rejects.toMatchObject({ name: 'OutcomeUnknown' });
    await expect(use({ action: 'read' })).rejects.toThrow('No page is open. Open one');
    expect(await open(site.url)).toContain('button "Pay"');
  });

  test('a cancel ends a page that never loads, and its Chromium', async () => {
    const site = await serve(pages({}));
    const chromium = recordedChromium();
    const cancel = new AbortController();
    const opening = worker([site.host], chromium.path).use(
      { action: 'open', url: site.url },
      { signal: cancel.signal },
    );
    await until('the request', () => site.requests.length > 0);
    cancel.abort();
    await expect(opening).rejects.toThrow(/Could not open/);
    await until('Chromium to end', chromium.hasEnded);
  });

  test('Chromium ends when the service is killed', async () => {
    const { chromium, service } = await startInOwnProcess(scratchDir(defer));
    expect(chromium.hasEnded()).toBe(false);
    service.kill('SIGKILL');
    await until('Chromium to end', chromium.hasEnded);
  });

  test('Chromium starts under a TMPDIR that is too long for the path of a socket', async () => {
    const long = join(scratchDir(defer), 'a'.repeat(110));
    mkdirSync(long);
    const { chromium } = await startInOwnProcess(long);
    expect(chromium.hasEnded()).toBe(false);
  });
}
