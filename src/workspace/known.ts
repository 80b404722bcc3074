import type { Stats } from 'node:fs';
import { setImmediate } from 'node:timers/promises';
import type { Entry } from './tree.js';

/** File times move in ticks, so a change within the tick in which we looked would not show. */
const CLOCK_TICK_MS = 25;
const SLICE_MS = 8;

/** What a file or folder on disk held when we last read or wrote it. */
export interface Known {
  entry: Entry;
  stamp: Stamp | undefined;
  /** Of a folder. */
  children?: Map<string, Known>;
  /** Of a folder: those in it that snapshots leave out. */
  leftOut?: string[];
}

interface Stamp {
  ino: number;
  size: number;
  mode: number;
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
