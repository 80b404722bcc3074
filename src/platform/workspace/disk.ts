// What scans and restores share: safe access to a folder in which code may be running, and what we know of it.
import { isUtf8 } from 'node:buffer';
import { execFile } from 'node:child_process';
import {
  type PathLike,
  type Stats,
  closeSync,
  constants,
  openSync,
  readdirSync,
  readlinkSync,
} from 'node:fs';
import { rm } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import { promisify } from 'node:util';
import type { Entry } from './tree.js';

const FOLDER_FLAGS = constants.O_RDONLY | constants.O_DIRECTORY | constants.O_NOFOLLOW;

/**
 * A folder that code may be changing as we use it. On Linux its contents are reached through its
 * descriptor, so swapping a folder above it for a link leads us nowhere else. On other systems the
 * sandbox is paused instead.
 */
export class PinnedDir {
  private constructor(
    readonly fd: number,
    /** This path is safe only for a check that reveals nothing, such as whether a file has changed. */
    readonly unpinnedPath: string,
  ) {}

  static open(path: string): PinnedDir {
    return new PinnedDir(openSync(path, FOLDER_FLAGS), path);
  }

  child(name: string): PinnedDir {
    return new PinnedDir(openSync(this.at(name), FOLDER_FLAGS), `${this.unpinnedPath}/${name}`);
  }

  /** The last name may still be a link, so open it with `O_NOFOLLOW` or `O_EXCL`. */
  at(name: string): PathLike {
    const folder = process.platform === 'linux' ? `/proc/self/fd/${this.fd}` : this.unpinnedPath;
    return toBytes(`${folder}/${name}`);
  }

  names(): string[] {
    return readdirSync(this.at('.'), 'buffer').map(toText);
  }

  linkTarget(name: string): string {
    return toText(readlinkSync(this.at(name), 'buffer'));
  }

  close(): void {
    closeSync(this.fd);
  }
}

/** A name need not be UTF-8. Its high bytes then become lone surrogates, which JSON keeps. */
function toText(name: Buffer): string {
  return isUtf8(name)
    ? name.toString()
    : String.fromCharCode(...[...name].map((byte) => (byte < 0x80 ? byte : 0xdc00 + byte)));
}

export function toBytes(text: string): string | Buffer {
  if (text.isWellFormed()) return text;
  return Buffer.concat(
    [...text].map((char) => (char.isWellFormed() ? Buffer.from(char) : Buffer.of(char.charCodeAt(0) & 0xff))),
  );
}

/** File times move in ticks, so a change within the tick in which we looked would not show. */
const CLOCK_TICK_MS = 25;
const SLICE_MS = 8;

/** What a file or folder on disk held when we last read or wrote it. */
export interface Known {
  entry: Entry;
  stamp: Stamp | undefined;
  /** A folder's entries, by name. */
  children?: Map<string, Known>;
  /** The names in a folder that snapshots leave out. */
  leftOut?: string[];
}

interface Stamp extends Pick<Stats, 'ino' | 'size' | 'mode'> {
  /** Code can set a file's time of modification, but not this one. */
  ctimeMs: number;
  look: Look;
}

/** One scan or restore. `at` is a time after which any change to what it saw would be someone else's. */
export interface Look {
  at: number;
}

export function stampOf({ ino, size, mode, ctimeMs }: Stats, look: Look): Stamp {
  return { ino, size, mode, ctimeMs, look };
}

export function isUnchanged(stamp: Stamp | undefined, stats: Stats | undefined): boolean {
  if (!stamp || !stats) return false;
  // A time with no fraction comes from a file system that counts in seconds.
  const tickMs = stamp.ctimeMs % 1000 === 0 ? 2000 : CLOCK_TICK_MS;
  return (
    stats.ctimeMs === stamp.ctimeMs &&
    stats.ino === stamp.ino &&
    stats.size === stamp.size &&
    stats.mode === stamp.mode &&
    stamp.ctimeMs < stamp.look.at - tickMs
  );
}

/** Synchronous calls are several times as fast for small files. Slices keep them from holding up heartbeats. */
export class Slices {
  #startedAt = performance.now();

  constructor(private readonly signal: AbortSignal | undefined) {}

  get isDue(): boolean {
    return performance.now() - this.#startedAt > SLICE_MS;
  }

  async pause(): Promise<void> {
    await setImmediate(undefined, { signal: this.signal });
    this.#startedAt = performance.now();
  }
}

/** Deletes a folder. No code may still be running in it. */
export async function removeTree(path: string): Promise<void> {
  try {
    await rm(path, { recursive: true, force: true });
  } catch {
    // Code can leave read-only folders, as Go does, or paths too long for one system call.
    await promisify(execFile)('/bin/sh', ['-c', 'chmod -R u+rwx "$1"; rm -rf "$1"', 'sh', path], { env: {} });
  }
}
