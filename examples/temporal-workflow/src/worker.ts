import { fileURLToPath } from 'node:url';
import { type NativeConnection, Worker } from '@temporalio/worker';
import type { Perdure } from 'perdure/client';
import { createActivities } from 'perdure/temporal';

export function createWorker(connection: NativeConnection, perdure: Perdure, namespace?: string) {
  return Worker.create({
    connection,
    namespace,
    taskQueue: 'tickets',
    workflowsPath: fileURLToPath(new URL('workflows.ts', import.meta.url)),
    activities: createActivities(perdure),
  });
}
