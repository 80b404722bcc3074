import { existsSync } from 'node:fs';
import { readFile, realpath, rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { decodeFile } from '../domain/decode.js';
import { messageOf } from '../domain/text.js';
import { generateKey } from '../kernel/index.js';
import { makeDataFolder } from '../platform/service/data-folder.js';
import { tryLockFile } from '../platform/store/file-lock.js';

/** Takes the folder for this process alone. Returns its real path and the way to let it go. */
export async function claimDataFolder(path: string): Promise<{ dir: string; release: () => void }> {
  await makeDataFolder(path).catch((error: unknown) => {
    throw new Error(`--data: cannot make the folder ${path}: ${messageOf(error)}`, { cause: error });
  });
  const dir = await realpath(path);
  const release = tryLockFile(join(dir, 'lock'));
  if (!release)
    throw new Error(
      `The data folder ${dir} is in use by another Perdure service. Stop it, or give another --data.`,
    );
  return { dir, release };
}

export interface AdminKey {
  value: string;
  /** Unless it came from the environment. */
  file?: string;
}

export async function adminKeyOf(dir: string, env: NodeJS.ProcessEnv): Promise<AdminKey> {
  const given = env.PERDURE_API_KEY?.trim();
  if (given) return { value: given };

  const file = join(dir, 'api-key');
  if (!existsSync(file)) {
    // The file is put in place by a rename, so that a crash cannot leave an empty key.
    await writeFile(`${file}.new`, `${generateKey()}\n`, { mode: 0o600, flush: true });
    await rename(`${file}.new`, file);
  }
  const value = decodeFile(await readFile(file), file).trim();
  if (!value) throw new Error(`${file} is empty. Delete it, and a new key will be made.`);
  return { value, file };
}
