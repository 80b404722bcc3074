import { readFile } from 'node:fs/promises';
import { Readable } from 'node:stream';
import type { Listed, Objects } from './objects.js';

/** Objects that end with the process, for a store that is thrown away and so need not wait for a disk. */
export class MemoryObjects implements Objects {
  readonly where = 'memory';
  readonly #held = new Map<string, { bytes: Buffer; modifiedAt: number }>();

  constructor(readonly spoolDir: string) {}

  has(key: string): Promise<boolean> {
    return Promise.resolve(this.#held.has(key));
  }

  /** Gives a copy, as a disk would, so that a reader cannot change what is stored. */
  read(key: string): Promise<Buffer | undefined> {
    const held = this.#held.get(key);
    return Promise.resolve(held && Buffer.from(held.bytes));
  }

  async open(key: string): Promise<Readable | undefined> {
    const bytes = await this.read(key);
    return bytes && Readable.from(bytes, { objectMode: false });
  }

  put(key: string, bytes: Buffer): Promise<void> {
    this.#held.set(key, { bytes: Buffer.from(bytes), modifiedAt: Date.now() });
    return Promise.resolve();
  }

  async putFile(key: string, path: string): Promise<void> {
    await this.put(key, await readFile(path));
  }

  flush(): Promise<void> {
    return Promise.resolve();
  }

  async move(from: string, to: string): Promise<void> {
    const held = this.#held.get(from);
    if (!held) throw new Error(`There is no object ${from} in memory.`);
    this.#held.delete(from);
    await this.put(to, held.bytes);
  }

  remove(key: string): Promise<void> {
    this.#held.delete(key);
    return Promise.resolve();
  }

  list(): AsyncIterable<Listed> {
    return Readable.from(
      [...this.#held].map(([key, { bytes, modifiedAt }]) => ({ key, size: bytes.length, modifiedAt })),
    );
  }
}
