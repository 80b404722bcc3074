// What an approver is shown of a push. An agent writes its own `.git`, so none of that is taken on trust: the new
// commits are hashed again on their way into a fresh repository, and what they build on comes from the remote.
import { createWriteStream } from 'node:fs';
import { mkdir, mkdtemp } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { messageOf } from '../../domain/text.js';
import type { Config, Preview, PreviewedCall, Previewer } from '../../kernel/index.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import type { Placed } from '../../platform/workspace/snapshot.js';
import type { DirEntry } from '../../platform/workspace/tree.js';
import { count } from '../../sdk/client/format.js';
import { type HostGit, withHostGit } from './host-git.js';
import { PushArguments, type Pushed, pushTarget, requireOpenBranch, tipOf } from './push.js';
import type { Target } from './settings.js';

/** Data alone: no config, hook or pointer to another folder. */
const COPIED =
  /^(HEAD|packed-refs|shallow|refs\/(heads|remotes)\/.+|objects\/[0-9a-f]{2}\/[0-9a-f]+|objects\/pack\/[\w-]+\.(pack|idx))$/;
const COPY = 'copy.git';
const LOG = ['-c', 'core.quotePath=false', 'log', '--reverse', '--topo-order', '--diff-merges=first-parent'];

export function previewerOfPush(config: Config): Previewer {
  return { usesFiles: true, timeoutMs: 60_000, run: (call) => previewPush(config, call) };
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
  const gitDir = await findGitDir(call, path);
  const workspace = { makeHostDir: () => mkdtemp(join(tmpdir(), 'perdure-push-')) };
  const { get: secret, redact } = call.secrets;

  return withHostGit({ ...call, config, secret, redact, workspace }, target, async (git) => {
    await git.runOrThrow('init', '--bare', '--template=', '-q');
    await copyRepository(call, git, gitDir);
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

/** The `.git` of the repository that this folder is in. */
async function findGitDir({ files, environment }: PreviewedCall, path: string): Promise<Placed<DirEntry>> {
  if (environment.snapshot_exclude.includes('.git')) throw new Error('`snapshot_exclude` has .git.');
  const { names } = await files.folder(path);
  for (let depth = names.length; depth >= 0; depth--) {
    const entry = await files.entryAt([...names.slice(0, depth), '.git']);
    if (entry?.kind === 'dir') return { names: [], entry };
    if (entry) throw new Error('the repository’s .git is not a folder of its own.');
  }
  throw new WorkspaceError(`"${path}" is not in a git repository.`);
}

async function copyRepository({ files, signal }: PreviewedCall, git: HostGit, gitDir: Placed<DirEntry>) {
  await git.runOrThrow('init', '--bare', '--template=', '-q', COPY);
  for await (const { names, entry } of files.walk(gitDir)) {
    if (entry.kind !== 'file' || !COPIED.test(names.join('/'))) continue;
    const path = join(git.dir, COPY, ...names);
    await mkdir(dirname(path), { recursive: true });
    await pipeline(files.blobs.stream(entry.hash), createWriteStream(path), { signal });
  }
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
