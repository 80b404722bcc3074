import { existsSync, readFileSync } from 'node:fs';
import { copyFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { claimDataFolder } from '../app/data-folder.js';
import { writeBackup } from '../features/backup/backup.js';
import { restoreBackup, setApartFromPast } from '../features/backup/restore.js';
import { type Keyring, keyringOf } from '../platform/secrets/keyring.js';
import { createLogger } from '../platform/service/log.js';
import { Blobs } from '../platform/store/blobs.js';
import type { DatabaseEngine } from '../platform/store/engine.js';
import { OWNER_KEY, databaseOf, objectsOf, openEngine } from '../platform/store/store.js';
import { Wakeups } from '../platform/store/wakeups.js';

const KEY_FILES = ['api-key', 'vault-key'];

export async function backupCommand(folder: string, dataDir: string, env: NodeJS.ProcessEnv): Promise<void> {
  requireDatabase(dataDir, env);
  const { rows, blobs, missing } = await withStore(dataDir, env, (engine, blobs) =>
    writeBackup(engine, blobs, folder, () => copyKeys(dataDir, folder)),
  );
  console.log(`Backed up ${rows} rows and ${blobs} blobs to ${resolve(folder)}.`);
  if (existsSync(join(folder, 'vault-key')))
    console.log(
      'It holds vault-key, which opens the secrets in it. To keep them apart, move that file out, and put it back before a restore.',
    );
  if (missing.length > 0)
    throw new Error(
      `The backup lacks ${missing.length} blobs that were already missing, such as ${missing[0]}.`,
    );
}

export async function restoreCommand(
  folder: string | undefined,
  options: { data: string; inPlace?: boolean },
  env: NodeJS.ProcessEnv,
): Promise<void> {
  if ((folder === undefined) !== Boolean(options.inPlace))
    throw new Error('Give the folder of a backup, or --in-place.');
  if (folder === undefined) requireDatabase(options.data, env);
  const { dir, release } = await claimDataFolder(options.data);
  const { liveRuns, pausedSchedules, ownsBlobs, locked } = await withStore(
    dir,
    env,
    async (engine, blobs) => {
      if (folder !== undefined) {
        requireNoOtherKeys(folder, dir);
        await restoreBackup(engine, blobs, folder);
        await copyKeys(folder, dir);
      }
      return {
        ...(await setApartFromPast(engine, blobs)),
        locked: await countLocked(engine, keyringOf(dir, env)),
      };
    },
  ).finally(release);
  console.log('Restored.');
  if (!ownsBlobs)
    console.log(
      `The blob store belongs to another database, so nothing in it will be collected. If no other uses it now, delete "${OWNER_KEY}" from it.`,
    );
  if (liveRuns > 0)
    console.log(
      `${liveRuns} runs were live. They fail with "restored" at the next start; POST /v1/replays {"error_code": "restored"} takes them up.`,
    );
  if (pausedSchedules.length > 0)
    console.log(
      `These schedules are paused, as the original may still run them: ${pausedSchedules.join(', ')}. PATCH /v1/schedules/NAME {"paused": false} resumes one.`,
    );
  if (locked > 0)
    console.log(
      `${locked} secrets and webhooks are kept, but no vault key here opens them. Start the service with the original's PERDURE_VAULT_KEY, or with the contents of its vault-key in that variable.`,
    );
}

async function countLocked({ db }: DatabaseEngine, keyring: Keyring): Promise<number> {
  const sealed = await db
    .selectFrom('secrets')
    .select('key_id')
    .unionAll(db.selectFrom('webhooks').select('key_id'))
    .execute();
  return sealed.filter(({ key_id }) => !keyring.holds(key_id)).length;
}

function requireDatabase(dataDir: string, env: NodeJS.ProcessEnv): void {
  const database = databaseOf(dataDir, env);
  if ('sqliteFile' in database && !existsSync(database.sqliteFile))
    throw new Error(`--data: there is no database at ${resolve(database.sqliteFile)}`);
}

async function withStore<T>(
  dataDir: string,
  env: NodeJS.ProcessEnv,
  work: (engine: DatabaseEngine, blobs: Blobs) => Promise<T>,
): Promise<T> {
  const blobs = new Blobs(await objectsOf(dataDir, env));
  const engine = await openEngine(databaseOf(dataDir, env), new Wakeups(), createLogger(env).log);
  return work(engine, blobs).finally(() => engine.close());
}

/** Replacing a key would lose the secrets that were sealed with it. */
function requireNoOtherKeys(backup: string, dataDir: string): void {
  for (const name of KEY_FILES) {
    const [theirs, ours] = [join(backup, name), join(dataDir, name)];
    if (existsSync(theirs) && existsSync(ours) && !readFileSync(theirs).equals(readFileSync(ours)))
      throw new Error(`${ours} is not the backup’s, and would be replaced. Restore into a new data folder.`);
  }
}

async function copyKeys(from: string, to: string): Promise<void> {
  for (const name of KEY_FILES)
    if (existsSync(join(from, name))) await copyFile(join(from, name), join(to, name));
}
