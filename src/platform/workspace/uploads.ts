import type { Upload } from '../../domain/workspace.js';
import type { Blobs } from '../store/blobs.js';
import { WorkspaceError, leavesWorkspace, requireKept, splitPath } from './paths.js';
import type { Placed, Snapshot } from './snapshot.js';
import { DEFAULT_FILE_MODE } from './tree.js';

/** Throws unless `path` names a file within the workspace. Clients on Windows write backslashes. */
export function uploadPath(path: string): string {
  const names = splitPath(path.replaceAll('\\', '/').toWellFormed());
  if (names.includes('..') || /^[a-z]:[/\\]/i.test(path)) throw leavesWorkspace(path);
  if (names.length === 0 || /[/\\]$/.test(path)) throw new WorkspaceError(`"${path}" does not name a file.`);
  return names.join('/');
}

export async function storeTexts(blobs: Blobs, files: Record<string, string>): Promise<Upload[]> {
  const texts = Object.entries(files).map(([path, text]) => ({ path: uploadPath(path), text }));
  return blobs.write(async (batch) => {
    const uploads: Upload[] = [];
    for (const { path, text } of texts) uploads.push({ path, ...(await batch.add(Buffer.from(text))) });
    return uploads;
  });
}

export async function placeUploads(
  snapshot: Snapshot,
  uploads: Upload[],
  excluded: string[],
): Promise<Snapshot> {
  const placed = new Map<string, Placed>();
  for (const { path, hash, size, isExecutable } of uploads) {
    const { names, entry } = await snapshot.resolve(path);
    if (entry?.kind === 'dir') throw new WorkspaceError(`"${path}" is a folder in this thread's workspace.`);
    if (placed.has(names.join('/'))) throw new WorkspaceError(`"${path}" is given twice.`);
    requireKept(names, excluded);
    const mode = isExecutable ? 0o755 : (entry?.mode ?? DEFAULT_FILE_MODE);
    placed.set(names.join('/'), { names, entry: { kind: 'file', mode, hash, size } });
  }
  return snapshot.blobs.write((batch) => snapshot.with(batch, [...placed.values()]));
}
