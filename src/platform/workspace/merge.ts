import { diff3Merge } from 'node-diff3';
import type { BlobBatch, Blobs } from '../store/blobs.js';
import { textOf } from './describe.js';
import type { Difference } from './snapshot.js';
import {
  DEFAULT_DIR_MODE,
  type DirEntry,
  type Entry,
  type FileEntry,
  contentsOf,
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

/** Merges their changes path by path, and within a text file line by line. In a conflict ours stays, and theirs is reported. */
export async function mergeTrees(
  merging: Merging,
  trees: Trees,
): Promise<{ tree: string; conflicts: Difference[] }> {
  const conflicts: Difference[] = [];
  const { hash } = await mergeFolders({ ...merging, conflicts }, [], trees, DEFAULT_DIR_MODE);
  return { tree: hash, conflicts };
}

async function mergeFolders(
  merging: Merging & { conflicts: Difference[] },
  names: string[],
  trees: Trees,
  mode: number,
): Promise<DirEntry> {
  const { blobs, batch, ignored, conflicts } = merging;
  const bases = await readListing(blobs, trees.base);
  const theirs = await readListing(blobs, trees.theirs);
  const merged = new Map(await readListing(blobs, trees.ours));

  for (const name of new Set([...bases.keys(), ...theirs.keys()])) {
    const [base, our, their] = [bases, merged, theirs].map((listing) => listing.get(name));
    const path = [...names, name];
    if (isSameEntry(base, their) || isSameEntry(our, their)) continue;
    if (ignored.includes(name) && (their ?? base)?.kind === 'dir') continue;
    // Half of one repository with half of another would be neither.
    const goesDeeper = their?.kind === 'dir' && name !== '.git' && (our?.kind === 'dir' || (!our && !base));

    if (goesDeeper) {
      const inner = { base: contentsOf(base), ours: contentsOf(our), theirs: their.hash };
      const hasOurMode = our?.kind === 'dir' && base?.kind === 'dir' && our.mode !== base.mode;
      merged.set(name, await mergeFolders(merging, path, inner, hasOurMode ? our.mode : their.mode));
    } else if (!isSameEntry(base, our)) {
      const both = await mergeFiles(merging, [base, our, their]);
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

/** Merges a file that both sides changed. Returns nothing if the changes conflict, or if it is not text. */
async function mergeFiles(
  { blobs, batch }: Merging,
  [base, our, their]: (Entry | undefined)[],
): Promise<FileEntry | undefined> {
  if (base?.kind !== 'file' || our?.kind !== 'file' || their?.kind !== 'file') return undefined;
  const [baseText, ours, theirs] = await Promise.all([base, our, their].map((file) => textOf(blobs, file)));
  if (baseText === undefined || ours === undefined || theirs === undefined) return undefined;
  const text = mergeTexts({ base: baseText, ours, theirs });
  if (text === undefined) return undefined;
  const mode = our.mode === base.mode ? their.mode : our.mode;
  return { kind: 'file', mode, ...(await batch.add(Buffer.from(text))) };
}

/** The search takes time in proportion to the pairs of equal lines, and runs on the event loop. */
const MAX_EQUAL_PAIRS = 5_000_000;

/** Merges both sides' changes to a text. Returns nothing if they touch the same or neighbouring lines. */
function mergeTexts(texts: { base: string; ours: string; theirs: string }): string | undefined {
  const [base, ours, theirs] = [linesOf(texts.base), linesOf(texts.ours), linesOf(texts.theirs)];
  if ([base, ours, theirs].some((lines) => equalPairsIn(lines) > MAX_EQUAL_PAIRS)) return undefined;
  const regions = diff3Merge(ours, base, theirs);
  return regions.some(({ conflict }) => conflict)
    ? undefined
    : regions.flatMap(({ ok }) => ok ?? []).join('');
}

/** Each line keeps its own line ending. */
const linesOf = (text: string) => text.split(/(?<=\n)/);

function equalPairsIn(lines: string[]): number {
  const counts = new Map<string, number>();
  for (const line of lines) counts.set(line, (counts.get(line) ?? 0) + 1);
  return [...counts.values()].reduce((sum, count) => sum + count * count, 0);
}
