// The git repository of a project's copy. It is built anew, so it has none of the user's config, hooks or remotes.
import { existsSync } from 'node:fs';
import { lstat, mkdtemp, readFile, readdir, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { GENERATED_PATTERNS } from '../../domain/ignore.js';
import { redactInSlices, redactor, tendsToHoldSecrets } from '../../domain/redaction.js';
import type { Upload } from '../../sdk/client/index.js';
import { Git, GitFailed, ignoredByGit } from './git.js';

const MAX_HISTORY_BYTES = 64 * 1024 * 1024;
const CONFIG = '[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tbare = false\n';
const AS_COPIED = `The files as they were copied

This holds any uncommitted changes, and lacks what was left out of the copy.`;

export interface Repository {
  /** The files of `.git`. */
  uploads: Upload[];
  /** Why it has less history than was asked for. */
  shortfall?: string;
}

/** A repository whose last commit holds exactly `paths`, on top of up to `depth` commits of the project's own. */
export async function repositoryFor(root: string, paths: string[], depth: number): Promise<Repository> {
  const scratch = await mkdtemp(join(tmpdir(), 'perdure-git-'));
  try {
    const { git, commit, shortfall } = await buildHistory(scratch, root, paths, depth);
    await git.run(['update-ref', 'refs/heads/main', commit]);
    // This drops the times and inodes of the user's disk from the index.
    await git.run(['read-tree', commit]);
    await git.run(['repack', '-adnq']);

    const packs = (await readdir(join(git.cwd, 'objects/pack'))).map((name) => `objects/pack/${name}`);
    const files: Record<string, string | Buffer> = {
      HEAD: 'ref: refs/heads/main\n',
      config: CONFIG,
      'info/exclude': `${GENERATED_PATTERNS.join('\n')}\n`,
    };
    for (const name of ['refs/heads/main', 'index', 'shallow', ...packs])
      if (existsSync(join(git.cwd, name)) && !name.endsWith('.bitmap'))
        files[name] = await readFile(join(git.cwd, name));
    const uploads = Object.entries(files).map(([name, content]) => ({
      path: `.git/${name}`,
      content: new Blob([typeof content === 'string' ? content : new Uint8Array(content)]),
    }));
    return { uploads, shortfall };
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}

/** Halves the depth until the history is fit to be sent. Each try has a repository of its own. */
async function buildHistory(
  scratch: string,
  root: string,
  paths: string[],
  wanted: number,
): Promise<{ git: Git; commit: string; shortfall?: string }> {
  const empty = async () => Git.scratch(await mkdtemp(join(scratch, 'try-')));
  let shortfall: string | undefined;
  try {
    // The history of a folder within a repository would hold the files around it too.
    for (let depth = (await hasCommits(root)) ? wanted : 0; depth > 0; depth = Math.floor(depth / 2)) {
      const git = await empty();
      await git.run(['fetch', '-q', '--no-tags', `--depth=${depth}`, pathToFileURL(root).href, 'HEAD']);
      const head = await git.run(['rev-parse', 'FETCH_HEAD']);
      let fault = (await faultOfSize(git)) ?? (await faultOfPaths(git, head, root, new Set(paths)));
      if (!fault) {
        const commit = await commitFiles(git, root, paths, head);
        fault = await faultOfRemovedLines(git, commit);
        if (!fault) return { git, commit, shortfall };
      }
      shortfall = fault;
    }
  } catch (error) {
    if (!(error instanceof GitFailed)) throw error;
    shortfall = `git could not copy it (${error.message})`;
  }
  const git = await empty();
  return { git, commit: await commitFiles(git, root, paths), shortfall };
}

async function hasCommits(root: string): Promise<boolean> {
  if (!existsSync(join(root, '.git'))) return false;
  return new Git(root).run(['rev-parse', '-q', '--verify', 'HEAD']).then(Boolean, () => false);
}

/** Returns a commit that holds exactly these files, which is `head` if that does. */
async function commitFiles(git: Git, root: string, paths: string[], head?: string): Promise<string> {
  await git.with({ GIT_WORK_TREE: root }, root).list(['update-index', '--add', '-z', '--stdin'], paths);
  const tree = await git.run(['write-tree']);
  if (head && tree === (await git.run(['rev-parse', `${head}^{tree}`]))) return head;
  return git.run(['commit-tree', ...(head ? ['-p', head] : []), tree], AS_COPIED);
}

async function faultOfSize(git: Git): Promise<string | undefined> {
  const objects = await readdir(join(git.cwd, 'objects'), { recursive: true });
  const sizes = await Promise.all(
    objects.map(async (name) => (await stat(join(git.cwd, 'objects', name))).size),
  );
  return sizes.reduce((sum, size) => sum + size, 0) > MAX_HISTORY_BYTES ? 'it is over 64 MB' : undefined;
}

async function faultOfPaths(git: Git, head: string, root: string, sent: Set<string>) {
  // Every file of every commit is added or changed by one of them, as the oldest have no parents here.
  const log = ['log', '-z', '-m', '--root', '--no-renames', '--name-only', '--format=', head];
  const unsent = [...new Set(await git.list(log))].filter((path) => !sent.has(path));
  const holding = (path: string) => `it holds ${path}, which is not sent`;
  for (const path of unsent) {
    // A file that is here and was not sent may have been untracked since, because it is a secret.
    const isWithheld = (await lstat(join(root, path)).catch(() => undefined))?.isFile();
    if (isWithheld || tendsToHoldSecrets(basename(path))) return holding(path);
  }
  const [ignored] = await ignoredByGit(root, unsent);
  return ignored && holding(ignored);
}

/** Whatever the history has and today's files have not, some commit has removed. */
async function faultOfRemovedLines(git: Git, commit: string): Promise<string | undefined> {
  const log = ['log', '-m', '-p', '-U0', '--no-renames', '--diff-filter=a', '--format=', commit];
  const redact = redactor([]);
  for (const patch of (await git.run(log)).split(/^diff --git /m)) {
    const [header = '', ...hunks] = patch.split(/^@@.*\n/m);
    const lines = hunks.flatMap((hunk) => hunk.split('\n')).filter((line) => line.startsWith('-'));
    const removed = lines.map((line) => line.slice(1)).join('\n');
    if ((await redactInSlices(redact, removed)) !== removed)
      return `an earlier version of ${/^--- "?a\/([^"\t\n]*)/m.exec(header)?.[1]} seems to hold a credential`;
  }
  return undefined;
}
