import { createHash, randomUUID } from 'node:crypto';
import { createReadStream, openAsBlob } from 'node:fs';
import { lstat, mkdir, mkdtemp, readdir, rename, rm, rmdir, stat, writeFile } from 'node:fs/promises';
import { dirname, join, resolve } from 'node:path';
import { count } from '../../sdk/client/format.js';
import type { FileChange, Perdure, Run } from '../../sdk/client/index.js';
import { EXIT } from '../options.js';
import type { Input } from '../terminal/input.js';
import { note, showPatch } from '../terminal/output.js';
import { type Wanted, findChanges, isExecutable, isFile, isPlainPath, noteLeftOut } from './changes.js';
import { type Work, makeBranch, patchOf, requireNewBranch } from './patch.js';

// An agent chose these paths, so none is trusted: no link is made or followed, and nothing goes into `.git`.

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
  if (!isPlainPath(path)) return 'it is not a plain path';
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
      const mode = isExecutable(after) ? plain | ((plain & 0o444) >> 2) : plain;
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

/** How a run's changes come back. With a patch or a branch, they are applied only if that `isAgreed`. */
export interface Delivery {
  input: Input | undefined;
  isAgreed: boolean;
  include?: string[];
  patch?: string;
  branch?: string;
}

const asArgument = (text: string) => (/^[\w./-]+$/.test(text) ? text : JSON.stringify(text));

/** Throws what would otherwise only show once the run is over. */
export async function requireDeliverable(
  root: string,
  { patch, branch }: Pick<Delivery, 'patch' | 'branch'>,
): Promise<void> {
  if (branch !== undefined) await requireNewBranch(root, branch);
  if (patch === undefined) return;
  const [folder, file] = await Promise.all(
    [dirname(patch), patch || '.'].map((path) => stat(path).catch(() => undefined)),
  );
  if (!folder?.isDirectory()) throw new Error(`--patch: there is no folder ${dirname(patch)}.`);
  if (file?.isDirectory()) throw new Error(`--patch: "${patch}" is a folder. Give the name of a file.`);
  if (
    file?.isFile() &&
    file.size > 0 &&
    (await (await openAsBlob(patch)).slice(0, 11).text()) !== 'diff --git '
  )
    throw new Error(`--patch: ${patch} is already there and is not a patch. Choose another name.`);
}

/** Shows what a run did to its copy of a folder, and hands that over. Returns the exit code. */
export async function deliverChanges(
  client: Perdure,
  run: Run,
  root: string,
  delivery: Delivery,
): Promise<number> {
  const { include = [], patch, branch } = delivery;
  const changes = await findChanges(client, { id: run.id, include }, root);
  const flags = include.map((path) => ` --include ${asArgument(path)}`).join('');
  const later = `perdure apply ${run.id} --workdir ${asArgument(root)}${flags}`;
  const { files } = changes;
  noteLeftOut(changes, run.rehearsal ? `perdure fetch ${run.id} --out FOLDER` : later);
  if (files.length === 0) {
    const isAllLeftOut = Object.values(changes).flat().length > 0;
    note(isAllLeftOut ? 'No other file was changed.' : 'No file was changed.', 'dim');
    // An earlier run's patch must not pass for this one's.
    if (patch !== undefined) await writeFile(patch, '');
    return EXIT.ok;
  }
  showChanges(files);
  if (run.rehearsal) {
    note('Nothing was applied, as this is a rehearsal.');
    return EXIT.ok;
  }
  const handing = { client, run, root, files, later };
  if (patch !== undefined || branch !== undefined) {
    const code = await saveAside(handing, delivery);
    if (code !== EXIT.ok || !delivery.isAgreed) return code;
  }
  return applyIfAgreed(handing, delivery);
}

interface Handing extends Work {
  /** The command that tries again. */
  later: string;
}

async function saveAside(handing: Handing, { patch, branch }: Delivery): Promise<number> {
  const { files, later } = handing;
  const changes = count(files.length, 'change');
  if (patch !== undefined) {
    await writeFile(patch, await patchOf(handing));
    note(`Saved ${changes} to ${patch}. To apply it: git apply ${asArgument(patch)}`, 'green');
  }
  if (branch === undefined) return EXIT.ok;
  const complaint = await makeBranch(handing, branch);
  if (complaint === undefined) {
    note(`Committed ${changes} to the new branch ${branch}.`, 'green');
    return EXIT.ok;
  }
  note(`No branch was made, as the changes do not fit your last commit:\n${complaint}`, 'red');
  note(`If they build on uncommitted work, commit that and try \`${later} --branch ${asArgument(branch)}\`.`);
  return EXIT.conflict;
}

/** Makes all of the changes to the folder, or none. */
async function applyIfAgreed(
  { client, run: { id: runId }, root, files, later }: Handing,
  { input, isAgreed }: Delivery,
): Promise<number> {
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
export async function fetchArtifacts(client: Perdure, from: Wanted, out: string): Promise<void> {
  const changes = await findChanges(client, from);
  const step = from.step === undefined ? '' : ` --step ${from.step}`;
  noteLeftOut(changes, `perdure fetch ${from.id}${step} --out ${asArgument(out)}`);
  await saveFiles(client, from, out, changes.files);
}

/** Saves the files that these changes leave, replacing any of the same name. */
export async function saveFiles(
  client: Perdure,
  from: Wanted,
  out: string,
  changes: FileChange[],
): Promise<void> {
  const files = changes.filter(({ after }) => isFile(after));
  const conflicts = await findConflicts(out, files, { overwrites: true });
  if (conflicts.length > 0)
    throw new Error(`Nothing was saved to ${out}, because of:\n  ${conflicts.join('\n  ')}`);
  await applyChanges(client, from, out, files);
  note(`Saved ${count(files.length, 'file')} to ${out}.`, 'dim');
}
