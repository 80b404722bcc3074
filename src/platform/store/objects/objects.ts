import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, open, readFile, readdir, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';

export interface Listed {
  key: string;
  size: number;
  modifiedAt: number;
  /** Whether the file is in `spoolDir`, where it is being written or was left by a crash. */
  isSpooled?: boolean;
}

/** Bytes by key. An object appears whole or not at all. Reading one that is not there gives `undefined`. */
export interface Objects {
  /** The store's location, as error messages name it. */
  readonly where: string;
  /** A local folder for what must be written out before its key is known. */
  readonly spoolDir: string;
  has(key: string): Promise<boolean>;
  read(key: string): Promise<Buffer | undefined>;
  open(key: string): Promise<Readable | undefined>;
  put(key: string, bytes: Buffer): Promise<void>;
  /** Stores a file from `spoolDir`, which may be gone afterwards. */
  putFile(key: string, path: string, size: number): Promise<void>;
  /** Returns once what was put under these keys would outlast a loss of power. */
  flush(keys: string[]): Promise<void>;
  /** Moves an object, and sets its modification time to now. */
  move(from: string, to: string): Promise<void>;
  remove(key: string): Promise<void>;
  list(): AsyncIterable<Listed>;
}

const SPOOL = 'incoming';

export class FolderObjects implements Objects {
  /** The spool is on the same file system, so that a file can be stored by renaming it. */
  readonly spoolDir: string;

  constructor(readonly where: string) {
    this.spoolDir = join(where, SPOOL);
  }

  has(key: string): Promise<boolean> {
    return Promise.resolve(existsSync(join(this.where, key)));
  }

  read(key: string): Promise<Buffer | undefined> {
    return readFile(join(this.where, key)).catch(ifAbsent);
  }

  async open(key: string): Promise<Readable | undefined> {
    return (await open(join(this.where, key)).catch(ifAbsent))?.createReadStream();
  }

  async put(key: string, bytes: Buffer): Promise<void> {
    const temporary = join(await ensureDir(this.spoolDir), randomUUID());
    try {
      await writeFile(temporary, bytes, { flush: true });
      await this.putFile(key, temporary);
    } catch (error) {
      await rm(temporary, { force: true });
      throw error;
    }
  }

  async putFile(key: string, path: string): Promise<void> {
    await ensureDir(dirname(join(this.where, key)));
    await rename(path, join(this.where, key));
  }

  /** A rename lasts only once its folder is flushed. Windows cannot open a folder, and needs no such step. */
  async flush(keys: string[]): Promise<void> {
    if (process.platform === 'win32' || keys.length === 0) return;
    const dirs = new Set([this.where, ...keys.map((key) => dirname(join(this.where, key)))]);
    await Promise.all(
      [...dirs].map(async (dir) => {
        const handle = await open(dir);
        await handle.sync().finally(() => handle.close());
      }),
    );
  }

  async move(from: string, to: string): Promise<void> {
    await utimes(join(this.where, from), new Date(), new Date());
    await this.putFile(to, join(this.where, from));
  }

  remove(key: string): Promise<void> {
    return rm(join(this.where, key), { force: true });
  }

  async *list(prefix = ''): AsyncGenerator<Listed> {
    const isSpooled = prefix === `${SPOOL}/`;
    for (const name of (await readdir(join(this.where, prefix)).catch(ifAbsent)) ?? []) {
      const stats = await stat(join(this.where, prefix, name)).catch(ifAbsent);
      if (stats?.isDirectory()) yield* this.list(`${prefix}${name}/`);
      else if (stats) yield { key: prefix + name, size: stats.size, modifiedAt: stats.mtimeMs, isSpooled };
    }
  }
}

export async function ensureDir(dir: string): Promise<string> {
  if (!existsSync(dir)) await mkdir(dir, { recursive: true, mode: 0o700 });
  return dir;
}

function ifAbsent(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
}
