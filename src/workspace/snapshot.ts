import { didYouMean } from '../domain/nearest-names.js';
import { EMPTY_TREE } from '../domain/workspace.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import { nearestPaths } from './nearest-paths.js';
import { MAX_DEPTH, WorkspaceError, comparePaths, leavesWorkspace, splitPath } from './paths.js';
import {
  DEFAULT_DIR_MODE,
  type DirEntry,
  type Entry,
  type FileEntry,
  isSameEntry,
  readListing,
  totalsOf,
  writeListing,
} from './tree.js';

const MAX_LINKS = 40;

export interface Placed<E = Entry> {
  names: string[];
  entry: E;
}

export interface Difference {
  names: string[];
  before: Entry | undefined;
  after: Entry | undefined;
}

/** A workspace at one moment. Its links are followed within the tree, so none can reach the host. */
export class Snapshot {
  constructor(
    readonly blobs: Blobs,
    readonly tree: string,
  ) {}

  async totals(): Promise<{ size: number; count: number }> {
    return totalsOf((await readListing(this.blobs, this.tree)).values());
  }

  /** Where `path` leads, and what is there, if anything. */
  async resolve(path: string): Promise<Placed<FileEntry | DirEntry | undefined>> {
    const root: DirEntry = { kind: 'dir', mode: DEFAULT_DIR_MODE, size: 0, count: 0, hash: this.tree };
    let trail: { name: string; entry: FileEntry | DirEntry | undefined }[] = [];
    const ahead = splitPath(path);
    for (let links = 0, name = ahead.shift(); name !== undefined; name = ahead.shift()) {
      const here = trail.length === 0 ? root : trail.at(-1)?.entry;
      if (here?.kind === 'file')
        throw new WorkspaceError(`"${trail.at(-1)?.name}" in "${path}" is a file, not a folder.`);
      if (name === '..') {
        if (!trail.pop()) throw leavesWorkspace(path);
        continue;
      }
      const entry = here && (await readListing(this.blobs, here.hash)).get(name);
      if (entry?.kind !== 'link') {
        trail.push({ name, entry });
        continue;
      }
      if (++links > MAX_LINKS) throw new WorkspaceError(`"${path}" goes through a loop of links.`);
      if (entry.target.startsWith('/')) trail = [];
      ahead.unshift(...namesOfTarget(entry.target, path));
    }
    if (trail.length > MAX_DEPTH)
      throw new WorkspaceError(`"${path}" is more than ${MAX_DEPTH} folders deep.`);
    return { names: trail.map(({ name }) => name), entry: trail.length === 0 ? root : trail.at(-1)?.entry };
  }

  async file(path: string): Promise<Placed<FileEntry>> {
    const { names, entry } = await this.resolve(path);
    if (entry?.kind === 'file') return { names, entry };
    throw new WorkspaceError(
      entry
        ? `"${path}" is a folder, not a file.`
        : `There is no file "${path}".${await this.suggestFor(names)}`,
    );
  }

  async folder(path: string): Promise<Placed<DirEntry>> {
    const { names, entry } = await this.resolve(path);
    if (entry?.kind === 'dir') return { names, entry };
    throw new WorkspaceError(
      entry
        ? `"${path}" is a file, not a folder.`
        : `There is no folder "${path}".${await this.suggestFor(names)}`,
    );
  }

  /** The tail of an error about a path that leads nowhere: the nearest that exist, if any are near. */
  async suggestFor(names: string[]): Promise<string> {
    return didYouMean(names.join('/'), await nearestPaths(this.blobs, this.tree, names));
  }

  /** Everything under a folder, each folder before its contents, starting past the path `after`. */
  async *walk({ names, entry }: Placed<DirEntry>, after: string[] = []): AsyncGenerator<Placed> {
    for (const [name, child] of await readListing(this.blobs, entry.hash)) {
      const path = [...names, name];
      if (comparePaths(path, after.slice(0, path.length)) < 0) continue;
      if (comparePaths(path, after) > 0) yield { names: path, entry: child };
      if (child.kind === 'dir') yield* this.walk({ names: path, entry: child }, after);
    }
  }

  /** What differs in `later`, in the order of a walk. It costs in proportion to the change. */
  differences(later: Snapshot, after: string[] = []): AsyncGenerator<Difference> {
    return compare(this.blobs, [], [this.tree, later.tree], after);
  }

  /** The same files, but for these. Missing folders are made. */
  async with(batch: BlobBatch, changes: Placed[]): Promise<Snapshot> {
    const root = await this.#change(batch, { hash: this.tree, mode: DEFAULT_DIR_MODE }, changes, 0);
    return new Snapshot(this.blobs, root.hash);
  }

  async #change(
    batch: BlobBatch,
    dir: Pick<DirEntry, 'hash' | 'mode'>,
    changes: Placed[],
    depth: number,
  ): Promise<DirEntry> {
    const listing = new Map(await readListing(this.blobs, dir.hash));
    const deeper = new Map<string, Placed[]>();
    for (const change of changes) {
      const name = change.names[depth] ?? '';
      if (change.names.length === depth + 1) listing.set(name, change.entry);
      else if (!deeper.get(name)?.push(change)) deeper.set(name, [change]);
    }
    for (const [name, within] of deeper) {
      const child = listing.get(name) ?? { kind: 'dir', hash: EMPTY_TREE, mode: DEFAULT_DIR_MODE };
      if (child.kind !== 'dir')
        throw new WorkspaceError(
          `"${within[0]?.names.slice(0, depth + 1).join('/')}" is a file, not a folder.`,
        );
      listing.set(name, await this.#change(batch, child, within, depth + 1));
    }
    return writeListing(batch, [...listing], dir.mode);
  }
}

function namesOfTarget(target: string, path: string): string[] {
  try {
    return splitPath(target);
  } catch {
    throw leavesWorkspace(path);
  }
}

async function* compare(
  blobs: Blobs,
  names: string[],
  hashes: [string, string],
  from: string[],
): AsyncGenerator<Difference> {
  if (hashes[0] === hashes[1]) return;
  const [earlier, later] = [await readListing(blobs, hashes[0]), await readListing(blobs, hashes[1])];
  for (const name of [...new Set([...earlier.keys(), ...later.keys()])].sort()) {
    const [before, after, path] = [earlier.get(name), later.get(name), [...names, name]];
    if (isSameEntry(before, after) || comparePaths(path, from.slice(0, path.length)) < 0) continue;
    const differsOnlyWithin = before?.kind === 'dir' && after?.kind === 'dir' && before.mode === after.mode;
    if (!differsOnlyWithin && comparePaths(path, from) > 0) yield { names: path, before, after };
    const contentsOf = (entry: Entry | undefined) => (entry?.kind === 'dir' ? entry.hash : EMPTY_TREE);
    yield* compare(blobs, path, [contentsOf(before), contentsOf(after)], from);
  }
}
