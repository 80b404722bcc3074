import { mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pino } from 'pino';
import { Sandboxes } from '../platform/sandbox/sandboxes.js';
import type { SandboxSettings } from '../platform/sandbox/settings.js';
import { Blobs } from '../platform/store/blobs.js';
import { removeTree } from '../platform/workspace/disk.js';
import { Workspaces } from '../platform/workspace/workspaces.js';

/** Sandboxes of the command's own, with no service, in a folder that is deleted afterwards. */
export async function withScratchWorkspaces<T>(
  settings: SandboxSettings,
  work: (workspaces: Workspaces) => Promise<T>,
): Promise<T> {
  const dataDir = await mkdtemp(join(tmpdir(), 'perdure-scratch-'));
  const blobs = new Blobs(join(dataDir, 'blobs'));
  const sandboxes = new Sandboxes(settings, { env: process.env, dataDir, secretFiles: [] });
  const workspaces = new Workspaces({
    blobs,
    sandboxes,
    cacheDir: join(dataDir, 'workspaces'),
    log: pino({ level: 'silent' }),
  });
  try {
    return await work(workspaces);
  } finally {
    await workspaces.close();
    await removeTree(dataDir).catch(() => undefined);
  }
}
