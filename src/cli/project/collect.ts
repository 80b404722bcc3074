import { existsSync, openAsBlob } from 'node:fs';
import { lstat, readdir, realpath, stat } from 'node:fs/promises';
import { basename, dirname, join, normalize, resolve } from 'node:path';
import { GENERATED_MARKS, isGeneratedFolder } from '../../domain/ignore.js';
import { didYouMean, nearestNames } from '../../domain/nearest-names.js';
import { tendsToHoldSecrets } from '../../domain/redaction.js';
import { messageOf } from '../../domain/text.js';
import type { Upload } from '../../sdk/client/index.js';
import { note } from '../terminal/output.js';
import { listOf } from './changes.js';
import { Git, repositoryAround } from './git.js';

export const MAX_FILES = 10_000;

export interface Collected {
  uploads: Upload[];
  /** Links, and files that tend to hold secrets. */
  skipped: string[];
}

/** A project's files: in a git repository those that git does not ignore. `dataDir` holds our own key. */
export async function collectFolder(dir: string, dataDir: string): Promise<Collected> {
  const root = await realpath(dir).catch(() => '');
  if (!root || !(await stat(root)).isDirectory())
    throw new Error(`There is no folder ${dir}.${await suggestFor(dir)}`);
  const data = await realpath(dataDir).catch(() => resolve(dataDir));
  const marked = new Map([['.', false]]);
  const isInMarkedFolder = (path: string): boolean => {
    const folder = dirname(path);
    const hasMark = () => GENERATED_MARKS.some((name) => existsSync(join(root, folder, name)));
    if (!marked.has(folder)) marked.set(folder, isInMarkedFolder(folder) || hasMark());
    return marked.get(folder) === true;
  };
  const isWanted = (path: string) =>
    !path.split('/').some((name) => name === '.git' || isGeneratedFolder(name)) &&
    !isInMarkedFolder(path) &&
    !join(root, path, '/').startsWith(join(data, '/'));
  const collected: Collected = { uploads: [], skipped: [] };
  for await (const path of (await listedByGit(root)) ?? walk(root, '', isWanted)) {
    // Git also lists what has been deleted.
    const found = isWanted(path) ? await lstat(join(root, path)).catch(() => undefined) : undefined;
    if (!found) continue;
    if (!found.isFile() || tendsToHoldSecrets(basename(path))) collected.skipped.push(path);
    else collected.uploads.push(await uploadOf(join(root, path), path, found.mode));
    if (collected.uploads.length > MAX_FILES)
      throw new Error(`${dir} has over ${MAX_FILES} files. Give a folder within it.`);
  }
  return collected;
}

/** Collects each path under its base name, and a folder with its contents. */
export async function collectPaths(paths: string[], dataDir: string, as?: 'image'): Promise<Collected> {
  const collected: Collected = { uploads: [], skipped: [] };
  for (const path of paths) {
    const name = basename(resolve(path));
    const found = await stat(path).catch(() => undefined);
    if (!found) throw new Error(`There is no file ${path}.${await suggestFor(path)}`);
    if (found.isDirectory()) {
      const { uploads, skipped } = await collectFolder(path, dataDir);
      collected.uploads.push(...uploads.map((upload) => ({ ...upload, path: `${name}/${upload.path}` })));
      collected.skipped.push(...skipped.map((each) => `${name}/${each}`));
    } else {
      if (!found.isFile()) throw new Error(`${path} is not a regular file.`);
      collected.uploads.push(await uploadOf(path, name, found.mode, as));
    }
  }
  return collected;
}

async function uploadOf(file: string, path: string, mode: number, as?: 'image'): Promise<Upload> {
  return { path, content: await openAsBlob(file), as: as ?? (mode & 0o100 ? 'executable' : undefined) };
}

async function suggestFor(path: string): Promise<string> {
  const names = await readdir(dirname(path)).catch((): string[] => []);
  const near = names.includes(basename(path)) ? [] : nearestNames(basename(path), names.sort());
  return didYouMean(
    normalize(path),
    near.map((name) => join(dirname(path), name)),
  );
}

/** The files that git does not ignore. Undefined outside a repository, or in an ignored folder. */
async function listedByGit(root: string): Promise<Set<string> | undefined> {
  const repository = repositoryAround(root);
  if (repository === undefined) return undefined;
  const args = ['ls-files', '-z', '--cached', '--others', '--exclude-standard'];
  const paths = await new Git(root).list(args).catch((cause: unknown) => {
    const message = `Nothing was sent, as git could not tell which files ${repository} ignores: ${messageOf(cause)}`;
    throw new Error(message, { cause });
  });
  return paths.length > 0 || repository === root ? new Set(paths) : undefined;
}

/** The files and whole folders that git kept out of the copy. */
export async function ignoredIn(root: string): Promise<string[]> {
  if (!(await listedByGit(root))) return [];
  return new Git(root).list(['ls-files', '-z', '--others', '--ignored', '--exclude-standard', '--directory']);
}

export function noteSkipped(paths: string[]): void {
  if (paths.length > 0)
    note(`Not sent (links, submodules and files that tend to hold secrets): ${listOf(paths)}`, 'dim');
}

async function* walk(
  root: string,
  folder: string,
  isWanted: (path: string) => boolean,
): AsyncGenerator<string> {
  for (const entry of await readdir(join(root, folder), { withFileTypes: true })) {
    const path = folder + entry.name;
    if (!entry.isDirectory()) yield path;
    else if (isWanted(path)) yield* walk(root, `${path}/`, isWanted);
  }
}
