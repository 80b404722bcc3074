// Hands a run's changes over as a patch, or as a branch. Neither touches the user's files or index.
import { mkdtemp, realpath, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative, sep } from 'node:path';
import { oneLine } from '../../sdk/client/format.js';
import type { FileChange, Perdure, Run } from '../../sdk/client/index.js';
import { isExecutable, isFile, isPlainPath } from './changes.js';
import { Git, GitFailed, OWN_IDENTITY, repositoryAround } from './git.js';

const MAX_SUBJECT_CHARS = 72;

async function inScratch<T>(work: (dir: string) => Promise<T>): Promise<T> {
  const dir = await mkdtemp(join(tmpdir(), 'perdure-git-'));
  return work(dir).finally(() => rm(dir, { recursive: true, force: true }));
}

/** A run's changes to its copy of a folder. */
export interface Work {
  client: Perdure;
  run: Pick<Run, 'id' | 'task'>;
  root: string;
  files: FileChange[];
}

/** A patch for `git apply`, with binary files and modes. Its paths start at the repository around the folder. */
export function patchOf(work: Work): Promise<Buffer> {
  return inScratch(async (dir) => {
    const git = await Git.scratch(dir);
    return diffOf(work, git, dir, (file) => git.run(['hash-object', '-w', '--no-filters', file]));
  });
}

/** `store` writes a file's content to `git` as the content of `path`, and returns its hash. */
async function diffOf(
  { client, run, root: folder, files }: Work,
  git: Git,
  scratch: string,
  store: (file: string, path: string) => Promise<string>,
): Promise<Buffer> {
  const odd = files.find(({ path }) => !isPlainPath(path));
  if (odd) throw new Error(`No patch can hold ${odd.path}: it is not a plain path.`);
  const root = await realpath(folder);
  const prefix = relative(repositoryAround(root) ?? root, root)
    .split(sep)
    .filter(Boolean);

  const treeOf = async (side: 'before' | 'after') => {
    const entries = [];
    for (const { path, [side]: file } of files) {
      if (!isFile(file)) continue;
      const content = await client.file(run.id, path, side === 'before' ? { step: 0 } : {});
      await writeFile(join(scratch, 'content'), content.stream());
      const whole = [...prefix, path].join('/');
      const hash = await store(join(scratch, 'content'), whole);
      entries.push(`${isExecutable(file) ? 100755 : 100644} ${hash}\t${whole}`);
    }
    const indexed = git.with({ GIT_INDEX_FILE: join(scratch, `index-${side}`) });
    await indexed.list(['update-index', '--add', '-z', '--index-info'], entries);
    // Git only warns of a path that it will not take.
    if ((await indexed.list(['ls-files', '-z'])).length < entries.length)
      throw new Error('Git refuses the name of a file that the run has changed. Use `perdure fetch`.');
    return indexed.run(['write-tree']);
  };
  const trees = [await treeOf('before'), await treeOf('after')];
  return git.bytes(['diff-tree', '-r', '-p', '--binary', '--no-renames', ...trees]);
}

/** Returns git in the repository around `folder`. Throws unless a branch of this name can be made there. */
export async function requireNewBranch(folder: string, name: string): Promise<Git> {
  const repository = repositoryAround(await realpath(folder));
  if (!repository) throw new Error(`--branch needs a git repository, and ${folder} is in none. Use --patch.`);
  const git = new Git(repository);
  const succeeds = (...args: string[]) => git.run(args).then(() => true, falseIfRefused);
  if (name === 'HEAD' || name.startsWith('-') || !(await succeeds('check-ref-format', `refs/heads/${name}`)))
    throw new Error(`--branch: "${name}" is not a valid name for a branch.`);
  if (!(await succeeds('rev-parse', '-q', '--verify', 'HEAD')))
    throw new Error(`--branch needs a commit to start from, and ${repository} has none. Use --patch.`);
  // Git keeps a branch in a file, so `fix` and `fix/tests` cannot both be.
  const branches = (await git.run(['for-each-ref', '--format=%(refname:lstrip=2)', 'refs/heads'])).split(
    '\n',
  );
  const clash = branches.find((other) => `${name}/`.startsWith(`${other}/`) || other.startsWith(`${name}/`));
  if (clash) throw new Error(`--branch: there is already a branch "${clash}". Choose another name.`);
  return git;
}

function falseIfRefused(error: unknown): false {
  if (error instanceof GitFailed && error.code === 1) return false;
  throw error;
}

/** Stores a file as `git add` would, so the user's settings for line endings, LFS and encryption hold. */
async function storeAsAdded(git: Git, file: string, path: string): Promise<string> {
  // Git leaves the line endings of a file alone once it has been committed with CRLF.
  const [endings] = await git.list(['ls-files', '-z', '--eol', '--', `:(literal)${path}`]);
  const filter = /^i\/(crlf|mixed)/.test(endings ?? '') ? '--no-filters' : `--path=${path}`;
  return git.run(['-c', 'core.safecrlf=false', 'hash-object', '-w', filter, file]);
}

/** Commits the changes on top of HEAD, as a new branch. Returns git's complaint if they do not fit. */
export async function makeBranch(work: Work, name: string): Promise<string | undefined> {
  const { run } = work;
  const own = await requireNewBranch(work.root, name);
  return inScratch(async (dir) => {
    const hasIdentity = await own.run(['var', 'GIT_AUTHOR_IDENT']).then(Boolean, () => false);
    const git = own.with({ GIT_INDEX_FILE: join(dir, 'index'), ...(!hasIdentity && OWN_IDENTITY) });
    const head = await git.run(['rev-parse', 'HEAD']);
    await git.run(['read-tree', head]);
    const patch = await diffOf(work, git, dir, (file, path) => storeAsAdded(git, file, path));
    try {
      await git.run(['apply', '--cached', '--whitespace=nowarn'], patch);
    } catch (error) {
      if (error instanceof GitFailed) return error.message;
      throw error;
    }
    const message = `${oneLine(run.task, MAX_SUBJECT_CHARS)}\n\nPerdure-Run: ${run.id}\n`;
    const commit = await git.run(['commit-tree', '-p', head, await git.run(['write-tree'])], message);
    // The empty old value refuses a branch that was made just now.
    await git.run(['update-ref', `refs/heads/${name}`, commit, '']);
    return undefined;
  });
}
