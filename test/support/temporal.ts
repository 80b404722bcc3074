import { pino } from 'pino';
import { findTemporal } from '../../src/platform/temporal/binary.js';
import { DevServer, type DevServerOptions } from '../../src/platform/temporal/dev-server.js';
import { scratchDir } from './scratch.js';

/** A real server that the service does not own, for `TEMPORAL_ADDRESS`. */
export async function startTemporal(
  defer: (cleanup: () => unknown) => void,
  options: Partial<DevServerOptions> = {},
): Promise<DevServer> {
  const binary = await findTemporal({ env: process.env, progress: () => {} });
  const server = await DevServer.start({
    binary,
    dir: options.dir ?? scratchDir(defer),
    log: pino({ level: 'silent' }),
    ...options,
  });
  defer(() => server.stop());
  return server;
}
