import { type Limits, sizeBytes } from '../../domain/environment.js';
import { PLACES_INSIDE } from '../sandbox/isolation.js';
import type { Totals } from './tree.js';

export const MAX_DEPTH = 100;
const MAX_NAME_BYTES = 255;

/** Something about the files that the caller or the model can act on. */
export class WorkspaceError extends Error {}

export function leavesWorkspace(path: string): WorkspaceError {
  return new WorkspaceError(`"${path}" leads out of the workspace.`);
}

/** The names in a path that starts at the workspace, or at the place where code sees it. `..` is kept. */
export function splitPath(path: string): string[] {
  const root = `${PLACES_INSIDE.workspace}/`;
  const relative = `${path}/`.startsWith(root) ? path.slice(root.length) : path;
  if (relative.startsWith('/')) throw leavesWorkspace(path);
  const names = relative.split('/').filter((name) => name !== '' && name !== '.');
  if (path.includes('\0')) throw new WorkspaceError('A path cannot hold a NUL character.');
  if (names.length > MAX_DEPTH) throw new WorkspaceError(`A path may be at most ${MAX_DEPTH} folders deep.`);
  if (names.some((name) => Buffer.byteLength(name) > MAX_NAME_BYTES)) {
    throw new WorkspaceError(`A file's name may have at most ${MAX_NAME_BYTES} bytes.`);
  }
  return names;
}

/** The order of a walk: a folder, then what is in it. */
export function comparePaths(a: string[], b: string[]): number {
  const at = a.findIndex((name, index) => name !== b[index]);
  if (at < 0 || at >= b.length) return a.length - b.length;
  return (a[at] ?? '') < (b[at] ?? '') ? -1 : 1;
}

/** A file put into a folder that snapshots leave out would be dropped by the next one. */
export function requireKept(names: string[], excluded: string[]): void {
  const folder = names.slice(0, -1).find((name) => excluded.includes(name));
  if (folder)
    throw new WorkspaceError(
      `Snapshots leave out "${folder}" (snapshot_exclude), so only a command can write there.`,
    );
}

export class WorkspaceTooLarge extends WorkspaceError {}

/** Returns a check that throws once the totals pass a limit. */
export function limitCheck(limits: Pick<Limits, 'workspace' | 'files'>): (totals: Totals) => void {
  const maxBytes = sizeBytes(limits.workspace);
  const tooLarge = (amount: string) => new WorkspaceTooLarge(`The workspace would hold more than ${amount}.`);
  return ({ size, count }) => {
    if (size > maxBytes) throw tooLarge(`${limits.workspace} (limits.workspace)`);
    if (count > limits.files) throw tooLarge(`${limits.files} files (limits.files)`);
  };
}
