import { didYouMean, foldName, nearestNames } from '../../domain/nearest-names.js';
import { EMPTY_TREE } from '../../domain/workspace.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import { MAX_DEPTH, WorkspaceError, comparePaths, leavesWorkspace, splitPath } from './paths.js';
import {
  DEFAULT_DIR_MODE,
  type DirEntry,
  type Entry,
  type FileEntry,
  type Totals,
  contentsOf,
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

/** It is asked about each folder that differs, too. Nothing within one that it refuses is read. */
type Filter = (difference: Difference) => boolean | Promise<boolean>;

/** A workspace at one moment. Its links are followed within the tree, so none can reach the host. */
export class Snapshot {
  constructor(
    readonly blobs: Blobs,
    readonly tree: string,
  ) {}

  async totals(): Promise<Totals> {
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

  /** What is at exactly these names. No link is followed. */
  async entryAt(names: string[]): Promise<Entry | undefined> {
    let entry: Entry | undefined;
    for (const [depth, name] of names.entries())
      entry = (await readListing(this.blobs, depth === 0 ? this.tree : contentsOf(entry))).get(name);
    return entry;
  }

  async file(path: string): Promise<Placed<FileEntry>> {
    const { names, entry } = await this.resolve(path);
    if (entry?.kind === 'file') return { names, entry };
    if (entry) throw new WorkspaceError(`"${path}" is a folder, not a file.`);
    throw new WorkspaceError(`There is no file "${path}".${await this.suggestFor(names)}`);
  }

  async folder(path: string): Promise<Placed<DirEntry>> {
    const { names, entry } = await this.resolve(path);
    if (entry?.kind === 'dir') return { names, entry };
    if (entry) throw new WorkspaceError(`"${path}" is a file, not a folder.`);
    throw new WorkspaceError(`There is no folder "${path}".${await this.suggestFor(names)}`);
  }

  /** Returns the tail of an error about a missing path: the nearest paths that exist, if any are near. */
  async suggestFor(names: string[]): Promise<string> {
    const near = await alongPath(this.blobs, this.tree, names);
    const paths = near.length > 0 ? near : await elsewhere(this.blobs, this.tree, names.at(-1) ?? '');
    return didYouMean(names.join('/'), paths);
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
  differences(later: Snapshot, after: string[] = [], isWanted?: Filter): AsyncGenerator<Difference> {
    return compare(this.blobs, [], [this.tree, later.tree], after, isWanted);
  }

  /** Returns a snapshot with these changes applied. Missing folders are made. */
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
      const path = within[0]?.names.slice(0, depth + 1).join('/');
      if (child.kind !== 'dir') throw new WorkspaceError(`"${path}" is a file, not a folder.`);
      listing.set(name, await this.#change(batch, child, within, depth + 1));
    }
    const changed = changes.map(({ names }) => names[depth] ?? '');
    return writeListing(batch, [...listing], dir.mode, { hash: dir.hash, changed });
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
  isWanted: Filter | undefined,
): AsyncGenerator<Difference> {
  if (hashes[0] === hashes[1]) return;
  const [earlier, later] = [await readListing(blobs, hashes[0]), await readListing(blobs, hashes[1])];
  for (const name of [...new Set([...earlier.keys(), ...later.keys()])].sort()) {
    const [before, after] = [earlier.get(name), later.get(name)];
    const path = [...names, name];
    if (isSameEntry(before, after) || comparePaths(path, from.slice(0, path.length)) < 0) continue;
    if (isWanted && !(await isWanted({ names: path, before, after }))) continue;
    const differsOnlyWithin = before?.kind === 'dir' && after?.kind === 'dir' && before.mode === after.mode;
    if (!differsOnlyWithin && comparePaths(path, from) > 0) yield { names: path, before, after };
    yield* compare(blobs, path, [contentsOf(before), contentsOf(after)], from, isWanted);
  }
}

/** How much of the rest of the workspace is searched for a file of the same name. */
const MAX_FOLDERS = 200;
const MAX_ENTRIES = 5000;
const NOT_SEARCHED = ['.git', 'node_modules', '.venv'];

/** Finds paths whose names are each near the one that was given. */
async function alongPath(blobs: Blobs, hash: string, [name = '', ...rest]: string[]): Promise<string[]> {
  const listing = await readListing(blobs, hash);
  const near = listing.has(name) ? [name] : nearestNames(name, [...listing.keys()]);
  if (rest.length === 0) return near;
  const folder = near.find((each) => listing.get(each)?.kind === 'dir') ?? '';
  const entry = listing.get(folder);
  if (entry?.kind !== 'dir') return [];
  return (await alongPath(blobs, entry.hash, rest)).map((path) => `${folder}/${path}`);
}

/** Finds the name in other folders, shallow ones first. A folder that holds too much is skipped. */
async function elsewhere(blobs: Blobs, tree: string, wanted: string): Promise<string[]> {
  const looks = foldName(wanted);
  const found: string[] = [];
  const folders = [{ prefix: '', hash: tree, count: 0 }];
  let entriesLeft = MAX_ENTRIES;
  for (const { prefix, hash, count } of folders) {
    if (count > entriesLeft) continue;
    for (const [name, entry] of await readListing(blobs, hash)) {
      if (entriesLeft-- <= 0) return found;
      if (foldName(name) === looks) found.push(prefix + name);
      if (entry.kind === 'dir' && folders.length < MAX_FOLDERS && !NOT_SEARCHED.includes(name))
        folders.push({ prefix: `${prefix}${name}/`, hash: entry.hash, count: entry.count });
    }
  }
  return found;
}
