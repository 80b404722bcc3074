import { randomUUID } from 'node:crypto';
import {
  closeSync,
  fchmodSync,
  fstatSync,
  lstatSync,
  mkdirSync,
  openSync,
  renameSync,
  symlinkSync,
  unlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import type { Blobs } from '../store/blobs.js';
import { type Known, type Look, PinnedDir, Slices, stampOf, toBytes } from './disk.js';
import {
  DEFAULT_DIR_MODE,
  type DirEntry,
  type Entry,
  type FileEntry,
  type Listing,
  isSameEntry,
  readListing,
  totalsOf,
} from './tree.js';

const SMALL_FILE_BYTES = 256 * 1024;
const READS_AHEAD = 16;

export interface RestoreOptions {
  /** What the last scan or restore of this folder returned. Only what differs from that is written. */
  known?: Known;
  /** Where folders that must go are moved: deleting a tree in which code may be running is not safe. */
  trash: string;
  signal?: AbortSignal;
}

/** Makes a folder hold a snapshot. It follows no link. */
export async function restoreFolder(
  blobs: Blobs,
  path: string,
  tree: string,
  options: RestoreOptions,
): Promise<Known> {
  const totals = totalsOf((await readListing(blobs, tree)).values());
  const restore = new Restore(blobs, options);
  const root: DirEntry = { kind: 'dir', mode: DEFAULT_DIR_MODE, hash: tree, ...totals };
  const known = await restore.folder(PinnedDir.open(path), root, options.known);
  restore.look.at = Date.now();
  return known;
}

type NextFile = () => Promise<Buffer>;

class Restore {
  readonly look: Look = { at: 0 };
  readonly #slices: Slices;

  constructor(
    private readonly blobs: Blobs,
    private readonly options: RestoreOptions,
  ) {
    this.#slices = new Slices(options.signal);
  }

  async folder(dir: PinnedDir, entry: DirEntry, known: Known | undefined): Promise<Known> {
    try {
      fchmodSync(dir.fd, 0o700 | entry.mode);
      const listing = await readListing(this.blobs, entry.hash);
      for (const name of known?.children?.keys() ?? []) if (!listing.has(name)) this.#remove(dir, name);

      const children = new Map<string, Known>();
      const ahead = this.#readAhead(listing, known);
      for (const [name, wanted] of listing) {
        if (this.#slices.isDue) await this.#slices.pause();
        const was = known?.children?.get(name);
        if (was && isSameEntry(was.entry, wanted)) {
          children.set(name, was);
        } else if (was?.entry.kind === 'dir' && wanted.kind === 'dir') {
          children.set(name, await this.folder(dir.child(name), wanted, was));
        } else {
          if (known) this.#remove(dir, name);
          children.set(name, await this.#create(dir, name, wanted, ahead));
        }
      }
      fchmodSync(dir.fd, entry.mode);
      // With no stamp, the next scan lists it again, and so finds what was there beside ours.
      return { entry, stamp: undefined, children };
    } finally {
      dir.close();
    }
  }

  /** Gives the bytes of each small file that must be written, in order. From S3, one at a time would be slow. */
  #readAhead(listing: Listing, known: Known | undefined): NextFile {
    const hashes = [...listing]
      .filter(([name, entry]) => !isSameEntry(known?.children?.get(name)?.entry, entry))
      .flatMap(([, entry]) => (entry.kind === 'file' && entry.size <= SMALL_FILE_BYTES ? entry.hash : []))
      .reverse();
    const reading: Promise<Buffer>[] = [];
    return () => {
      for (let hash; reading.length < READS_AHEAD && (hash = hashes.pop());) {
        const bytes = this.blobs.read(hash);
        bytes.catch(() => undefined);
        reading.push(bytes);
      }
      return reading.shift() ?? Promise.reject(new Error('more files were written than listed'));
    };
  }

  async #create(dir: PinnedDir, name: string, entry: Entry, nextSmallFile: NextFile): Promise<Known> {
    if (entry.kind === 'file') return this.#file(openSync(dir.at(name), 'wx', 0o600), entry, nextSmallFile);
    if (entry.kind === 'link') {
      symlinkSync(toBytes(entry.target), dir.at(name));
      return { entry, stamp: undefined };
    }
    mkdirSync(dir.at(name), 0o700);
    return this.folder(dir.child(name), entry, undefined);
  }

  async #file(fd: number, entry: FileEntry, nextSmallFile: NextFile): Promise<Known> {
    try {
      if (entry.size <= SMALL_FILE_BYTES) writeFileSync(fd, await nextSmallFile());
      else for await (const chunk of this.blobs.stream(entry.hash)) writeFileSync(fd, chunk as Buffer);
      fchmodSync(fd, entry.mode);
      return { entry, stamp: stampOf(fstatSync(fd), this.look) };
    } finally {
      closeSync(fd);
    }
  }

  #remove(dir: PinnedDir, name: string): void {
    const stats = lstatSync(dir.at(name), { throwIfNoEntry: false });
    if (stats?.isDirectory()) renameSync(dir.at(name), join(this.options.trash, randomUUID()));
    else if (stats) unlinkSync(dir.at(name));
  }
}
