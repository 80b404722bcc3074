import { LRUCache } from 'lru-cache';
import type { Blobs } from '../store/blobs.js';
import { WorkspaceError } from '../workspace/paths.js';
import { type Placed, Snapshot } from '../workspace/snapshot.js';
import { DEFAULT_DIR_MODE, type DirEntry, readListing, totalsOf, writeListing } from '../workspace/tree.js';
import { SkillError } from './frontmatter.js';
import { type Manifest, parseManifest, requireManifestSize } from './manifest.js';

export interface Skill extends Manifest {
  /** Its folder, among the blobs. The hash is its version. */
  entry: DirEntry;
}

// By the hash of their content, so an entry is never stale.
const skills = new LRUCache<string, Skill>({
  maxSize: 32_000_000,
  sizeCalculation: ({ body }) => body.length + 2000,
});

export function manifestAmong(names: string[]): string | undefined {
  return names.includes('SKILL.md') ? 'SKILL.md' : names.find((name) => name.toLowerCase() === 'skill.md');
}

/** The skill in a stored folder of the name `folder`. Throws a `SkillError`. */
export async function readSkill(blobs: Blobs, hash: string, folder: string | undefined): Promise<Skill> {
  const key = `${hash}/${folder ?? ''}`;
  const cached = skills.get(key);
  if (cached) return cached;
  const listing = await readListing(blobs, hash);
  const name = manifestAmong([...listing.keys()]);
  if (!name) throw new SkillError('the folder has no SKILL.md');
  const file = await new Snapshot(blobs, hash).file(name).catch((cause: unknown) => {
    if (!(cause instanceof WorkspaceError)) throw cause;
    throw new SkillError(`${name} must be a file, or a link to one within its own folder`, { cause });
  });
  requireManifestSize(file.entry.size);
  const skill: Skill = {
    ...parseManifest(await blobs.read(file.entry.hash), folder),
    entry: { kind: 'dir', mode: DEFAULT_DIR_MODE, hash, ...totalsOf(listing.values()) },
  };
  skills.set(key, skill);
  return skill;
}

export async function filesOf(blobs: Blobs, entry: DirEntry): Promise<Placed[]> {
  const files: Placed[] = [];
  for await (const placed of new Snapshot(blobs, entry.hash).walk({ names: [], entry }))
    if (placed.entry.kind !== 'dir') files.push(placed);
  return files;
}

/** One tree of them all, from which every file that a run can need is reached. */
export async function writeSkillTree(blobs: Blobs, chosen: Skill[]): Promise<string> {
  const entries = chosen.map(({ name, entry }): [string, DirEntry] => [name, entry]);
  return (await blobs.write((batch) => writeListing(batch, entries, DEFAULT_DIR_MODE))).hash;
}

/** The version of each skill in such a tree, in the order of their names. */
export async function versionsIn(blobs: Blobs, tree: string): Promise<Map<string, string>> {
  const listing = [...(await readListing(blobs, tree))];
  return new Map(listing.flatMap(([name, entry]) => (entry.kind === 'dir' ? [[name, entry.hash]] : [])));
}
