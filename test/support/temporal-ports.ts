// The embedded Temporal server picks its other ports by itself, so a test has to look them up.
import { readFileSync, readdirSync, readlinkSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { test } from '@jest/globals';
import type { Service } from './service-process.js';

/** They are read from /proc. */
export const testOnLinux = process.platform === 'linux' ? test : test.skip;

const LISTENING = '0A';

/** Those that this service's own server listens on. */
export function portsOfTemporal({ dir }: Service): number[] {
  const proc = `/proc/${readFileSync(join(dir, '.perdure', 'temporal', 'server.pid'), 'utf8')}`;
  const open = readdirSync(`${proc}/fd`).map((fd) => {
    try {
      return readlinkSync(`${proc}/fd/${fd}`);
    } catch {
      return 'closed since';
    }
  });
  return readFileSync(`${proc}/net/tcp`, 'utf8')
    .split('\n')
    .flatMap((line) => {
      const { 1: local = '', 3: state, 9: inode } = line.trim().split(/ +/);
      return state === LISTENING && open.includes(`socket:[${inode}]`) ? [parseInt(local.slice(-4), 16)] : [];
    });
}

/** As a browser sends it for a page whose name resolves to loopback. A port that speaks no HTTP gives nothing. */
export function getAsPage(port: number, path: string): Promise<string> {
  const options = {
    host: '127.0.0.1',
    port,
    path,
    headers: { host: `page.test:${port}` },
    signal: AbortSignal.timeout(5000),
  };
  return new Promise<string>((resolve, reject) =>
    get(options, (reply) => resolve(text(reply))).on('error', reject),
  ).catch(() => '');
}
