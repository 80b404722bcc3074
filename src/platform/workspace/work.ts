// Tells a run's work from what only came about on the way: dependencies, build output and cloned repositories.
import { GENERATED_MARKS, IgnoreFile, isGeneratedFolder } from '../../domain/ignore.js';
import type { LeftOutReason, WorkspaceState } from '../../domain/workspace.js';
import type { Blobs } from '../store/blobs.js';
import { Slices } from './disk.js';
import { comparePaths } from './paths.js';
import { type Difference, Snapshot } from './snapshot.js';
import { type Entry, contentsOf, readListing } from './tree.js';

const MAX_IGNORE_FILE_BYTES = 256 * 1024;

export type SortedDifference = Difference & { leftOut?: LeftOutReason };

export interface Comparison {
  earlier: Snapshot;
  later: Snapshot;
  /** The files that the run began with, if it was sent any. Like those that git tracks, no pattern ignores them. */
  given: Snapshot | undefined;
}

export function givenFiles(blobs: Blobs, start: WorkspaceState): Snapshot | undefined {
  return start.addedTo === undefined ? undefined : new Snapshot(blobs, start.tree);
}

/** What differs, past the path `after`. A folder that is left out comes once, and nothing within it is read. */
export async function* sortedDifferences(
  comparison: Comparison,
  after: string[] = [],
): AsyncGenerator<SortedDifference> {
  const sorter = new Sorter(comparison);
  const folded: SortedDifference[] = [];
  const slices = new Slices(undefined);
  const differences = comparison.earlier.differences(comparison.later, after, async (difference) => {
    if (slices.isDue) await slices.pause();
    if (difference.names.at(-1) === '.git') return false;
    const leftOut = await sorter.reasonToLeaveOut(difference);
    if (leftOut && comparePaths(difference.names, after) > 0) folded.push({ ...difference, leftOut });
    return !leftOut;
  });
  for await (const difference of differences) yield* [...folded.splice(0), difference];
  yield* folded;
}

class Sorter {
  readonly #ignoreFiles = new Map<string, IgnoreFile | undefined>();
  /** Folders that a pattern ignores, and that were entered for the given files in them. */
  readonly #ignoredFolders = new Set<string>();

  constructor(private readonly comparison: Comparison) {}

  /** It must be asked about a folder before what is in it. */
  async reasonToLeaveOut({ names, before, after }: Difference): Promise<LeftOutReason | undefined> {
    const { later, given } = this.comparison;
    const entry = after ?? before;
    const isFolder = entry?.kind === 'dir';
    const givenEntry = await given?.entryAt(names);
    const contents = (of: Entry | undefined) => readListing(later.blobs, contentsOf(of));
    if (entry?.kind !== 'file' && isGeneratedFolder(names.at(-1) ?? '')) return 'ignored';
    if (isFolder) {
      const within = await contents(entry);
      if (GENERATED_MARKS.some((name) => within.has(name))) return 'ignored';
      // A `git init` in a folder of the project does not make that folder someone else's.
      const isOwn = givenEntry && !(await contents(givenEntry)).has('.git');
      if (within.has('.git') && !isOwn) return 'repository';
    }
    const isIgnored =
      this.#ignoredFolders.has(names.slice(0, -1).join('/')) || (await this.#isNamed(names, isFolder));
    if (isIgnored && isFolder && givenEntry) this.#ignoredFolders.add(names.join('/'));
    return isIgnored && !givenEntry ? 'ignored' : undefined;
  }

  /** As in git, the nearest .gitignore with a matching pattern decides. */
  async #isNamed(names: string[], isFolder: boolean): Promise<boolean> {
    for (let depth = names.length - 1; depth >= 0; depth--) {
      const file = await this.#ignoreFileIn(names.slice(0, depth));
      const verdict = file?.verdictOn(names.slice(depth), isFolder);
      if (verdict !== undefined) return verdict;
    }
    return false;
  }

  async #ignoreFileIn(folder: string[]): Promise<IgnoreFile | undefined> {
    const { later } = this.comparison;
    const key = folder.join('/');
    if (!this.#ignoreFiles.has(key)) {
      const entry = await later.entryAt([...folder, '.gitignore']);
      const isUsable = entry?.kind === 'file' && entry.size <= MAX_IGNORE_FILE_BYTES;
      const file = isUsable ? new IgnoreFile((await later.blobs.read(entry.hash)).toString()) : undefined;
      this.#ignoreFiles.set(key, file);
    }
    return this.#ignoreFiles.get(key);
  }
}
