import { expect, test } from '@jest/globals';
import type { Activities } from '../../../src/domain/control.js';
import { useCleanup } from '../../support/hooks.js';
import { silent } from '../../support/in-process.js';
import { startTemporal } from '../../support/temporal.js';
// From the build, beside which the workflows' bundle lies.
import { TemporalLink } from '../../../dist/src/platform/temporal/link.js';
import { createWorker } from '../../../dist/src/app/temporal/worker.js';

const defer = useCleanup();
const DAY_MS = 86_400_000;

test('a worker may be frozen for a day in workflow code without the SDK cutting it off', async () => {
  const { address } = await startTemporal(defer);
  const link = await TemporalLink.connect(
    { connection: { address }, namespace: 'default' },
    { storeId: 'test', log: silent, signal: new AbortController().signal },
  );
  defer(() => link.connection.close());
  const worker = await createWorker(link, {} as Activities, { pool: 'default', drainMs: 1 });
  await worker.runUntil(Promise.resolve());
  expect(worker.options.isolateExecutionTimeoutMs).toBeGreaterThan(DAY_MS);
});
