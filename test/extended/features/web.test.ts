import type { RequestListener } from 'node:http';
import { gzipSync } from 'node:zlib';
import { describe, expect, test } from '@jest/globals';
import { Environment, Network } from '../../../src/domain/environment.js';
import { redactor } from '../../../src/domain/redaction.js';
import type { BuiltIn, BuiltInCall } from '../../../src/features/shared/built-in.js';
import { download } from '../../../src/features/web/download.js';
import { convert } from '../../../src/features/web/fetch/convert.js';
import { webFetch } from '../../../src/features/web/fetch/tool.js';
import { webSearch } from '../../../src/features/web/search.js';
import { Egress } from '../../../src/platform/net/egress.js';
import { configWithWeb } from '../../support/config.js';
import { useCleanup } from '../../support/hooks.js';
import { pdfOf, writing } from '../../support/pdfs.js';
import { siteServer } from '../../support/site.js';
import { until } from '../../support/until.js';

const defer = useCleanup();
const { signal } = new AbortController();

const serve = siteServer(defer);

const sending =
  (type: string | undefined, body: string | Buffer, status = 200, headers = {}): RequestListener =>
  (_incoming, response) =>
    response.writeHead(status, { ...(type && { 'content-type': type }), ...headers }).end(body);

function run(tool: BuiltIn, args: object, call: Partial<BuiltInCall>) {
  return tool.run(tool.parameters.parse(args), {
    signal,
    redact: redactor([]),
    environment: Environment.parse({}),
    ...call,
  } as BuiltInCall);
}

describe('web_fetch', () => {
  async function siteWith(handle: RequestListener) {
    const site = await serve(handle);
    const environment = Environment.parse({ network: { allow: [site.host] } });
    const get = (path = '/', page = 1, call = {}) =>
      run(webFetch, { url: new URL(path, site.url).href, page }, { environment, ...call });
    return Object.assign(site, { get });
  }
  const fetched = async (...reply: Parameters<typeof sending>) => (await siteWith(sending(...reply))).get();
  const PROSE = 'The tide comes in twice a day, and the boats, which lie on the mud, rise with it. '.repeat(
    8,
  );

  test('an article comes as Markdown with absolute links, without what is around it', async () => {
    const site = await siteWith((incoming, response) => {
      if (incoming.url === '/') return response.writeHead(302, { location: '/news/tides' }).end();
      return response.setHeader('content-type', 'text/html')
        .end(`<!doctype html><html><head><title>Tides &amp; boats</title></head><body>
        <nav><a href="/login">Sign in</a></nav><script>track()</script>
        <article><p>${PROSE}</p><h2>Tables</h2><p>${PROSE} See <a href="2024?a=1&amp;b=2">last year</a>.</p>
        <img src="../chart.png" alt="Chart"><pre><code class="language-js">a * b</code></pre></article>
        <footer>All rights reserved</footer></body></html>`);
    });
    const markdown = await site.get();
    expect(markdown).toContain(`[Redirected to ${site.url}/news/tides]\n\n# Tides & boats\n\nThe tide`);
    expect(markdown).toContain('## Tables');
    expect(markdown).toContain(`[last year](${site.url}/news/2024?a=1&b=2)`);
    expect(markdown).toContain(`![Chart](${site.url}/chart.png)`);
    expect(markdown).toContain('```js\na * b\n```');
    expect(markdown).not.toMatch(/Sign in|track|rights/);
  });

  test('an index keeps its links, though it starts with a paragraph', async () => {
    const links = Array.from(
      { length: 80 },
      (_, n) => `<li><a href="${n}.html">Report number ${n}</a></li>`,
    ).join('');
    const markdown = await fetched(
      'text/html',
      `<html><head><base href="https://a.test/r/"></head><body><div><p>${PROSE}</p></div><div class="menu"><ul>${links}</ul></div></body></html>`,
    );
    expect(markdown).toContain('[Report number 79](https://a.test/r/79.html)');
  });

  test.each([
    [
      'a table',
      '<table><tr><th>Port<th>Depth<tr><td><p>A|B</p><td>4</table>',
      '| Port | Depth |\n| --- | --- |\n| A\\|B | 4 |',
    ],
    [
      'a table with no heading',
      '<html><body><table></table><table><tr><td>A</td><td>4</td></tr></table></body></html>',
      '| A | 4 |',
    ],
    ['bare text', 'Just <b>this</b>', 'Just **this**'],
    [
      'links that lead nowhere',
      '<p><a href="javascript:go()">Go</a> <img src="data:image/png;base64,AAAA" alt="dot">',
      'Go dot',
    ],
    ['an empty page', '', '[There is no text here. The page may need a browser.]'],
  ])('%s is read', async (_name, html, expected) => {
    expect(await fetched('text/html', html)).toBe(expected);
  });

  test.each(['text/plain', 'text/csv', 'application/json', 'application/ld+json', undefined])(
    '%s passes as it is',
    async (type) => {
      expect(await fetched(type, '{"a": "<b>*é*</b>"}\n')).toBe('{"a": "<b>*é*</b>"}\n');
    },
  );

  test.each(['application/pdf', 'application/octet-stream'])(
    'a PDF sent as %s is read from a page on',
    async (type) => {
      const full = writing(...Array<string>(60).fill('tide '.repeat(40)));
      const site = await siteWith(sending(type, pdfOf([writing('Cover'), full, full])));
      expect(await site.get('/', 2)).toMatch(
        /^\[Page 2\]\ntide [^[]+\[This was page 2 of 3\. For more, call web_fetch with the same url and page: 3\.\]$/,
      );
    },
  );

  test('other types are refused by name', async () => {
    await expect(fetched('application/zip', 'PK')).rejects.toThrow(
      'is application/zip, and web_fetch reads only',
    );
    await expect(fetched('application/octet-stream', 'PK')).rejects.toThrow('is application/octet-stream');
    await expect(fetched(undefined, Buffer.from([1, 0, 2]))).rejects.toThrow('is binary');
  });

  test.each([
    ['the header', 'text/plain; charset="windows-1252"', Buffer.from([0x80, 0xe9]), '€é'],
    ['a meta tag', 'text/html', Buffer.from('<meta charset=shift_jis><p>\x93\xfa', 'latin1'), '日'],
    [
      'the header, over a meta tag',
      'text/html; charset=utf-8',
      Buffer.from('<meta charset=koi8-r><p>é'),
      'é',
    ],
    ['a byte order mark', 'text/plain; charset=utf-8', Buffer.from('\ufeffé', 'utf16le'), 'é'],
    [
      'an XML declaration',
      'text/xml',
      Buffer.from('<?xml version="1.0" encoding="ISO-8859-1"?>é', 'latin1'),
      '<?xml version="1.0" encoding="ISO-8859-1"?>é',
    ],
    [
      'nobody, in a text that quotes a meta tag',
      'text/plain',
      Buffer.from('<meta charset=koi8-r>é'),
      '<meta charset=koi8-r>é',
    ],
    ['nobody who knows', 'text/plain; charset=nonsense', Buffer.from('é'), 'é'],
  ])('the charset is as given by %s', async (_name, type, body, expected) => {
    expect(await fetched(type, body)).toBe(expected);
  });

  test('a CSV that is not UTF-8 and declares no charset is refused with the cause', async () => {
    await expect(fetched('text/csv', Buffer.from('Müller;5', 'latin1'))).rejects.toThrow(
      'is not valid UTF-8 text',
    );
  });

  test('a page with a stray byte is read, with a note of what the mark stands for', async () => {
    expect(await fetched('text/html', Buffer.from('<p>Müller', 'latin1'))).toMatch(
      /^\[Each .* encoding .*\]\n\nM\uFFFDller$/,
    );
  });

  test('the pages of a long text add up to it, and each says how to get the next', async () => {
    const whole = `x${'😀'.repeat(25_000)}`;
    const site = await siteWith(sending('text/plain', whole));
    const pages = [await site.get('/', 1), await site.get('/', 2), await site.get('/', 3)];
    expect(pages[0]).toMatch(
      /\[Page 1 of 3\. For the next, call web_fetch with the same url and page: 2\.\]$/,
    );
    expect(pages[2]).toMatch(/This is the last\.\]$/);
    expect(pages.every((page) => page.isWellFormed())).toBe(true);
    expect(pages.map((page) => page.split('\n')[0]).join('')).toBe(whole);
    await expect(site.get('/', 4)).rejects.toThrow('the last is page 3');
  });

  test('an unlisted loopback server gets no request, directly or by a redirect', async () => {
    const unlisted = await serve(sending('text/plain', 'private'));
    const site = await siteWith(sending(undefined, '', 307, { location: unlisted.url }));
    await expect(site.get(unlisted.url)).rejects.toThrow('loopback or private');
    await expect(site.get()).rejects.toThrow(/redirects to .* loopback or private/);
    expect(unlisted.connections).toBe(0);
  });

  test('each redirect is looked up once, and goes to the address that was checked', async () => {
    const site = await serve(sending(undefined, '', 302, { location: '/again' }));
    const answers = ['127.0.0.1', '127.0.0.2'];
    const egress = Egress.toTheWeb(Network.parse({ private: ['127.0.0.1/32'] }), async () => [
      { address: answers.shift()!, family: 4 },
    ]);
    await expect(
      download(new URL(site.url.replace('127.0.0.1', 'moving.invalid')), egress, { signal }),
    ).rejects.toThrow('loopback or private');
    expect(site.requests).toEqual(['GET /']);
  });

  test('only http and https are fetched, also after a redirect', async () => {
    const site = await siteWith(sending(undefined, '', 302, { location: 'data:text/plain,hello' }));
    await expect(site.get(import.meta.url)).rejects.toThrow('is not a web address');
    await expect(site.get()).rejects.toThrow('is not a web address');
    await expect(site.get(`http://me:word@${site.host}`)).rejects.toThrow('user name or a password');
  });

  test('a redirect loop ends', async () => {
    const site = await siteWith(sending(undefined, '', 302, { location: '/' }));
    await expect(site.get()).rejects.toThrow('more than 10 times');
    expect(site.requests).toHaveLength(11);
  });

  test('the size limit holds before and after decompression', async () => {
    const [large, gzip] = [Buffer.alloc(11 * 2 ** 20, 'a'), { 'content-encoding': 'gzip' }];
    expect(await fetched('text/plain', gzipSync('small'), 200, gzip)).toBe('small');
    await expect(fetched('text/plain', large)).rejects.toThrow('limit of 10 MiB');
    await expect(fetched('text/plain', gzipSync(large), 200, gzip)).rejects.toThrow('limit of 10 MiB');
  });

  test('a 404 is final, while a 503 or a broken connection is worth another try', async () => {
    await expect(fetched('text/plain', 'No such report', 404)).rejects.toMatchObject({
      name: 'Error',
      message: expect.stringContaining('HTTP 404.\nNo such report'),
    });
    await expect(fetched('image/png', '', 503)).rejects.toMatchObject({ name: 'NotCarriedOut' });
    await expect((await siteWith(({ socket }) => socket.destroy())).get()).rejects.toMatchObject({
      name: 'NotCarriedOut',
    });
  });

  test('a cancel ends a download that has stalled', async () => {
    const site = await siteWith((_incoming, response) => response.write('part'));
    const cancel = new AbortController();
    const result = site.get('/', 1, { signal: cancel.signal });
    await until('the request', () => site.requests.length > 0);
    cancel.abort(new Error('cancelled'));
    await expect(result).rejects.toThrow('cancelled');
  });

  test('conversions that pass the time limit are ended, and give their places to the next', async () => {
    const url = new URL('https://a.test');
    const slow = Array.from({ length: 6 }, () =>
      expect(convert('<div><p>a'.repeat(100_000), url, signal, 1)).rejects.toThrow('more than the limit'),
    );
    const [next] = await Promise.all([convert('<p>next', url, signal), ...slow]);
    expect(next).toBe('next');
  });
});

describe('web_search', () => {
  const settingsWith = (search?: object) => configWithWeb({ search });
  const search = (provider: string, base_url: string, args = {}) =>
    run(
      webSearch,
      { query: 'tides & boats', ...args },
      {
        config: settingsWith({ provider, base_url, ...(provider === 'brave' && { secret: 'brave' }) }),
        secret: (name) => `key of ${name}`,
      },
    );
  const json = (value: unknown) => sending('application/json', JSON.stringify(value));

  test('with no provider, it says what to set', () => {
    expect(webSearch.lacks?.(settingsWith())).toContain('set web.search');
    expect(webSearch.lacks?.(settingsWith({ provider: 'brave', secret: 'brave' }))).toBeUndefined();
  });

  test('an answer is read in the charset that it declares', async () => {
    const body = Buffer.from(
      JSON.stringify({ results: [{ title: 'Müller', url: 'https://a.test/' }] }),
      'latin1',
    );
    const site = await serve(sending('application/json; charset=iso-8859-1', body));
    expect(await search('searxng', site.url)).toContain('Müller');
  });

  test('SearXNG is asked under its base path, though no network setting lists it', async () => {
    const results = [
      { title: 'One', url: 'https://a.test/1', content: 'First\n  snippet' },
      { title: 'Two', url: 'https://a.test/2', content: null },
      { title: 'Three', url: 'https://a.test/3' },
    ];
    const site = await serve(json({ results, unresponsive_engines: [['bing', 'timeout']] }));
    expect(await search('searxng', `${site.url}/searx/`, { count: 2 })).toBe(
      '1. One\nhttps://a.test/1\nFirst snippet\n\n2. Two\nhttps://a.test/2',
    );
    expect(site.requests).toEqual(['GET /searx/search?format=json&q=tides+%26+boats']);
  });

  test('Brave gets the key in its header', async () => {
    const reply = json({
      type: 'search',
      web: { results: [{ title: 'One', url: 'https://a.test/1', description: 'Snippet' }] },
    });
    const site = await serve((incoming, response) =>
      (incoming.headers['x-subscription-token'] === 'key of brave' ? reply : sending(undefined, '', 401))(
        incoming,
        response,
      ),
    );
    expect(await search('brave', site.url)).toBe('1. One\nhttps://a.test/1\nSnippet');
    expect(site.requests).toEqual([
      'GET /res/v1/web/search?count=10&text_decorations=false&q=tides+%26+boats',
    ]);
  });

  test('finding nothing is a result', async () => {
    expect(await search('brave', (await serve(json({ type: 'search' }))).url)).toBe('No results.');
    expect(await search('searxng', (await serve(json({ results: [] }))).url)).toBe('No results.');
  });

  test('the key does not follow a redirect', async () => {
    const elsewhere = await serve(json({ type: 'search' }));
    const site = await serve(sending(undefined, '', 302, { location: elsewhere.url }));
    await expect(search('brave', site.url)).rejects.toThrow('Set web.search.base_url');
    expect(elsewhere.connections).toBe(0);
  });

  test.each([
    ['searxng', 'Error', 'Add json to search.formats', sending('text/html', 'Forbidden', 403)],
    ['searxng', 'Error', 'Check web.search.base_url', sending('text/html', '<html>')],
    [
      'searxng',
      'NotCarriedOut',
      'bing: timeout',
      json({ results: [], unresponsive_engines: [['bing', 'timeout']] }),
    ],
    ['brave', 'Error', 'the secret "brave"', sending(undefined, '', 401)],
    ['brave', 'Error', 'Check web.search.base_url', json({ results: [] })],
    ['brave', 'NotCarriedOut', 'HTTP 429. Slow down', sending('text/plain', 'Slow down', 429)],
  ])('a failure of %s is an %s that says "%s"', async (provider, name, message, reply) => {
    await expect(search(provider, (await serve(reply)).url)).rejects.toMatchObject({
      name,
      message: expect.stringContaining(message),
    });
  });
});
