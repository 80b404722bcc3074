import { pino } from 'pino';
import { Sandboxes } from '../../dist/src/platform/sandbox/sandboxes.js';
import { SandboxSettings } from '../../dist/src/platform/sandbox/settings.js';
import { findTemporal } from '../../dist/src/platform/temporal/binary.js';
import { Workspaces } from '../../dist/src/platform/workspace/workspaces.js';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/** Fetches programs once, with progress shown, and not inside the time limit of whichever test comes first. */
export default async function prepare() {
  await findTemporal({ env: process.env, progress: (message) => console.error(message) });
  process.env.PERDURE_TEST_NO_SANDBOX = (await probeSandbox()) ?? '';
}

async function probeSandbox() {
  if (process.platform !== 'linux') return 'these tests use bubblewrap, which needs Linux';
  const dataDir = mkdtempSync(join(tmpdir(), 'perdure-test-'));
  const sandboxes = new Sandboxes(SandboxSettings.parse({}), { env: process.env, dataDir, secretFiles: [] });
  const problem = await new Workspaces({
    sandboxes,
    cacheDir: dataDir,
    log: pino({ level: 'silent' }),
  }).probe();
  rmSync(dataDir, { recursive: true, force: true });
  return problem;
}
