import { randomUUID } from 'node:crypto';
import { createReadStream, existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { type Kysely, sql } from 'kysely';
import { decodeFile } from '../../domain/decode.js';
import type { JsonObject } from '../../domain/json.js';
import { check, describeFields } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';
import { doubtOpenCalls } from '../../kernel/index.js';
import { Blobs } from '../../platform/store/blobs.js';
import type { DatabaseEngine } from '../../platform/store/engine.js';
import { migrate, migrationsOf, requireKnownMigration } from '../../platform/store/migrate.js';
import { OWNER_KEY } from '../../platform/store/store.js';
import { type Db, pack, unpack } from '../../platform/store/tables.js';
import { MANIFEST, Manifest, TABLES, copyBlobs, tableFile } from './format.js';

/** The `temporal_id` of a restored run, whose workflow must not be trusted. */
export const RESTORED = 'restored';

const ROWS_PER_INSERT = 200;
const CHARS_PER_INSERT = 4_000_000;

/** Restores into the backup's own schema version, in one transaction, so a failed restore can be retried. */
export async function restoreBackup(engine: DatabaseEngine, blobs: Blobs, folder: string): Promise<void> {
  const manifest = await readManifest(folder);
  requireKnownMigration(manifest.migration, 'The backup');
  if (await blobs.objects.has(OWNER_KEY))
    throw new Error(
      `${blobs.objects.where} belongs to an installation. Restore into a new data folder, bucket or prefix.`,
    );
  const applied = await migrationsOf(engine.db);
  if (applied.length > 0 && (applied.at(-1) !== manifest.migration || (await hasRows(engine.db, manifest))))
    throw new Error('The database is not empty. Restore into a new one.');

  const source = new Blobs(join(folder, 'blobs'));
  const hashes = [];
  for await (const { key } of source.objects.list())
    if (/^[\da-f]{2}\/[\da-f]{62}$/.test(key)) hashes.push(key.replace('/', ''));
  if (hashes.length < manifest.blobs)
    throw new Error(`The backup should have ${manifest.blobs} blobs, and has ${hashes.length}.`);
  const [damaged] = await copyBlobs(source, blobs, hashes);
  if (damaged) throw new Error(`The blob ${damaged} in ${source.objects.where} is damaged.`);

  await migrate(engine, manifest.migration);
  await engine.db.transaction().execute(async (db) => {
    for (const { name, rows } of manifest.tables) {
      const file = tableFile(folder, name);
      const filled = await fillTable(engine, db, name, file).catch((cause: unknown) => {
        throw new Error(`${file} could not be restored: ${messageOf(cause)}`, { cause });
      });
      if (filled !== rows) throw new Error(`${file} should have ${rows} rows, and has ${filled}.`);
    }
  });
}

async function readManifest(folder: string): Promise<Manifest> {
  const file = join(folder, MANIFEST);
  if (!existsSync(file))
    throw new Error(`${folder} has no ${MANIFEST}, so it is no backup, or one that did not finish.`);
  const checked = check(Manifest, JSON.parse(decodeFile(await readFile(file), file)));
  if (!checked.ok) throw new Error(`${file}: ${describeFields(checked.errors).join('; ')}`);
  return checked.value;
}

async function hasRows(db: Db, { tables }: Manifest): Promise<boolean> {
  for (const { name } of tables)
    if ((await sql`select 1 from ${sql.table(name)} limit 1`.execute(db)).rows.length > 0) return true;
  return false;
}

async function fillTable(engine: DatabaseEngine, db: Db, table: string, file: string): Promise<number> {
  let rows: JsonObject[] = [];
  let chars = 0;
  let count = 0;
  const flush = async () => {
    if (rows.length > 0)
      await (db as unknown as Kysely<Record<string, JsonObject>>).insertInto(table).values(rows).execute();
    count += rows.length;
    rows = [];
    chars = 0;
  };
  const unzipped = pipeline(createReadStream(file), createGunzip(), () => undefined);
  for await (const line of createInterface(unzipped)) {
    const row = JSON.parse(line) as JsonObject;
    if (Array.isArray(row.embedding)) row.embedding = engine.search.packVector(row.embedding as number[]);
    chars += line.length;
    if (rows.push(row) === ROWS_PER_INSERT || chars > CHARS_PER_INSERT) await flush();
  }
  await flush();
  const serial = (TABLES as Record<string, string | null>)[table];
  if (serial && engine.name === 'postgres')
    await sql`select setval(pg_get_serial_sequence(${table}, ${serial}), max(${sql.ref(serial)})) from ${sql.table(table)}`.execute(
      db,
    );
  return count;
}

/**
 * The world has moved on since the backup. A new id gives a new task queue, so no old workflow can act on these
 * rows, each call that was open is marked as perhaps sent, and schedules are paused.
 */
export async function setApartFromPast(
  engine: DatabaseEngine,
  blobs: Blobs,
): Promise<{ liveRuns: number; pausedSchedules: string[]; ownsBlobs: boolean }> {
  if ((await migrationsOf(engine.db)).length === 0)
    throw new Error('The database has nothing of Perdure’s in it. Restore it first, by its own tools.');
  await migrate(engine);
  const id = randomUUID();
  const before = await engine.db.selectFrom('installation').select('id').executeTakeFirstOrThrow();
  // Taking over another database's blobs would have all of them collected.
  const ownsBlobs = [undefined, before.id].includes((await blobs.objects.read(OWNER_KEY))?.toString());
  const { live, pausedSchedules } = await engine.db.transaction().execute(async (db) => {
    const runs = db.selectFrom('runs').select('id').where('ended_at', 'is', null);
    await db.updateTable('installation').set({ id }).execute();
    await db.deleteFrom('outbox').execute();
    await db.updateTable('deliveries').set({ status: 'failed' }).where('status', '=', 'pending').execute();
    await doubtOpenCalls(db, runs);
    // What a backtest has spent since the backup is not on record, so to go on could pass its cap.
    await db.updateTable('backtests').set({ is_cancelled: 1 }).where('ended_at', 'is', null).execute();
    await db.updateTable('runs').set({ temporal_id: RESTORED }).where('ended_at', 'is', null).execute();
    return {
      live: await runs.where('parent_run_id', 'is', null).execute(),
      pausedSchedules: await pauseSchedules(db),
    };
  });
  if (ownsBlobs) await blobs.objects.put(OWNER_KEY, Buffer.from(id));
  return { liveRuns: live.length, pausedSchedules, ownsBlobs };
}

/** Pauses all schedules, since the original may still run them or have deleted them. Returns `tenant/name`s. */
async function pauseSchedules(db: Db): Promise<string[]> {
  const rows = await db.selectFrom('schedules').selectAll().where('is_deleted', '=', 0).execute();
  const active = rows.filter(({ settings }) => !unpack(settings).paused);
  for (const { tenant, name, version, settings } of active) {
    await db
      .updateTable('schedules')
      .set({ version: version + 1, settings: pack({ ...unpack(settings), paused: true }) })
      .where((eb) => eb.and({ tenant, name }))
      .execute();
  }
  return active.map(({ tenant, name }) => `${tenant}/${name}`);
}
