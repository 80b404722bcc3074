import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { Environment } from '../../../src/domain/environment.js';
import { EMPTY_WORKSPACE } from '../../../src/domain/workspace.js';
import { Sandboxes } from '../../../src/platform/sandbox/sandboxes.js';
import { SandboxSettings } from '../../../src/platform/sandbox/settings.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { Workspaces } from '../../../src/platform/workspace/workspaces.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { silent } from '../../support/in-process.js';
import { describeWithSandbox } from '../../support/needs.js';
import { until } from '../../support/until.js';

const defer = useCleanup();

function worker(settings: object) {
  const dataDir = scratchDir(defer);
  const cacheDir = join(dataDir, 'cache');
  const env = { PATH: process.env.PATH };
  const sandboxes = new Sandboxes(SandboxSettings.parse(settings), { env, dataDir, secretFiles: [] });
  const workspaces = new Workspaces({
    blobs: new Blobs(join(dataDir, 'blobs')),
    sandboxes,
    cacheDir,
    log: silent,
  });
  defer(() => workspaces.close());

  /** Leaves a file named after the thread in its folder. */
  async function runCode(thread: string, { ends }: { ends: boolean }) {
    const opening = {
      state: EMPTY_WORKSPACE,
      environment: Environment.parse({}),
      signal: new AbortController().signal,
    };
    const { workspace, release } = await workspaces.lease(thread, opening);
    await workspace.writeFile(`${thread}.thread`, Buffer.from(thread));
    await workspace.sandbox();
    release(await workspace.save());
    if (ends) workspaces.runEnded(thread, true);
  }
  const onDisk = async () =>
    readdirSync(cacheDir, { recursive: true, encoding: 'utf8' })
      .filter((path) => path.endsWith('.thread'))
      .map((path) => basename(path, '.thread'))
      .sort()
      .join(' ');
  // A folder may go while it is being listed.
  const leftWith = (threads: string) =>
    until(`only ${threads}`, async () => (await onDisk().catch(() => '')) === threads);
  return { runCode, onDisk, leftWith };
}

describeWithSandbox('a worker’s cache', () => {
  test('drops the folder that has rested longest, and none of a live run', async () => {
    const { runCode, onDisk, leftWith } = worker({ cached_workspaces: 1 });
    await runCode('live', { ends: false });
    await runCode('older', { ends: true });
    expect(await onDisk()).toBe('live older');
    await runCode('newer', { ends: true });
    await leftWith('live newer');
  });

  test('drops a folder that has rested for keep_cached', async () => {
    const { runCode, leftWith } = worker({ keep_cached: '1ms' });
    await runCode('live', { ends: false });
    await runCode('ended', { ends: true });
    await leftWith('live');
  });
});
