import type { Readable } from 'node:stream';

export interface Listed {
  key: string;
  size: number;
  modifiedAt: number;
  /** It is in `spoolDir`: being written, or left by a crash. */
  isSpooled?: boolean;
}

/** Bytes by key. An object appears whole or not at all. Reading one that is not there gives `undefined`. */
export interface Objects {
  /** For messages. */
  readonly where: string;
  /** A local folder for what must be written out before its key is known. */
  readonly spoolDir: string;
  has(key: string): Promise<boolean>;
  read(key: string): Promise<Buffer | undefined>;
  open(key: string): Promise<Readable | undefined>;
  put(key: string, bytes: Buffer): Promise<void>;
  /** From `spoolDir`. It may take the file away. */
  putFile(key: string, path: string, size: number): Promise<void>;
  /** Returns once what was put under these keys would outlast a loss of power. */
  flush(keys: string[]): Promise<void>;
  /** It then counts as modified now. */
  move(from: string, to: string): Promise<void>;
  remove(key: string): Promise<void>;
  list(): AsyncIterable<Listed>;
}
