// What an approver is shown of a push. An agent writes its own `.git`, so none of that is taken on trust: the new
// commits are hashed again on their way into a fresh repository, and what they build on comes from the remote.
import { createWriteStream } from 'node:fs';
import { mkdir, mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { messageOf } from '../../domain/text.js';
import type { Config, Preview, PreviewedCall, Previewer } from '../../kernel/index.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import type { Placed, Snapshot } from '../../platform/workspace/snapshot.js';
import type { DirEntry, FileEntry } from '../../platform/workspace/tree.js';
import { count } from '../../sdk/client/format.js';
import { type HostGit, withHostGit } from './host-git.js';
import { PushArguments, type Pushed, pushTarget, requireOpenBranch, tipOf } from './push.js';
import type { Target } from './settings.js';

/** Data alone: no config, hook or pointer to another folder. */
const COPIED =
  /^(packed-refs|shallow|refs\/(heads|remotes)\/.+|objects\/[0-9a-f]{2}\/[0-9a-f]+|objects\/pack\/[\w-]+\.(pack|idx))$/;
const MAX_POINTER_BYTES = 4096;
const COPY = 'copy.git';
const LOG = ['-c', 'core.quotePath=false', 'log', '--reverse', '--topo-order', '--diff-merges=first-parent'];

export function previewerOfPush(config: Config): Previewer {
  return { usesFiles: true, isRequired: true, timeoutMs: 60_000, run: (call) => previewPush(config, call) };
}

async function previewPush(config: Config, call: PreviewedCall): Promise<Preview> {
  const { path, repository, branch } = PushArguments.parse(call.arguments);
  let target: Target;
  try {
    target = pushTarget(config, call.tenant, repository);
  } catch (error) {
    throw new WorkspaceError(messageOf(error));
  }
  const { url } = target;
  const folders = await findGitFolders(call, path);
  const workspace = { makeHostDir: () => mkdtemp(join(tmpdir(), 'perdure-push-')) };
  const { get: secret, redact } = call.secrets;

  return withHostGit({ ...call, config, secret, redact, workspace }, target, async (git) => {
    await git.runOrThrow('init', '--bare', '--template=', '-q');
    await copyRepository(call, git, folders);
    const { head, bases } = await bundleCommits(git);
    const tip = await tipOf(git, url, branch);
    if (tip && tip !== head) requireOpenBranch(target, branch);
    const memo: Pushed = { head, bases: [...new Set([...bases, ...(tip ? [tip] : [])])] };
    if (memo.bases.length > 0) await git.runOrThrow('fetch', '-q', '--depth=1', '--', url, ...memo.bases);
    const where = `the ${tip ? 'existing' : 'new'} branch ${branch} of ${url}`;
    if (memo.bases.includes(head))
      return { text: `Pushes no new commits. It puts ${where} at ${head}.`, memo };

    await git.runOrThrow('bundle', 'unbundle', 'push.bundle');
    const range = [head, '--not', ...memo.bases];
    const commits = Number(await git.runOrThrow('rev-list', '--count', ...range));
    const listed = await git.runOrThrow(...LOG, '--format=%n%h %s', '--stat=100', ...range);
    return {
      text: `Pushes ${count(commits, 'commit')} to ${where}.\n\n${listed.replaceAll('\n\n ', '\n ')}`,
      diff: await git.runOrThrow(...LOG, '--patch', ...range),
      memo,
    };
  });
}

/** Where git keeps a checkout's `HEAD`, and where its objects and branches. They differ for a linked worktree. */
interface GitFolders {
  own: Placed<DirEntry>;
  common: Placed<DirEntry>;
}

/** Finds those of the checkout that this folder is in. */
async function findGitFolders({ files, environment }: PreviewedCall, path: string): Promise<GitFolders> {
  if (environment.snapshot_exclude.includes('.git')) throw new Error('`snapshot_exclude` has .git.');
  const { names } = await files.folder(path);
  for (let depth = names.length; depth >= 0; depth--) {
    const checkout = names.slice(0, depth);
    const own = await followPointer(files, checkout, '.git');
    if (own) return { own, common: (await followPointer(files, own.names, 'commondir')) ?? own };
  }
  throw new WorkspaceError(`"${path}" is not in a git repository.`);
}

/** The folder of this name, or the one whose path it holds if it is a file, as in a linked worktree or a submodule. */
async function followPointer(
  files: Snapshot,
  within: string[],
  name: string,
): Promise<Placed<DirEntry> | undefined> {
  const { names, entry } = await files.resolve([...within, name].join('/'));
  if (entry?.kind !== 'file') return entry && { names, entry };
  if (entry.size > MAX_POINTER_BYTES) throw new WorkspaceError(`"${names.join('/')}" does not hold a path.`);
  const target = (await text(files.blobs.stream(entry.hash))).replace(/^gitdir: /, '').trimEnd();
  return files.folder(target.startsWith('/') ? target : [...within, target].join('/'));
}

async function copyRepository({ files, signal }: PreviewedCall, git: HostGit, { own, common }: GitFolders) {
  const copy = async (names: string[], { hash }: FileEntry) => {
    const path = join(git.dir, COPY, ...names);
    await mkdir(dirname(path), { recursive: true });
    await pipeline(files.blobs.stream(hash), createWriteStream(path), { signal });
  };
  await git.runOrThrow('init', '--bare', '--template=', '-q', COPY);
  await copy(['HEAD'], (await files.file([...own.names, 'HEAD'].join('/'))).entry);
  for await (const { names, entry } of files.walk({ names: [], entry: common.entry }))
    if (entry.kind === 'file' && COPIED.test(names.join('/'))) await copy(names, entry);
}

/** Writes `push.bundle` with the commits that the clone did not bring. With none, the head is its own base. */
async function bundleCommits(git: HostGit): Promise<Pushed> {
  const inCopy = ['--git-dir', COPY];
  const { isOk, stdout: head } = await git.run(...inCopy, 'rev-parse', '--verify', 'HEAD');
  if (!isOk) throw new WorkspaceError('The repository has no commit to push.');
  const range = ['HEAD', '--not', '--remotes'];
  const walked = await git.runOrThrow(...inCopy, 'rev-list', '--boundary', ...range);
  if (walked === '') return { head, bases: [head] };
  await git.runOrThrow(...inCopy, 'bundle', 'create', '-q', 'push.bundle', ...range);
  return { head, bases: walked.match(/(?<=^-)[0-9a-f]{40}$/gm) ?? [] };
}
