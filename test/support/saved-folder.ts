// A stopped service's working directory as one file: its config, its modules and its data.
import { readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { brotliCompressSync, brotliDecompressSync } from 'node:zlib';
import Sqlite from 'better-sqlite3';
import { create, extract } from 'tar';
import type { Service } from './service.js';

const PRELOAD = 'nameless.cjs';
const NOT_STATE = [PRELOAD, '.perdure/lock', '.perdure/workspaces', '.perdure/temporal/server.pid'];
const DATABASES = ['.perdure/perdure.db', '.perdure/temporal/temporal.db'];

/** Before its start. Temporal would record the worker's host name, and stack traces with local paths. */
export function hideMachine(service: Service): void {
  const preload = service.write(
    PRELOAD,
    "require('node:os').hostname = () => 'saved'; Error.stackTraceLimit = 0;",
  );
  service.env.NODE_OPTIONS = `--require ${JSON.stringify(preload)}`;
}

export async function saveFolder(dir: string, file: string): Promise<void> {
  for (const path of NOT_STATE) rmSync(join(dir, path), { recursive: true, force: true });
  for (const path of DATABASES) new Sqlite(join(dir, path)).exec('pragma wal_checkpoint(truncate)').close();
  const archive = await buffer(create({ cwd: dir, portable: true, noMtime: true }, readdirSync(dir)));
  writeFileSync(file, brotliCompressSync(blankOut(archive, [`@${hostname()}@`, dir, process.cwd()])));
}

/** What is left of this machine is in Temporal's own records, whose lengths must not change. */
function blankOut(archive: Buffer, texts: string[]): Buffer {
  for (const text of texts)
    for (let at = archive.indexOf(text); at >= 0; at = archive.indexOf(text, at + 1))
      archive.fill('_', at, at + Buffer.byteLength(text));
  return archive;
}

export async function openFolder(file: string, dir: string): Promise<void> {
  await pipeline(Readable.from([brotliDecompressSync(readFileSync(file))]), extract({ cwd: dir }));
}
