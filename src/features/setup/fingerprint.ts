// What the result of a setup depends on.
import { IgnoreFile, isGeneratedFolder } from '../../domain/ignore.js';
import type { FullSetup } from '../../domain/setup.js';
import { hashOf } from '../../kernel/index.js';
import { Slices } from '../../platform/workspace/disk.js';
import type { Snapshot } from '../../platform/workspace/snapshot.js';
import { type Entry, readListing } from '../../platform/workspace/tree.js';

const LOCK_FILES = [
  '*.lock',
  'package.json',
  'package-lock.json',
  'npm-shrinkwrap.json',
  'pnpm-lock.yaml',
  'pnpm-workspace.yaml',
  '.pnpmfile.cjs',
  '.npmrc',
  '.yarnrc*',
  'patches/',
  'pyproject.toml',
  'setup.py',
  'setup.cfg',
  'uv.toml',
  'Pipfile',
  '*requirements*.txt',
  '*constraints*.txt',
  'requirements/',
  'go.mod',
  'go.sum',
  'go.work',
  'Cargo.toml',
  'Gemfile',
  'composer.json',
];

const LOCK_PATTERNS = new IgnoreFile(LOCK_FILES.join('\n'));

export function isLockFile(name: string): boolean {
  return LOCK_PATTERNS.verdictOn([name], false) === true;
}

/** Unless it is editable, `pip install .` copies the project's sources in among its dependencies. */
function installsSources(command: string): boolean {
  return command.split(/[;&|\n]/).some((part) => {
    const words = part.split(/[\s'"]+/);
    const isProject = (word: string, at: number) =>
      /^\.($|[/[])/.test(word) && !/^(-[erc]|--editable)$/.test(words[at - 1] ?? '');
    const start = words.findIndex((word, at) => word === 'install' && /pip3?$/.test(words[at - 1] ?? ''));
    return start >= 0 && words.some((word, at) => at > start && isProject(word, at));
  });
}

/** A hash of the setup, of what it runs in, and of the lock files at any depth. */
export async function fingerprintOf(
  { reuse: _reuse, ...setup }: FullSetup,
  surroundings: object,
  files: Snapshot,
): Promise<string> {
  const patterns = new IgnoreFile([...LOCK_FILES, ...setup.lock_files].join('\n'));
  // A file that the command names is one too, as in `sh scripts/install.sh`.
  const named = new Set(setup.command.split(/[\s;&|<>()='"]+/).map((word) => word.replace(/^\.\//, '')));
  const found: [path: string, entry: Entry][] = [];
  const slices = new Slices(undefined);

  async function search(folder: string[], hash: string, isWithin: boolean): Promise<void> {
    for (const [name, entry] of await readListing(files.blobs, hash)) {
      if (slices.isDue) await slices.pause();
      const names = [...folder, name];
      const path = names.join('/');
      const isLock = isWithin || patterns.verdictOn(names, entry.kind === 'dir') === true;
      if (entry.kind !== 'dir' && (isLock || named.has(path))) found.push([path, entry]);
      if (entry.kind === 'dir' && name !== '.git' && !isGeneratedFolder(name))
        await search(names, entry.hash, isLock);
    }
  }
  await search([], files.tree, installsSources(setup.command));
  return hashOf({ setup, surroundings, found });
}
