import { type Stats, closeSync, constants, fstatSync, lstatSync, openSync, read, readSync } from 'node:fs';
import { basename } from 'node:path';
import { promisify } from 'node:util';
import type { Environment } from '../../domain/environment.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import { type Known, type Look, PinnedDir, Slices, isUnchanged, stampOf } from './disk.js';
import { MAX_DEPTH, WorkspaceError, limitCheck } from './paths.js';
import { type DirEntry, type Entry, isSameEntry, writeListing } from './tree.js';

/** A write through a mapping moves a file's times only if its page has been written back since the last. */
const WRITE_BACK_MS = 60_000;
const CHUNK_BYTES = 256 * 1024;
/** What opening a name gives when a background process has just removed or replaced it. */
const GONE = ['ENOENT', 'ELOOP', 'ENOTDIR', 'ENXIO', 'EINVAL'];

export interface ScanOptions extends Pick<Environment, 'limits' | 'snapshot_exclude'> {
  /** What the last scan or restore of this folder returned. What it vouches for is not read again. */
  known?: Known;
  /** Files that are not to be stored, by their name. */
  leavesOutFile?: (name: string) => boolean;
  /** Whether a process may have files mapped into its memory. */
  isBusy?: boolean;
  signal?: AbortSignal;
}

export interface Scanned {
  root: Known & { entry: DirEntry };
  /** The paths of the folders and files that were left out. */
  leftOut: string[];
}

/** Stores a folder's contents. It follows no link, and skips pipes, sockets and devices. */
export function scanFolder(blobs: Blobs, path: string, options: ScanOptions): Promise<Scanned> {
  return blobs.write(async (batch) => {
    const scan = new Scan(batch, options);
    return { root: await scan.folder(PinnedDir.open(path), [], options.known), leftOut: scan.leftOut };
  });
}

class Scan {
  readonly leftOut: string[] = [];
  readonly #look: Look;
  readonly #totals = { size: 0, count: 0 };
  readonly #checkLimits: ReturnType<typeof limitCheck>;
  readonly #slices: Slices;

  constructor(
    private readonly batch: BlobBatch,
    private readonly options: ScanOptions,
  ) {
    this.#look = { at: Date.now() - (options.isBusy ? WRITE_BACK_MS : 0) };
    this.#checkLimits = limitCheck(options.limits);
    this.#slices = new Slices(options.signal);
  }

  async folder(dir: PinnedDir, path: string[], known: Known | undefined): Promise<Scanned['root']> {
    try {
      const stats = fstatSync(dir.fd);
      const earlier = known?.children ?? new Map<string, Known>();
      const hasSameNames = isUnchanged(known?.stamp, stats);
      const children = new Map<string, Known>();
      const leftOut: string[] = [];
      const changed: string[] = [];

      for (const name of hasSameNames ? [...earlier.keys(), ...(known?.leftOut ?? [])] : dir.names()) {
        if (this.#totals.count % 32 === 0 && this.#slices.isDue) await this.#slices.pause();
        const was = earlier.get(name);
        // This is the path of nearly every file, and it is all that a scan costs.
        const child =
          was && this.#isStillSo(was, dir, name) ? was : await this.#read(dir, [...path, name], was);
        if (child === 'left out') leftOut.push(name);
        else if (child) children.set(name, child);
        if (child !== was && !isSameEntry(children.get(name)?.entry, was?.entry)) changed.push(name);
      }
      if (!hasSameNames) for (const name of earlier.keys()) if (!children.has(name)) changed.push(name);

      this.leftOut.push(...leftOut.map((name) => [...path, name].join('/')));
      const mode = stats.mode & 0o777;
      const stored = known?.entry.kind === 'dir' ? known.entry : undefined;
      const entries = () => [...children].map(([name, child]): [string, Entry] => [name, child.entry]);
      const entry =
        stored && changed.length === 0
          ? { ...stored, mode }
          : await writeListing(this.batch, entries(), mode, stored && { hash: stored.hash, changed });
      return { entry, stamp: stampOf(stats, this.#look), children, leftOut };
    } catch (error) {
      const { code, path: denied } = error as NodeJS.ErrnoException;
      if (code !== 'EACCES' || !(denied?.startsWith('/proc/self/') || denied?.startsWith(dir.unpinnedPath)))
        throw error;
      throw new WorkspaceError(
        `"${[...path, basename(denied)].join('/')}" cannot be saved, as its owner may not read or enter it.`,
      );
    } finally {
      dir.close();
    }
  }

  #isStillSo({ entry, stamp }: Known, dir: PinnedDir, name: string): boolean {
    if (entry.kind === 'dir') return false;
    try {
      if (!isUnchanged(stamp, lstatSync(`${dir.unpinnedPath}/${name}`))) return false;
    } catch {
      return false;
    }
    this.#count(entry.kind === 'file' ? entry.size : 0);
    return true;
  }

  async #read(dir: PinnedDir, path: string[], was?: Known): Promise<Known | 'left out' | undefined> {
    if (this.#slices.isDue) await this.#slices.pause();
    const opened = this.#open(dir, path);
    if (opened instanceof PinnedDir) return this.folder(opened, path, was);
    if (typeof opened !== 'number') return opened;
    try {
      const stats = fstatSync(opened);
      return stats.isFile() ? await this.#file(opened, stats) : undefined;
    } finally {
      closeSync(opened);
    }
  }

  /** Returns an open folder, a file's descriptor, or a link's finished entry. */
  #open(dir: PinnedDir, path: string[]): PinnedDir | number | Known | 'left out' | undefined {
    const name = path.at(-1) ?? '';
    if (path.length > MAX_DEPTH)
      throw new WorkspaceError(`The workspace may be at most ${MAX_DEPTH} folders deep.`);
    try {
      const stats = lstatSync(dir.at(name));
      // A branch may well be called "build".
      const isExcluded = this.options.snapshot_exclude.includes(name) && !path.slice(0, -1).includes('.git');
      if (stats.isDirectory() && isExcluded) return 'left out';
      if (stats.isFile() && this.options.leavesOutFile?.(name)) return 'left out';
      // The open must not block, in case the file has just become a pipe.
      if (stats.isFile())
        return openSync(dir.at(name), constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
      this.#count(0);
      if (stats.isDirectory()) return dir.child(name);
      if (!stats.isSymbolicLink()) return undefined;
      return { entry: { kind: 'link', target: dir.linkTarget(name) }, stamp: stampOf(stats, this.#look) };
    } catch (error) {
      const { code = '' } = error as NodeJS.ErrnoException;
      if (GONE.includes(code)) return undefined;
      throw error;
    }
  }

  async #file(fd: number, stats: Stats): Promise<Known> {
    // The limit is checked before the file is read, since a sparse file can be of any size.
    this.#count(stats.size);
    const blob =
      stats.size <= CHUNK_BYTES
        ? await this.batch.add(readSmall(fd, stats.size))
        : await this.batch.addStream(chunksOf(fd, stats.size));
    return { entry: { kind: 'file', mode: stats.mode & 0o777, ...blob }, stamp: stampOf(stats, this.#look) };
  }

  #count(size: number): void {
    this.#totals.count += 1;
    this.#totals.size += size;
    this.#checkLimits(this.#totals);
  }
}

function readSmall(fd: number, size: number): Buffer {
  const buffer = Buffer.allocUnsafe(size);
  return buffer.subarray(0, size === 0 ? 0 : readSync(fd, buffer, 0, size, 0));
}

/** Stops at `size`, since the file may still be growing. */
async function* chunksOf(fd: number, size: number): AsyncGenerator<Buffer> {
  for (let position = 0; position < size;) {
    const buffer = Buffer.allocUnsafe(Math.min(CHUNK_BYTES, size - position));
    const { bytesRead } = await promisify(read)(fd, buffer, 0, buffer.length, position);
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}
