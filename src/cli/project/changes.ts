// Which of a run's changes may come back to a local folder. An agent chose their paths, so none is trusted.
import { existsSync } from 'node:fs';
import { lstat } from 'node:fs/promises';
import { join } from 'node:path';
import { isGeneratedFolder } from '../../domain/ignore.js';
import { SETUP_FOLDER, SETUP_STEP } from '../../domain/setup.js';
import type { FileChange, FileInfo, Perdure } from '../../sdk/client/index.js';
import { fetchStep } from '../terminal/follow.js';
import { note } from '../terminal/output.js';
import { ignoredByGit } from './git.js';

const MAX_NAMED = 20;

/** Matches every name that a file system may read as `.git`, such as `.GIT` or `git~1`. */
const isGitFolder = (name: string) => /^(\.git|git~1)[. ]*$/i.test(name.replace(/\p{Cf}/gu, ''));
const isWithin = (path: string, folder: string) => folder === '' || `${path}/`.startsWith(`${folder}/`);

export const isFile = (entry: FileInfo | null): entry is FileInfo => entry?.type === 'file';
export const isExecutable = ({ mode }: FileInfo) => (parseInt(mode ?? '', 8) & 0o100) !== 0;

/** Whether it changes a file that is neither git's own nor a dependency. */
export function isEdit({ path, before, after }: FileChange): boolean {
  const isOwn = !path.split('/').some((name) => isGitFolder(name) || isGeneratedFolder(name));
  return isOwn && after?.type !== 'link' && (isFile(before) || isFile(after));
}

export function isPlainPath(path: string): boolean {
  const isOdd = (name: string) =>
    /^\.{0,2}$/.test(name) || (process.platform === 'win32' && /[\\:]/.test(name));
  return !path.split('/').some(isOdd);
}

export interface Wanted {
  id: string;
  step?: number;
  /** Paths to take although they are ignored, or in a nested repository. */
  include?: string[];
}

export interface Changes {
  files: FileChange[];
  /** The others hold the paths that are left out. */
  links: string[];
  ignored: string[];
  repositories: string[];
  bySetup: string[];
}

/**
 * With `root`, what only the setup changed is left out too. So is what that project's own git ignores, since its
 * rules may lie outside the copy.
 */
export async function findChanges(
  client: Perdure,
  { id, step, include = [] }: Wanted,
  root?: string,
): Promise<Changes> {
  const included = include.map((path) =>
    path
      .split('/')
      .filter((name) => !/^\.?$/.test(name))
      .join('/'),
  );
  const isIncluded = ({ path }: FileChange) => included.some((folder) => isWithin(path, folder));
  const folded = (await client.diff(id, { step, fold: true })).filter((change) => !isIncluded(change));
  const all = new Map(folded.map((change) => [change.path, change]));
  for (const [at, path] of included.entries()) {
    const within = (await client.diff(id, { step, path })).filter(isIncluded);
    if (within.length === 0) note(`--include: the run has changed nothing at ${include[at]}.`, 'yellow');
    for (const change of within) all.set(change.path, change);
  }

  const changes: Changes = { files: [], links: [], ignored: [], repositories: [], bySetup: [] };
  for (const change of all.values()) {
    const { path, before, after, left_out } = change;
    const names = path.split('/');
    // Here that folder is most likely the service's own data.
    if (names.some(isGitFolder) || names[0]?.toLowerCase() === SETUP_FOLDER) continue;
    const shown = (after ?? before)?.type === 'dir' ? `${path}/` : path;
    if (left_out) changes[left_out === 'ignored' ? 'ignored' : 'repositories'].push(shown);
    else if (after?.type === 'link') changes.links.push(path);
    else if (isFile(before) || isFile(after)) changes.files.push(change);
  }
  if (root === undefined) return changes;
  await leaveOutLocally(changes, root, isIncluded);
  if (changes.files.length > 0 && (await fetchStep(client, id, 1))?.name === SETUP_STEP) {
    const byAgent = new Set((await client.diff(id, { from: 1, step, fold: true })).map(({ path }) => path));
    const isWork = (change: FileChange) => byAgent.has(change.path) || isIncluded(change);
    changes.bySetup = changes.files.filter((change) => !isWork(change)).map(({ path }) => path);
    changes.files = changes.files.filter(isWork);
  }
  return changes;
}

async function leaveOutLocally(
  changes: Changes,
  root: string,
  isIncluded: (change: FileChange) => boolean,
): Promise<void> {
  const leftOut = new Set<string>();
  const askable = [];
  for (const { path } of changes.files.filter((change) => !isIncluded(change) && isPlainPath(change.path))) {
    const border = await borderOn(root, path);
    if (!border) askable.push(path);
    if (!border?.isRepository) continue;
    leftOut.add(path);
    if (!changes.repositories.includes(`${border.folder}/`)) changes.repositories.push(`${border.folder}/`);
  }
  for (const path of await ignoredByGit(root, askable)) {
    leftOut.add(path);
    changes.ignored.push(path);
  }
  changes.files = changes.files.filter(({ path }) => !leftOut.has(path));
}

/** The first folder on the way to `path` that is here a repository of its own, or a link. Git looks into neither. */
async function borderOn(root: string, path: string) {
  const names = path.split('/');
  for (let depth = 1; depth < names.length; depth++) {
    const folder = names.slice(0, depth).join('/');
    const found = await lstat(join(root, folder)).catch(() => undefined);
    if (!found) return undefined;
    if (!found.isDirectory()) return { folder, isRepository: false };
    if (existsSync(join(root, folder, '.git'))) return { folder, isRepository: true };
  }
  return undefined;
}

/** `command` is the one that takes `--include`. */
export function noteLeftOut({ links, ignored, repositories, bySetup }: Changes, command: string): void {
  if (links.length > 0) note(`Links are not applied: ${listOf(links)}`, 'yellow');
  if (ignored.length > 0) note(`Left out, as they are ignored: ${listOf(ignored)}`, 'dim');
  if (repositories.length > 0) note(`Left out, as they are repositories: ${listOf(repositories)}`, 'yellow');
  if (bySetup.length > 0) note(`Left out, as only the setup changed them: ${listOf(bySetup)}`, 'dim');
  if (ignored.length + repositories.length + bySetup.length > 0)
    note(`To get one of those: ${command} --include PATH`, 'dim');
}

export function listOf(paths: string[]): string {
  const more = paths.length > MAX_NAMED ? `, and ${paths.length - MAX_NAMED} more` : '';
  return paths.slice(0, MAX_NAMED).join(', ') + more;
}
