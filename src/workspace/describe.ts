import { isUtf8 } from 'node:buffer';
import { FILE_HEADERS_ONLY, createTwoFilesPatch } from 'diff';
import type { FileChange, FileInfo } from '../domain/workspace.js';
import type { Blobs } from '../store/blobs.js';
import type { Difference, Snapshot } from './snapshot.js';
import type { Entry } from './tree.js';

export const MAX_PATCHED_BYTES = 512 * 1024;
const PATCH_CHARS_A_PAGE = 8 * 1024 * 1024;
/** Finding a diff is quadratic in the number of changed lines, and it runs on the event loop. */
const PATCH_TIMEOUT_MS = 100;

export function describeEntry(names: string[], entry: Entry): FileInfo {
  const path = names.join('/');
  if (entry.kind === 'link')
    return { path, type: 'link', size: 0, mode: null, sha256: null, target: entry.target };
  const sha256 = entry.kind === 'file' ? entry.hash : null;
  return {
    path,
    type: entry.kind,
    size: entry.size,
    mode: entry.mode.toString(8).padStart(3, '0'),
    sha256,
    target: null,
  };
}

/** The files that were created or changed, but for git's own. */
export async function* artifactsOf(
  start: Snapshot,
  now: Snapshot,
  after: string[] = [],
): AsyncGenerator<FileInfo> {
  for await (const { names, after: entry } of start.differences(now, after)) {
    if (entry?.kind === 'file' && !names.includes('.git')) yield describeEntry(names, entry);
  }
}

export async function* changesOf(
  earlier: Snapshot,
  later: Snapshot,
  from: string[],
): AsyncGenerator<FileChange> {
  let patchChars = 0;
  for await (const difference of earlier.differences(later, from)) {
    const { names, before, after } = difference;
    const patch = patchChars < PATCH_CHARS_A_PAGE ? await patchOf(later.blobs, difference) : null;
    patchChars += patch?.length ?? 0;
    yield {
      path: names.join('/'),
      change: !before ? 'added' : !after ? 'removed' : 'changed',
      before: before ? describeEntry(names, before) : null,
      after: after ? describeEntry(names, after) : null,
      patch,
    };
  }
}

export async function patchOf(blobs: Blobs, { names, before, after }: Difference): Promise<string | null> {
  const [oldText, newText] = [await textOf(blobs, before), await textOf(blobs, after)];
  if (oldText === undefined || newText === undefined || oldText === newText) return null;
  return patchOfTexts(names.join('/'), before && oldText, after && newText) ?? null;
}

/** A text is undefined where the file does not exist. Returns nothing if the diff takes too long to find. */
export function patchOfTexts(
  path: string,
  oldText: string | undefined,
  newText: string | undefined,
): string | undefined {
  const [oldName, newName] = [
    oldText === undefined ? '/dev/null' : `a/${path}`,
    newText === undefined ? '/dev/null' : `b/${path}`,
  ];
  const options = { context: 3, timeout: PATCH_TIMEOUT_MS, headerOptions: FILE_HEADERS_ONLY };
  return createTwoFilesPatch(oldName, newName, oldText ?? '', newText ?? '', undefined, undefined, options);
}

export async function textOf(blobs: Blobs, entry: Entry | undefined): Promise<string | undefined> {
  if (!entry) return '';
  if (entry.kind !== 'file' || entry.size > MAX_PATCHED_BYTES) return undefined;
  const bytes = await blobs.read(entry.hash);
  return isUtf8(bytes) && !bytes.includes(0) ? bytes.toString() : undefined;
}
