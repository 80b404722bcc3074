import { join } from 'node:path';
import type { Log } from '../../platform/service/log.js';
import type { Teardown } from '../../platform/service/teardown.js';
import { findTemporal, installedTemporal } from '../../platform/temporal/binary.js';
import { DevServer } from '../../platform/temporal/dev-server.js';
import type { TemporalTarget } from '../../platform/temporal/link.js';

interface EmbedOptions {
  env: NodeJS.ProcessEnv;
  dataDir: string;
  uiPort: number | undefined;
  log: Log;
}

/**
 * Launches the embedded Temporal server, which then starts while the rest of the service does. Returns the way to
 * wait for it. If its program has to be downloaded, that is left until then, so that other faults are found first.
 */
export async function embedTemporal(
  { env, dataDir, uiPort, log }: EmbedOptions,
  teardown: Teardown,
): Promise<() => Promise<TemporalTarget>> {
  function launch(binary: string): Promise<DevServer> {
    const starting = DevServer.start({ binary, dir: join(dataDir, 'temporal'), log, uiPort });
    // A failure is reported to whoever waits for the server.
    const started = starting.catch(() => undefined);
    teardown.defer(async () => (await started)?.stop());
    return starting;
  }
  const binary = await installedTemporal(env);
  const early = binary ? launch(binary) : undefined;
  return async () => {
    const server = await (early ??
      launch(await findTemporal({ env, progress: (line) => console.error(line) })));
    return { connection: { address: server.address }, namespace: 'default' };
  };
}
