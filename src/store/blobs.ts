import { createHash, randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream, existsSync } from 'node:fs';
import { mkdir, open, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';

/** Enough for the file system to flush several with one write of its journal. */
const WRITES_AT_ONCE = 16;

export interface Blob {
  hash: string;
  size: number;
}

/** Bytes by their SHA-256, in a folder. */
export class Blobs {
  constructor(private readonly dir: string) {}

  read(hash: string): Promise<Buffer> {
    return readFile(pathOf(this.dir, hash));
  }

  stream(hash: string): Readable {
    return createReadStream(pathOf(this.dir, hash));
  }

  /** Returns once all that `work` has added is safely on disk, so that a row may then refer to it. */
  async write<T>(work: (batch: BlobBatch) => Promise<T>): Promise<T> {
    const batch = new BlobBatch(this.dir);
    const result = await work(batch);
    await batch.flush();
    return result;
  }
}

export class BlobBatch {
  readonly #writing = new Map<string, Promise<void>>();
  readonly #changedDirs = new Set<string>();
  #failure: Error | undefined;

  constructor(private readonly dir: string) {}

  /** The blob cannot be read until the batch has ended. */
  async add(bytes: Buffer): Promise<Blob> {
    const hash = createHash('sha256').update(bytes).digest('hex');
    while (this.#writing.size >= WRITES_AT_ONCE) await Promise.race(this.#writing.values());
    if (this.#failure) throw this.#failure;
    if (!this.#writing.has(hash) && !existsSync(pathOf(this.dir, hash))) {
      const writing = this.#store(async (temporary) => {
        await writeFile(temporary, bytes, { flush: true });
        return hash;
      });
      this.#writing.set(
        hash,
        writing
          .catch((error: Error) => void (this.#failure = error))
          .finally(() => this.#writing.delete(hash)),
      );
    }
    return { hash, size: bytes.length };
  }

  async addStream(source: AsyncIterable<Buffer>): Promise<Blob> {
    const blob = { hash: '', size: 0 };
    await this.#store(async (temporary) => {
      const digest = createHash('sha256');
      async function* measured() {
        for await (const chunk of source) {
          digest.update(chunk);
          blob.size += chunk.length;
          yield chunk;
        }
      }
      await pipeline(measured, createWriteStream(temporary, { flush: true }));
      return (blob.hash = digest.digest('hex'));
    });
    return blob;
  }

  async flush(): Promise<void> {
    await Promise.all(this.#writing.values());
    if (this.#failure) throw this.#failure;
    // A rename lasts only once its folder is flushed. Windows cannot open a folder, and needs no such step.
    if (process.platform === 'win32') return;
    const flushing = [...this.#changedDirs].map(async (dir) => {
      const handle = await open(dir);
      await handle.sync().finally(() => handle.close());
    });
    await Promise.all(flushing);
  }

  /** A blob appears under its name whole or not at all. `write` returns the hash of what it wrote. */
  async #store(write: (temporary: string) => Promise<string>): Promise<void> {
    const temporary = join(this.dir, 'incoming', randomUUID());
    await this.#ensureDir(dirname(temporary));
    try {
      const path = pathOf(this.dir, await write(temporary));
      await this.#ensureDir(dirname(path));
      await rename(temporary, path);
      this.#changedDirs.add(dirname(path));
    } catch (error) {
      await rm(temporary, { force: true });
      throw error;
    }
  }

  async #ensureDir(dir: string): Promise<void> {
    if (existsSync(dir)) return;
    await mkdir(dir, { recursive: true, mode: 0o700 });
    this.#changedDirs.add(this.dir);
  }
}

function pathOf(dir: string, hash: string): string {
  return join(dir, hash.slice(0, 2), hash.slice(2));
}
