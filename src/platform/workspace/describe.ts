import { isUtf8 } from 'node:buffer';
import { FILE_HEADERS_ONLY, createTwoFilesPatch } from 'diff';
import type { Redact } from '../../domain/redaction.js';
import type { FileChange, FileInfo } from '../../domain/workspace.js';
import type { Blobs } from '../store/blobs.js';
import type { Difference, Snapshot } from './snapshot.js';
import type { Entry } from './tree.js';
import { type Comparison, type SortedDifference, sortedDifferences } from './work.js';

const MAX_PATCHED_BYTES = 512 * 1024;
const PATCH_CHARS_PER_PAGE = 8 * 1024 * 1024;
/** Finding a diff is quadratic in the number of changed lines, and it runs on the event loop. */
const PATCH_TIMEOUT_MS = 100;

export function describeEntry(names: string[], entry: Entry): FileInfo {
  const path = names.join('/');
  if (entry.kind === 'link')
    return { path, type: 'link', size: 0, mode: null, sha256: null, target: entry.target };
  const sha256 = entry.kind === 'file' ? entry.hash : null;
  const mode = entry.mode.toString(8).padStart(3, '0');
  return { path, type: entry.kind, size: entry.size, mode, sha256, target: null };
}

/** Yields the files that were created or changed, except for ignored ones and those of nested repositories. */
export async function* artifactsOf(comparison: Comparison, after: string[] = []): AsyncGenerator<FileInfo> {
  for await (const { names, after: entry, leftOut } of sortedDifferences(comparison, after)) {
    if (entry?.kind === 'file' && !leftOut) yield describeEntry(names, entry);
  }
}

export async function* changesOf(
  blobs: Blobs,
  differences: AsyncIterable<SortedDifference>,
): AsyncGenerator<FileChange> {
  let patchChars = 0;
  for await (const difference of differences) {
    const { names, before, after, leftOut } = difference;
    const patch = patchChars < PATCH_CHARS_PER_PAGE && !leftOut ? await patchOf(blobs, difference) : null;
    patchChars += patch?.length ?? 0;
    yield {
      path: names.join('/'),
      change: !before ? 'added' : !after ? 'removed' : 'changed',
      before: before ? describeEntry(names, before) : null,
      after: after ? describeEntry(names, after) : null,
      patch,
      ...(leftOut && { left_out: leftOut }),
    };
  }
}

export async function patchOf(blobs: Blobs, { names, before, after }: Difference): Promise<string | null> {
  const [oldText, newText] = [await textOf(blobs, before), await textOf(blobs, after)];
  if (oldText === undefined || newText === undefined || oldText === newText) return null;
  return patchOfTexts(names.join('/'), before && oldText, after && newText) ?? null;
}

/** A text is undefined where the file does not exist. Returns nothing if the diff takes too long to find. */
function patchOfTexts(
  path: string,
  oldText: string | undefined,
  newText: string | undefined,
): string | undefined {
  const oldName = oldText === undefined ? '/dev/null' : `a/${path}`;
  const newName = newText === undefined ? '/dev/null' : `b/${path}`;
  const options = { context: 3, timeout: PATCH_TIMEOUT_MS, headerOptions: FILE_HEADERS_ONLY };
  return createTwoFilesPatch(oldName, newName, oldText ?? '', newText ?? '', undefined, undefined, options);
}

export async function textOf(blobs: Blobs, entry: Entry | undefined): Promise<string | undefined> {
  if (!entry) return '';
  if (entry.kind !== 'file' || entry.size > MAX_PATCHED_BYTES) return undefined;
  const bytes = await blobs.read(entry.hash);
  return isUtf8(bytes) && !bytes.includes(0) ? bytes.toString() : undefined;
}

export interface Edit {
  path: string;
  /** The file's new text, from its old. It throws if the edit does not apply. */
  apply(text: string): string;
}

/** Shows what edits would do, without doing them. */
export class EditPreview {
  readonly #edited = new Map<string, string>();

  constructor(
    private readonly files: Snapshot,
    private readonly redact: Redact,
  ) {}

  /** Returns nothing for a binary or large file, or for an edit that will fail with its own error. */
  async diff(edit: Edit): Promise<string | undefined> {
    try {
      const { names, entry } = await this.files.resolve(edit.path);
      const path = names.join('/');
      const before = this.#edited.get(path) ?? (await textOf(this.files.blobs, entry));
      if (before === undefined) return undefined;
      const after = edit.apply(before);
      const existed = entry !== undefined || this.#edited.has(path);
      this.#edited.set(path, after);
      // The lines around an edit are the file's, which the model has only seen redacted.
      const shown = (text: string) => this.redact(text, { keepsLines: true });
      return after.length > MAX_PATCHED_BYTES
        ? undefined
        : patchOfTexts(path, existed ? shown(before) : undefined, shown(after));
    } catch {
      return undefined;
    }
  }
}
