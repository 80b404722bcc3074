import { setTimeout as sleep } from 'node:timers/promises';
import type { Backend } from '../api/backend.js';
import type { Services } from '../runs/services.js';
import type { Engine } from './engine.js';
import { VERSION } from './version.js';

const PROBE_TIMEOUT_MS = 2500;

export function backendOf(
  services: Services,
  engine: Engine,
  own: Pick<Backend, 'role' | 'stopping'>,
): Omit<Backend, 'status'> {
  const { store, workspaces } = services;
  const probes: Record<string, () => Promise<unknown>> = {
    database: () => store.ping(),
    temporal: async () => engine.isRunning && (await engine.link?.ping()),
    blobs: () => store.ownsBlobs().then(() => true),
    disk: () => workspaces.hasRoom(),
  };
  const isUp = async (probe: () => Promise<unknown>) =>
    (await Promise.race([probe().catch(() => false), sleep(PROBE_TIMEOUT_MS, false, { ref: false })])) !==
    false;
  return {
    ...own,
    services,
    version: VERSION,
    temporal: () => ({
      address: engine.target?.connection.address ?? null,
      namespace: engine.target?.namespace ?? 'default',
      task_queue: engine.link?.taskQueue ?? null,
    }),
    async whatIsDown() {
      if (own.stopping.aborted) return ['shutting down'];
      return (
        await Promise.all(
          Object.entries(probes).map(async ([name, probe]) => ((await isUp(probe)) ? [] : [name])),
        )
      ).flat();
    },
  };
}
