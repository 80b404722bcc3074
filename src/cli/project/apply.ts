import { createHash, randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { lstat, mkdir, mkdtemp, readdir, rename, rm, rmdir, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { count } from '../../sdk/client/format.js';
import type { FileChange, FileInfo, Perdure } from '../../sdk/client/index.js';
import { EXIT } from '../options.js';
import type { Input } from '../terminal/input.js';
import { note, showPatch } from '../terminal/output.js';

// An agent chose these paths, so none is trusted: no link is made or followed, and nothing goes into `.git`.

/** Matches every name that a file system may read as `.git`, such as `.GIT` or `git~1`. */
const isGitFolder = (name: string) => /^(\.git|git~1)[. ]*$/i.test(name.replace(/\p{Cf}/gu, ''));
const isCache = (name: string) => ['node_modules', '.venv', '__pycache__'].includes(name);
const isFile = (entry: FileInfo | null): entry is FileInfo => entry?.type === 'file';

/** The changes that can be made to a local folder, and the paths of those that are left out. */
export function sortChanges(changes: FileChange[]): { files: FileChange[]; links: string[] } {
  const own = changes.filter(
    ({ path }) => !path.split('/').some((name) => isGitFolder(name) || isCache(name)),
  );
  return {
    files: own.filter(({ before, after }) => after?.type !== 'link' && (isFile(before) || isFile(after))),
    links: own.filter(({ after }) => after?.type === 'link').map(({ path }) => path),
  };
}

/** Lists the changes that cannot be made, and why. `overwrites` allows replacing a file edited here. */
async function findConflicts(
  root: string,
  changes: FileChange[],
  { overwrites = false } = {},
): Promise<string[]> {
  const leaving = new Set(changes.filter(({ after }) => !isFile(after)).map(({ path }) => path));
  const conflicts = [];
  for (const change of changes) {
    const why = await conflictOf(root, change, leaving, overwrites);
    if (why) conflicts.push(`${change.path}: ${why}`);
  }
  return conflicts;
}

async function conflictOf(
  root: string,
  { path, before, after }: FileChange,
  leaving: Set<string>,
  overwrites: boolean,
) {
  const names = path.split('/');
  if (names.some((name) => /^\.{0,2}$/.test(name) || (process.platform === 'win32' && /[\\:]/.test(name))))
    return 'it is not a plain path';
  for (let depth = 1; depth < names.length; depth++) {
    const folder = names.slice(0, depth).join('/');
    const found = await lstat(join(root, folder)).catch(() => undefined);
    if (found && !found.isDirectory())
      return leaving.has(folder) ? undefined : `${folder} is not a folder here`;
  }
  const found = await lstat(join(root, path)).catch(() => undefined);
  if (!found) return isFile(before) && isFile(after) && !overwrites ? 'it has been deleted here' : undefined;
  if (found.isDirectory() && isFile(after)) {
    const within = await readdir(join(root, path), { recursive: true, withFileTypes: true });
    const stays = within.some(
      (entry) =>
        !entry.isDirectory() &&
        !leaving.has(join(entry.parentPath, entry.name).slice(join(root, '/').length)),
    );
    return stays ? 'it is a folder here' : undefined;
  }
  if (found.isDirectory()) return undefined;
  if (!found.isFile()) return 'it is a link here';
  const hash = await hashOf(join(root, path));
  if (overwrites || hash === before?.sha256 || hash === after?.sha256) return undefined;
  return isFile(before) ? 'it has changed here too' : 'a file of that name is already here';
}

async function hashOf(file: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file)) hash.update(chunk as Buffer);
  return hash.digest('hex');
}

/** Downloads every file before it touches the folder, so that a lost connection changes nothing. */
async function applyChanges(
  client: Perdure,
  from: { id: string; step?: number },
  root: string,
  changes: FileChange[],
): Promise<void> {
  await mkdir(root, { recursive: true });
  const staging = await mkdtemp(join(root, '.perdure-apply-'));
  try {
    const staged = new Map<string, string>();
    for (const { path, after } of changes) {
      if (!isFile(after)) continue;
      const file = join(staging, randomUUID());
      const local = await lstat(join(root, path)).catch(() => undefined);
      const plain = (local?.isFile() ? local.mode : 0o666) & 0o666;
      const mode = parseInt(after.mode ?? '', 8) & 0o100 ? plain | ((plain & 0o444) >> 2) : plain;
      await writeFile(file, (await client.file(from.id, path, { step: from.step })).stream(), { mode });
      staged.set(path, file);
    }
    for (const { path } of changes) if (!staged.has(path)) await remove(root, path);
    for (const [path, file] of staged) {
      await mkdir(dirname(join(root, path)), { recursive: true });
      await rename(file, join(root, path));
    }
  } finally {
    await rm(staging, { recursive: true, force: true });
  }
}

/** Removes a file, and the folders that this leaves empty. */
async function remove(root: string, path: string): Promise<void> {
  if ((await lstat(join(root, path)).catch(() => undefined))?.isFile()) await rm(join(root, path));
  for (let folder = dirname(path); folder !== '.'; folder = dirname(folder))
    await rmdir(join(root, folder)).catch(() => undefined);
}

export function showChanges(changes: FileChange[], show = note): void {
  for (const { path, change, before, after, patch } of changes) {
    const isModeChange = before && after && before.mode !== after.mode;
    if (patch) showPatch(patch, show);
    else if (before?.sha256 !== after?.sha256)
      show(`${change}: ${path} (${count((after ?? before)?.size ?? 0, 'byte')}, not shown)`, 'bold');
    if (isModeChange) show(`mode of ${path}: ${before.mode} → ${after.mode}`, 'bold');
  }
}

/** Shows what a run did to its copy of a folder, and does the same to the folder: all of it, or none. */
export async function reviewAndApply(
  client: Perdure,
  runId: string,
  root: string,
  { input, isAgreed, isRehearsal }: { input: Input | undefined; isAgreed: boolean; isRehearsal?: boolean },
): Promise<number> {
  const { files, links } = sortChanges(await client.diff(runId));
  if (links.length > 0) note(`Links are not applied: ${links.join(', ')}`, 'yellow');
  if (files.length === 0) {
    note('No file was changed.', 'dim');
    return EXIT.ok;
  }
  showChanges(files);
  if (isRehearsal) {
    note('Nothing was applied, as this is a rehearsal.');
    return EXIT.ok;
  }
  const later = `perdure apply ${runId} --workdir ${/^[\w./-]+$/.test(root) ? root : JSON.stringify(root)}`;
  if (!isAgreed && !(await input?.confirm(`Apply ${count(files.length, 'change')} to ${root}?`))) {
    note(`Nothing was applied. To apply it: ${later}`);
    return EXIT.ok;
  }
  // Conflicts are checked after the question, which may have been open for a long time.
  const conflicts = await findConflicts(root, files);
  if (conflicts.length > 0) {
    note(`Nothing was applied, because of:\n  ${conflicts.join('\n  ')}`, 'red');
    note(
      `Put those aside and try \`${later}\`, or get the run's files with \`perdure fetch ${runId} --out FOLDER\`.`,
    );
    return EXIT.conflict;
  }
  await applyChanges(client, { id: runId }, root, files);
  note(`Applied ${count(files.length, 'change')} to ${resolve(root)}.`, 'green');
  return EXIT.ok;
}

/** Saves the files that a run created or changed, replacing any of the same name. */
export async function fetchArtifacts(
  client: Perdure,
  from: { id: string; step?: number },
  out: string,
): Promise<void> {
  await saveFiles(client, from, out, await client.diff(from.id, { step: from.step }));
}

/** Saves the files that these changes leave, replacing any of the same name. */
export async function saveFiles(
  client: Perdure,
  from: { id: string; step?: number },
  out: string,
  changes: FileChange[],
): Promise<void> {
  const files = sortChanges(changes).files.filter(({ after }) => after?.type === 'file');
  const conflicts = await findConflicts(out, files, { overwrites: true });
  if (conflicts.length > 0)
    throw new Error(`Nothing was saved to ${out}, because of:\n  ${conflicts.join('\n  ')}`);
  await applyChanges(client, from, out, files);
  note(`Saved ${count(files.length, 'file')} to ${out}.`, 'dim');
}
