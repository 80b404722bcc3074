// What the tests that replay Temporal histories have in common.
import { resolve } from 'node:path';
import { DefaultLogger, Runtime } from '@temporalio/worker';

export const FOLDER = 'test/histories';
export const BUILT = { codePath: resolve('dist/workflow-bundle.js') };

/** Keeps the SDK's own logs out of a test's output. Returns the silent logger that it installed. */
export function installQuietRuntime() {
  const logger = new DefaultLogger('ERROR', () => {});
  Runtime.install({
    logger,
    telemetryOptions: { logging: { filter: { core: 'ERROR', other: 'ERROR' }, forward: {} } },
  });
  return logger;
}
