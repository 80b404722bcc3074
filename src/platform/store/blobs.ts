import { createHash, randomUUID } from 'node:crypto';
import { createWriteStream } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { FolderObjects, type Objects, ensureDir } from './objects/objects.js';

/** This many lets the file system flush several with one write of its journal. */
const WRITES_AT_ONCE = 16;

/** Where a blob waits between being found unused and being deleted. It can still be read there. */
export const TRASH = 'trash/';

export const keyOf = (hash: string) => `${hash.slice(0, 2)}/${hash.slice(2)}`;

export interface Blob {
  hash: string;
  size: number;
}

export class BlobMissing extends Error {}

/** What is stored under a hash is no longer the bytes of that hash, so those are as good as missing. */
export class BlobDamaged extends BlobMissing {
  constructor(hash: string) {
    super(`The blob ${hash} is damaged. Restore it from a backup, or store the same file again.`);
  }
}

const hashOf = (bytes: Buffer) => createHash('sha256').update(bytes).digest('hex');

/** Holds the last chunk back until the hash is known, so that nobody ever has all of a damaged blob. */
async function* verified(hash: string, source: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const digest = createHash('sha256');
  let held: Buffer | undefined;
  for await (const chunk of source) {
    if (held) yield held;
    digest.update((held = chunk));
  }
  if (digest.digest('hex') !== hash) throw new BlobDamaged(hash);
  if (held) yield held;
}

/** Bytes by their SHA-256. Each is checked when it is read, and repaired when the same bytes are stored again. */
export class Blobs {
  readonly objects: Objects;

  /** A string is taken as the path of a folder. */
  constructor(objects: Objects | string) {
    this.objects = typeof objects === 'string' ? new FolderObjects(objects) : objects;
  }

  async read(hash: string): Promise<Buffer> {
    const bytes = await this.#find(hash, (key) => this.objects.read(key));
    if (hashOf(bytes) !== hash) throw new BlobDamaged(hash);
    return bytes;
  }

  /** Nothing is fetched until it is read. */
  stream(hash: string): Readable {
    const open = () => this.#find(hash, (key) => this.objects.open(key));
    async function* chunks() {
      yield* verified(hash, await open());
    }
    return Readable.from(chunks(), { objectMode: false });
  }

  /** Returns once all that `work` has added is safely stored, so that a row may then refer to it. */
  async write<T>(work: (batch: BlobBatch) => Promise<T>): Promise<T> {
    const batch = new BlobBatch(this.objects);
    const result = await work(batch);
    await batch.flush();
    return result;
  }

  async #find<T>(hash: string, get: (key: string) => Promise<T | undefined>): Promise<T> {
    const key = keyOf(hash);
    // The third try finds a blob that was moved back from the trash between the first two.
    const found = (await get(key)) ?? (await get(TRASH + key)) ?? (await get(key));
    if (found === undefined) throw new BlobMissing(`The blob ${hash} is missing from ${this.objects.where}.`);
    return found;
  }
}

export class BlobBatch {
  readonly #writing = new Map<string, Promise<void>>();
  readonly #written: string[] = [];
  #failure: Error | undefined;

  constructor(private readonly objects: Objects) {}

  /** The blob cannot be read until the batch has ended. */
  async add(bytes: Buffer): Promise<Blob> {
    const hash = hashOf(bytes);
    while (this.#writing.size >= WRITES_AT_ONCE) await Promise.race(this.#writing.values());
    if (this.#failure) throw this.#failure;
    if (!this.#writing.has(hash)) {
      const writing = this.#store(hash, (key) => this.objects.put(key, bytes))
        .catch((error: Error) => void (this.#failure = error))
        .finally(() => this.#writing.delete(hash));
      this.#writing.set(hash, writing);
    }
    return { hash, size: bytes.length };
  }

  async addStream(source: AsyncIterable<Buffer>): Promise<Blob> {
    const temporary = join(await ensureDir(this.objects.spoolDir), randomUUID());
    const digest = createHash('sha256');
    let size = 0;
    async function* measured() {
      for await (const chunk of source) {
        digest.update(chunk);
        size += chunk.length;
        yield chunk;
      }
    }
    try {
      await pipeline(measured, createWriteStream(temporary, { flush: true }));
      const hash = digest.digest('hex');
      await this.#store(hash, (key) => this.objects.putFile(key, temporary, size));
      return { hash, size };
    } finally {
      await rm(temporary, { force: true });
    }
  }

  async flush(): Promise<void> {
    await Promise.all(this.#writing.values());
    if (this.#failure) throw this.#failure;
    await this.objects.flush(this.#written);
  }

  async #store(hash: string, put: (key: string) => Promise<void>): Promise<void> {
    const key = keyOf(hash);
    if ((await this.objects.has(key)) && (await this.#isIntact(hash))) return;
    await put(key);
    this.#written.push(key);
  }

  async #isIntact(hash: string): Promise<boolean> {
    const digest = createHash('sha256');
    const stored = await this.objects.open(keyOf(hash));
    for await (const chunk of stored ?? []) digest.update(chunk as Buffer);
    return stored !== undefined && digest.digest('hex') === hash;
  }
}
