import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join, relative, resolve } from 'node:path';
import envPaths from 'env-paths';

/** Written last into a finished install. Holds the path of its main file, relative to the install. */
const RECEIPT = '.installed';

export function userCacheDir(): string {
  return envPaths('perdure', { suffix: '' }).cache;
}

/** The main file of a finished install of `name`, if there is one. */
export async function findCached(cacheDir: string, name: string): Promise<string | undefined> {
  const entry = resolve(cacheDir, name);
  if (!existsSync(entry)) return undefined;
  for (const attempt of await readdir(entry)) {
    const receipt = join(entry, attempt, RECEIPT);
    if (!existsSync(receipt)) continue;
    const file = join(entry, attempt, await readFile(receipt, 'utf8'));
    if (existsSync(file)) return file;
  }
  return undefined;
}

/**
 * The main file of `name`. If it is not cached, `install` fills an empty folder and returns that file.
 *
 * Each attempt has a folder of its own, so processes need no lock. The folder is marked as finished
 * rather than moved into place, because a conda environment holds its own absolute path.
 */
export async function installOnce(
  cacheDir: string,
  name: string,
  install: (folder: string) => Promise<string>,
): Promise<string> {
  const cached = await findCached(cacheDir, name);
  if (cached) return cached;

  const entry = resolve(cacheDir, name);
  await mkdir(entry, { recursive: true });
  const folder = await mkdtemp(join(entry, 'install-'));
  const receipt = join(folder, RECEIPT);
  try {
    const file = await install(folder);
    const finishedMeanwhile = await findCached(cacheDir, name);
    if (finishedMeanwhile) return finishedMeanwhile;
    await writeFile(`${receipt}.new`, relative(folder, file), { flush: true });
    await rename(`${receipt}.new`, receipt);
    return file;
  } finally {
    if (!existsSync(receipt)) await rm(folder, { recursive: true, force: true });
  }
}
