import { createWriteStream } from 'node:fs';
import { mkdir, readdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { sql } from 'kysely';
import type { JsonObject } from '../../domain/json.js';
import { Blobs } from '../../platform/store/blobs.js';
import type { DatabaseEngine } from '../../platform/store/engine.js';
import { LATEST_MIGRATION, migrationsOf } from '../../platform/store/migrate.js';
import type { Db } from '../../platform/store/tables.js';
import { Reachable } from '../housekeeping/reachable.js';
import { MANIFEST, type Manifest, TABLES, copyBlobs, tableFile } from './format.js';

/** Copies a snapshot of the database, and every blob that it uses, without blocking writers. */
export async function writeBackup(
  engine: DatabaseEngine,
  blobs: Blobs,
  folder: string,
  addMore: () => Promise<void>,
) {
  if ((await migrationsOf(engine.db)).at(-1) !== LATEST_MIGRATION)
    throw new Error(
      'The database is not of this version of Perdure. Make the backup with the version that serves it.',
    );
  await mkdir(folder, { recursive: true, mode: 0o700 });
  if ((await readdir(folder)).length > 0) throw new Error(`${folder} is not empty.`);
  await mkdir(join(folder, 'tables'));

  const tables: Manifest['tables'] = [];
  const created_at = new Date().toISOString();
  const used = await inReadSnapshot(engine, async (db) => {
    for (const name of Object.keys(TABLES))
      tables.push({ name, rows: await writeTable(rowsOf(engine, db, name), tableFile(folder, name)) });
    return Reachable.find(db, blobs);
  });
  const hashes = new Set([...used.nodes, ...used.files]);
  const missing = await copyBlobs(blobs, new Blobs(join(folder, 'blobs')), hashes);
  await addMore();
  const manifest: Manifest = {
    format: 1,
    created_at,
    migration: LATEST_MIGRATION,
    tables,
    blobs: hashes.size - missing.length,
  };
  await writeFile(join(folder, MANIFEST), JSON.stringify(manifest, null, 2), { flush: true });
  return { rows: tables.reduce((sum, { rows }) => sum + rows, 0), blobs: manifest.blobs, missing };
}

function inReadSnapshot<T>(engine: DatabaseEngine, work: (db: Db) => Promise<T>): Promise<T> {
  const opening =
    engine.name === 'sqlite'
      ? ['begin']
      : [
          'begin isolation level repeatable read read only',
          'set local idle_in_transaction_session_timeout = 0',
        ];
  return engine.db.connection().execute(async (db) => {
    for (const statement of opening) await sql.raw(statement).execute(db);
    return work(db).finally(() => sql`rollback`.execute(db));
  });
}

async function* rowsOf(
  engine: DatabaseEngine,
  db: Db,
  table: string,
): AsyncGenerator<JsonObject, void, void> {
  if (engine.name === 'sqlite')
    return void (yield* db.selectFrom(sql.table(table).as('t')).selectAll().stream());
  await sql`declare dump cursor for select * from ${sql.table(table)}`.execute(db);
  for (let rows; (rows = (await sql<JsonObject>`fetch 100 from dump`.execute(db)).rows).length > 0;)
    yield* rows;
  await sql`close dump`.execute(db);
}

async function writeTable(rows: AsyncIterable<JsonObject>, file: string): Promise<number> {
  let count = 0;
  async function* lines() {
    // Both databases give the same lines: PostgreSQL's search column is dropped, and vectors become lists.
    for await (const { lexemes: _derived, ...row } of rows) {
      if (Buffer.isBuffer(row.embedding))
        row.embedding = [...new Float32Array(new Uint8Array(row.embedding).buffer)];
      count += 1;
      yield `${JSON.stringify(row)}\n`;
    }
  }
  await pipeline(lines, createGzip(), createWriteStream(file, { flush: true }));
  return count;
}
