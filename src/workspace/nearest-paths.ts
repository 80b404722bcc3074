import { looksOf, nearestNames } from '../domain/nearest-names.js';
import type { Blobs } from '../store/blobs.js';
import { readListing } from './tree.js';

/** How much of the rest of the workspace is searched for a file of the same name. */
const [MAX_FOLDERS, MAX_ENTRIES] = [200, 5000];
const NOT_SEARCHED = ['.git', 'node_modules', '.venv'];

/** What may have been meant by a path that leads nowhere: near names along it, or else its last name elsewhere. */
export async function nearestPaths(blobs: Blobs, tree: string, names: string[]): Promise<string[]> {
  const near = await alongPath(blobs, tree, names);
  return near.length > 0 ? near : elsewhere(blobs, tree, names.at(-1) ?? '');
}

async function alongPath(blobs: Blobs, hash: string, [name = '', ...rest]: string[]): Promise<string[]> {
  const listing = await readListing(blobs, hash);
  const near = listing.has(name) ? [name] : nearestNames(name, [...listing.keys()]);
  if (rest.length === 0) return near;
  const folder = near.find((each) => listing.get(each)?.kind === 'dir') ?? '';
  const entry = listing.get(folder);
  if (entry?.kind !== 'dir') return [];
  return (await alongPath(blobs, entry.hash, rest)).map((path) => `${folder}/${path}`);
}

/** Shallow folders first. One that holds too much is passed over unread. */
async function elsewhere(blobs: Blobs, tree: string, wanted: string): Promise<string[]> {
  const looks = looksOf(wanted);
  const found: string[] = [];
  const folders = [{ prefix: '', hash: tree, count: 0 }];
  let entriesLeft = MAX_ENTRIES;
  for (const { prefix, hash, count } of folders) {
    if (count > entriesLeft) continue;
    for (const [name, entry] of await readListing(blobs, hash)) {
      if (entriesLeft-- <= 0) return found;
      if (looksOf(name) === looks) found.push(prefix + name);
      if (entry.kind === 'dir' && folders.length < MAX_FOLDERS && !NOT_SEARCHED.includes(name))
        folders.push({ prefix: `${prefix}${name}/`, hash: entry.hash, count: entry.count });
    }
  }
  return found;
}
