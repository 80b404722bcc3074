import { EMPTY_TREE } from '../domain/workspace.js';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import { textOf } from './describe.js';
import { mergeTexts } from './merge-text.js';
import type { Difference } from './snapshot.js';
import {
  DEFAULT_DIR_MODE,
  type DirEntry,
  type Entry,
  type FileEntry,
  isSameEntry,
  readListing,
  writeListing,
} from './tree.js';

export interface Trees {
  /** What both started from. */
  base: string;
  ours: string;
  theirs: string;
}

interface Merging {
  blobs: Blobs;
  batch: BlobBatch;
  /** Names of folders that either side leaves out of its snapshots, so their absence means nothing. */
  ignored: string[];
}

/** Takes their changes path by path, and within a text file line by line. Where both cannot be kept, ours stays, and theirs is among the conflicts. */
export async function mergeTrees(
  merging: Merging,
  trees: Trees,
): Promise<{ tree: string; conflicts: Difference[] }> {
  const conflicts: Difference[] = [];
  const { hash } = await mergeFolders({ ...merging, conflicts }, [], trees, DEFAULT_DIR_MODE);
  return { tree: hash, conflicts };
}

const contentsOf = (entry: Entry | undefined) => (entry?.kind === 'dir' ? entry.hash : EMPTY_TREE);

async function mergeFolders(
  merging: Merging & { conflicts: Difference[] },
  names: string[],
  trees: Trees,
  mode: number,
): Promise<DirEntry> {
  const { blobs, batch, ignored, conflicts } = merging;
  const [bases, theirs] = [await readListing(blobs, trees.base), await readListing(blobs, trees.theirs)];
  const merged = new Map(await readListing(blobs, trees.ours));

  for (const name of new Set([...bases.keys(), ...theirs.keys()])) {
    const [base, our, their, path] = [bases.get(name), merged.get(name), theirs.get(name), [...names, name]];
    if (isSameEntry(base, their) || isSameEntry(our, their)) continue;
    if (ignored.includes(name) && (their ?? base)?.kind === 'dir') continue;
    const isOursUnchanged = isSameEntry(base, our);
    // Half of one repository with half of another would be neither.
    const goesDeeper = their?.kind === 'dir' && name !== '.git' && (our?.kind === 'dir' || (!our && !base));

    if (goesDeeper) {
      const inner = { base: contentsOf(base), ours: contentsOf(our), theirs: their.hash };
      const hasOurMode = our?.kind === 'dir' && base?.kind === 'dir' && our.mode !== base.mode;
      merged.set(name, await mergeFolders(merging, path, inner, hasOurMode ? our.mode : their.mode));
    } else if (!isOursUnchanged) {
      const both = await mergeFiles(merging, base, our, their);
      if (both) merged.set(name, both);
      else conflicts.push({ names: path, before: base, after: their });
    } else if (their) {
      merged.set(name, their);
    } else {
      merged.delete(name);
    }
  }
  return writeListing(batch, [...merged], mode);
}

/** A file that both sides changed, with the changes of both. Returns nothing if they conflict, or it is not text. */
async function mergeFiles(
  { blobs, batch }: Merging,
  base: Entry | undefined,
  our: Entry | undefined,
  their: Entry | undefined,
): Promise<FileEntry | undefined> {
  if (base?.kind !== 'file' || our?.kind !== 'file' || their?.kind !== 'file') return undefined;
  const [baseText, ours, theirs] = await Promise.all([base, our, their].map((file) => textOf(blobs, file)));
  if (baseText === undefined || ours === undefined || theirs === undefined) return undefined;
  const text = mergeTexts({ base: baseText, ours, theirs });
  if (text === undefined) return undefined;
  const mode = our.mode === base.mode ? their.mode : our.mode;
  return { kind: 'file', mode, ...(await batch.add(Buffer.from(text))) };
}
