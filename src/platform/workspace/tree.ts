import { LRUCache } from 'lru-cache';
import { EMPTY_TREE } from '../../domain/workspace.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';

export interface FileEntry {
  kind: 'file';
  mode: number;
  size: number;
  hash: string;
}

/** `size` and `count` cover all that is under it, so a limit is checked without a walk. */
export interface DirEntry {
  kind: 'dir';
  mode: number;
  size: number;
  count: number;
  hash: string;
}

export type Entry = FileEntry | DirEntry | { kind: 'link'; target: string };
export type Totals = Pick<DirEntry, 'size' | 'count'>;
export type Listing = ReadonlyMap<string, Entry>;

export const DEFAULT_FILE_MODE = 0o644;
export const DEFAULT_DIR_MODE = 0o755;

/** A larger folder is split by the hashes of its names, so that one change stores one small part of it. */
const MAX_NODE_ENTRIES = 48;
const SHARD_BITS = 4;

type Node = { entries: [string, Entry][] } | { shards: string[] };

const listings = new LRUCache<string, Listing>({
  maxSize: 200_000,
  sizeCalculation: (listing) => listing.size + 1,
});

/** The parts of each split folder that was read or written lately, by the hash of the whole. */
const knownShards = new LRUCache<string, string[]>({ max: 20_000 });

/** A stored folder, and the names that have been added to it, changed or removed since. */
export interface EarlierListing {
  hash: string;
  changed: string[];
}

export async function readListing(blobs: Blobs, hash: string): Promise<Listing> {
  const cached = listings.get(hash);
  if (cached) return cached;
  const listing = new Map((await readNode(blobs, hash)).sort(byName));
  listings.set(hash, listing);
  return listing;
}

async function nodeAt(blobs: Blobs, hash: string): Promise<Node> {
  return hash === EMPTY_TREE ? { entries: [] } : (JSON.parse((await blobs.read(hash)).toString()) as Node);
}

/** The blobs that one blob of a tree refers to. */
export async function referencesOf(blobs: Blobs, hash: string): Promise<Record<'trees' | 'files', string[]>> {
  const node = await nodeAt(blobs, hash);
  if ('shards' in node) return { trees: node.shards, files: [] };
  const hashesOf = (kind: 'dir' | 'file') =>
    node.entries.flatMap(([, entry]) => (entry.kind === kind ? entry.hash : []));
  return { trees: hashesOf('dir'), files: hashesOf('file') };
}

async function readNode(blobs: Blobs, hash: string): Promise<[string, Entry][]> {
  const node = await nodeAt(blobs, hash);
  if ('entries' in node) return node.entries;
  knownShards.set(hash, node.shards);
  return (await Promise.all(node.shards.map((shard) => readNode(blobs, shard)))).flat();
}

/**
 * Equal contents give an equal hash, in whatever order they were made. Given `earlier`, the parts of a split folder
 * that have not changed are not stored again.
 */
export async function writeListing(
  batch: BlobBatch,
  entries: [string, Entry][],
  mode: number,
  earlier?: EarlierListing,
): Promise<DirEntry> {
  const totals = totalsOf(entries.map(([, entry]) => entry));
  return { kind: 'dir', mode, ...totals, hash: await writeNode(batch, entries, 0, earlier) };
}

async function writeNode(
  batch: BlobBatch,
  entries: [string, Entry][],
  shift: number,
  earlier: EarlierListing | undefined,
): Promise<string> {
  if (entries.length === 0) return EMPTY_TREE;
  if (earlier?.changed.length === 0) return earlier.hash;
  const store = async (node: Node) => (await batch.add(Buffer.from(JSON.stringify(node)))).hash;
  if (entries.length <= MAX_NODE_ENTRIES || shift >= 32)
    return store({ entries: entries.toSorted(byName).map(canonical) });
  const earlierShards = earlier && knownShards.get(earlier.hash);
  const changes = splitByName(earlier?.changed ?? [], (name) => name, shift);
  const shards: string[] = [];
  for (const [index, group] of splitByName(entries, ([name]) => name, shift).entries()) {
    const hash = earlierShards?.[index];
    const earlierShard = hash === undefined ? undefined : { hash, changed: changes[index] ?? [] };
    shards.push(await writeNode(batch, group, shift + SHARD_BITS, earlierShard));
  }
  const hash = await store({ shards });
  knownShards.set(hash, shards);
  return hash;
}

function splitByName<Item>(items: Item[], nameOf: (item: Item) => string, shift: number): Item[][] {
  const groups = Array.from({ length: 2 ** SHARD_BITS }, (): Item[] => []);
  for (const item of items) groups[(hashName(nameOf(item)) >>> shift) % groups.length]?.push(item);
  return groups;
}

export function totalsOf(entries: Iterable<Entry>): Totals {
  const totals = { size: 0, count: 0 };
  for (const entry of entries) {
    totals.size += entry.kind === 'link' ? 0 : entry.size;
    totals.count += entry.kind === 'dir' ? entry.count + 1 : 1;
  }
  return totals;
}

/** Returns the tree within an entry, which is empty unless the entry is a folder. */
export const contentsOf = (entry: Entry | undefined) => (entry?.kind === 'dir' ? entry.hash : EMPTY_TREE);

export function isSameEntry(a: Entry | undefined, b: Entry | undefined): boolean {
  if (!a || !b) return a === b;
  if (a.kind === 'link' || b.kind === 'link')
    return a.kind === 'link' && b.kind === 'link' && a.target === b.target;
  return a.kind === b.kind && a.hash === b.hash && a.mode === b.mode;
}

/** Puts an entry's keys in a fixed order, since the hash is taken of its JSON. */
function canonical([name, entry]: [string, Entry]): [string, Entry] {
  if (entry.kind === 'link') return [name, { kind: 'link', target: entry.target }];
  const { mode, size, hash } = entry;
  if (entry.kind === 'file') return [name, { kind: 'file', mode, size, hash }];
  return [name, { kind: 'dir', mode, size, count: entry.count, hash }];
}

function byName([a]: [string, Entry], [b]: [string, Entry]): number {
  return a < b ? -1 : 1;
}

/** FNV-1a, folded so that its low bits depend on all of the name. Stored trees depend on it. */
function hashName(name: string): number {
  let hash = 0x811c9dc5;
  for (let index = 0; index < name.length; index++)
    hash = Math.imul(hash ^ name.charCodeAt(index), 0x01000193);
  return (hash ^ (hash >>> 16)) >>> 0;
}
