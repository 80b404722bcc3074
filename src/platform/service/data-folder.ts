import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';

/** It holds keys, and by default lies in the user's project, so a new one tells git to ignore it. */
export async function makeDataFolder(path: string): Promise<void> {
  const isNew = (await mkdir(path, { recursive: true, mode: 0o700 })) !== undefined;
  if (isNew) await writeFile(join(path, '.gitignore'), '*\n');
}
