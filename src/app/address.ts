import { readFile, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

// How other commands find the service that has a data folder.

export interface Address {
  url: string;
  pid: number;
}

const fileIn = (dataDir: string) => join(dataDir, 'address');

export function urlOf(host: string, port: number): string {
  const reachable = { '0.0.0.0': '127.0.0.1', '::': '::1' }[host] ?? host;
  return `http://${reachable.includes(':') ? `[${reachable}]` : reachable}:${port}`;
}

/** Returns the way to withdraw it. */
export async function announce(dataDir: string, url: string): Promise<() => Promise<void>> {
  // It is only a convenience, so a full disk must not stop the service.
  await writeFile(fileIn(dataDir), JSON.stringify({ url, pid: process.pid })).catch(() => undefined);
  return () => rm(fileIn(dataDir), { force: true });
}

/** Nothing if no service has the folder, or the one that had it was killed. */
export async function findAddress(dataDir: string): Promise<Address | undefined> {
  try {
    const address = JSON.parse(await readFile(fileIn(dataDir), 'utf8')) as Address;
    process.kill(address.pid, 0);
    await fetch(`${address.url}/healthz`, { signal: AbortSignal.timeout(10_000) });
    return address;
  } catch {
    return undefined;
  }
}

export const signInLink = (url: string, token: string) => `${url}/#/sign-in/${token}`;
