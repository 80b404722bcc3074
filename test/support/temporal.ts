import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { pino } from 'pino';
import { findTemporal } from '../../src/platform/temporal/binary.js';
import { DevServer, type DevServerOptions } from '../../src/platform/temporal/dev-server.js';
import { scratchDir } from './scratch.js';
import { until } from './until.js';

/** A real server that the service does not own, for `TEMPORAL_ADDRESS`. */
export async function startTemporal(
  defer: (cleanup: () => unknown) => void,
  options: Partial<DevServerOptions> = {},
): Promise<DevServer> {
  const binary = await findTemporal({ env: process.env, progress: () => {} });
  const dir = options.dir ?? scratchDir(defer);
  const server = await DevServer.start({ binary, dir, log: pino({ level: 'silent' }), ...options });
  defer(() => server.stop());
  // It listens a moment before it answers, and a test's own connection does not try again.
  const ask = ['operator', 'cluster', 'health', '--address', server.address];
  await until('Temporal to answer', () =>
    promisify(execFile)(binary, ask, { env: { HOME: dir } }).then(
      ({ stdout }) => stdout.startsWith('SERVING'),
      () => false,
    ),
  );
  return server;
}
