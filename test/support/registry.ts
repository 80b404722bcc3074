// A registry on loopback, with one tiny package for npm and one for pip. Each gives a tax rate of 20.
import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll } from '@jest/globals';
import { pack } from 'tar-stream';

const TARBALL = '/npm/tax-rate/-/tax-rate-1.0.0.tgz';
const WHEEL = 'tax_rate-1.0.0-py3-none-any.whl';
const ZIP = `import io, json, sys, zipfile
out = io.BytesIO()
with zipfile.ZipFile(out, "w") as archive:
    for name, text in json.load(sys.stdin).items(): archive.writestr(name, text)
sys.stdout.buffer.write(out.getvalue())`;

export class Registry {
  host = '';
  /** The path and the `Authorization` of each request. */
  requests: { url: string; authorization?: string }[] = [];
  integrity = '';
  readonly #pages = new Map<string, [type: string, body: string | Buffer]>();
  readonly #server = createServer(({ url = '', headers: { authorization } }, response) => {
    this.requests.push({ url, authorization });
    const [type, body] = this.#pages.get(url) ?? [];
    response.writeHead(body ? 200 : 404, { 'content-type': type ?? 'text/plain' }).end(body);
  });

  async start(): Promise<void> {
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.host = `127.0.0.1:${(this.#server.address() as AddressInfo).port}`;

    const manifest = { name: 'tax-rate', version: '1.0.0', bin: { 'tax-rate': 'bin.js' } };
    const tar = pack();
    tar.entry({ name: 'package/package.json' }, JSON.stringify(manifest));
    tar.entry({ name: 'package/index.js' }, 'module.exports = 20;\n');
    tar.entry({ name: 'package/bin.js', mode: 0o755 }, '#!/usr/bin/env node\nconsole.log("rate 20");\n');
    tar.finalize();
    const tarball = gzipSync(await buffer(tar));
    this.integrity = `sha512-${createHash('sha512').update(tarball).digest('base64')}`;
    const dist = { tarball: `http://${this.host}${TARBALL}`, integrity: this.integrity };
    const versions = { '1.0.0': { ...manifest, dist } };
    const listing = { name: 'tax-rate', 'dist-tags': { latest: '1.0.0' }, versions };
    this.#pages.set('/npm/tax-rate', ['application/json', JSON.stringify(listing)]);
    this.#pages.set(TARBALL, ['application/octet-stream', tarball]);

    const input = JSON.stringify({
      'tax_rate.py': 'RATE = 20\n',
      'tax_rate-1.0.0.dist-info/METADATA': 'Metadata-Version: 2.1\nName: tax-rate\nVersion: 1.0.0\n',
      'tax_rate-1.0.0.dist-info/WHEEL': 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
      'tax_rate-1.0.0.dist-info/RECORD': '',
    });
    this.#pages.set('/simple/tax-rate/', ['text/html', `<!DOCTYPE html><a href="/${WHEEL}">${WHEEL}</a>`]);
    this.#pages.set(`/${WHEEL}`, ['application/zip', execFileSync('python3', ['-c', ZIP], { input })]);
  }

  stop(): void {
    this.#server.close().closeAllConnections();
  }
}

export function useRegistry(): Registry {
  const registry = new Registry();
  beforeAll(() => registry.start());
  afterAll(() => registry.stop());
  return registry;
}
