import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { isListening } from '../../src/platform/net/ports.js';
import { findTemporal } from '../../src/platform/temporal/binary.js';
import { scratchDir, useCleanup } from '../support/hooks.js';
import { startTemporal } from '../support/temporal.js';

const defer = useCleanup();

/** The real server, which is given a port that is in use on its first `clashes` starts. */
async function clashingServer(clashes: number) {
  const dir = scratchDir(defer);
  const [binary, log] = [join(dir, 'temporal'), join(dir, 'starts')];
  const busy = createServer().listen(0, '127.0.0.1');
  defer(() => busy.close());
  await once(busy, 'listening');
  const real = await findTemporal({ env: process.env, progress: () => {} });
  const script = `#!/bin/sh
echo >> '${log}'
[ $(wc -l < '${log}') -gt ${clashes} ] || set -- "$@" --http-port ${(busy.address() as AddressInfo).port}
exec '${real}' "$@"
`;
  writeFileSync(binary, script, { mode: 0o755 });
  return { binary, starts: () => readFileSync(log, 'utf8').length };
}

test('a server that finds one of its ports taken is started again', async () => {
  const { binary, starts } = await clashingServer(1);
  const server = await startTemporal(defer, { binary });
  expect([await isListening(server.port), starts() > 1]).toEqual([true, true]);
});

test('a server that never starts is given up on, with its own words', async () => {
  const { binary, starts } = await clashingServer(99);
  await expect(startTemporal(defer, { binary })).rejects.toThrow(/did not start:.*address already in use/s);
  expect(starts()).toBe(3);
});
