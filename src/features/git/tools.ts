// The tools `git_clone`, `git_commit` and `git_push`.
import { createWriteStream } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import type { AgentDefinition } from '../../domain/definition.js';
import { sizeBytes } from '../../domain/environment.js';
import { OutcomeUnknown } from '../../domain/tool.js';
import { scanFolder } from '../../platform/workspace/scan.js';
import { type BuiltInCall, defineBuiltIn } from '../shared/built-in.js';
import { runCommand } from '../tools/built-in/commands.js';
import { Path } from '../tools/built-in/files.js';
import { concernAbout } from '../web/known-urls.js';
import { type HostGit, lacksGit, withHostGit } from './host-git.js';
import { PushArguments, type Pushed, pushTarget, requireOpenBranch, tipOf } from './push.js';
import { previewerOfPush } from './push-preview.js';
import { findTarget, gitSettings, remotesOf } from './settings.js';

const CHECK_OUT =
  'export GIT_CONFIG_GLOBAL=/dev/null; git reset --hard -q && git status -sb && git log --oneline -1 --all';

export function usesRemotes({ tools }: AgentDefinition): boolean {
  return tools.some(({ name }) => name === gitClone.name || name === gitPush.name);
}

export const gitClone = defineBuiltIn({
  name: 'git_clone',
  description: 'Clone a URL or a named remote.',
  parameters: z.object({
    repository: z.string().min(1),
    path: z.string().min(1).optional(),
    branch: z.string().min(1).optional(),
    depth: z.int().min(1).max(1000).default(1),
  }),
  effect: 'workspace',
  workspace: 'writes',
  isContained: false,
  timeout: '30m',
  lacks: lacksGit,
  async concern({ repository }, caller) {
    const remotes = Object.values(gitSettings.of(caller.config).remotes);
    return remotes.some(({ url }) => repository.startsWith(url))
      ? undefined
      : concernAbout(repository, caller);
  },
  async run({ repository, path: given, branch, depth }, call) {
    const { workspace, environment, signal } = call;
    const target = findTarget(remotesOf(gitSettings.of(call.config), call.origin.tenant), repository);
    const path = given ?? /([^/]+?)(\.git)?\/?$/.exec(new URL(target.url).pathname)?.[1] ?? 'repository';
    const files = await workspace.files();
    const { names, entry } = await files.resolve(path);
    const isEmpty =
      names.length === 0
        ? (await files.totals()).count === 0
        : !entry || (entry.kind === 'dir' && entry.count === 0);
    if (!isEmpty) throw new Error(`"${path}" already has something in it. Give another path.`);
    // Start the sandbox first, so that a failure to start comes before the download.
    await workspace.sandbox();

    await withHostGit(call, target, async (git) => {
      // Files are checked out in the sandbox, so that a stranger's repository can do nothing to the host.
      const options = ['--no-checkout', '--template=', `--depth=${depth}`];
      if (branch) options.push(`--branch=${branch}`);
      await git.runOrThrow('clone', ...options, '--', target.url, 'clone');
      const { root } = await scanFolder(workspace.blobs, join(git.dir, 'clone', '.git'), {
        limits: environment.limits,
        snapshot_exclude: [],
        signal,
      });
      await workspace.place(() => Promise.resolve({ names: [...names, '.git'], entry: root.entry }));
    });
    return `Cloned ${target.url} into ${path}.\n${await runCommand(call, { argv: ['bash', '-c', CHECK_OUT], cwd: names.join('/') })}`;
  },
});

const RepositoryPath = Path.default('.');
const COMMIT = 'git add -A && git commit --file=-';

export const gitCommit = defineBuiltIn({
  name: 'git_commit',
  description: 'Commit all changes.',
  parameters: z.object({
    path: RepositoryPath,
    message: z.string().regex(/\S/),
  }),
  effect: 'workspace',
  // The repository's hooks and filters run, so it is code like any other.
  workspace: 'runs_code',
  async run({ path, message }, call) {
    const { names } = await (await call.workspace.files()).folder(path);
    return runCommand(call, { argv: ['bash', '-c', COMMIT], cwd: names.join('/'), input: message });
  },
});

/**
 * Packs the commits that the clone did not bring. Prints the head, then each commit that the bundle
 * builds on. With no such commits there is no bundle, and the head builds on itself.
 */
const PACK = `set -e; head=$(git rev-parse --verify HEAD); rm -f "$TMPDIR/push.bundle"; echo "head $head"
if [ -z "$(git rev-list -1 HEAD --not --remotes)" ]; then echo "base $head"; exit; fi
git bundle create -q "$TMPDIR/push.bundle" HEAD --not --remotes
git rev-list --boundary HEAD --not --remotes | sed -n 's/^-/base /p'`;

export const gitPush = defineBuiltIn({
  name: 'git_push',
  description:
    'Push the current commit of a repository in the workspace to a new branch of a remote. It never forces.',
  parameters: PushArguments,
  effect: 'external',
  isContained: false,
  workspace: 'writes',
  timeout: '30m',
  lacks: (config) =>
    lacksGit(config) ??
    (Object.keys(gitSettings.of(config).remotes).length === 0
      ? 'no remote is set under git.remotes'
      : undefined),
  previewer: previewerOfPush,
  async run({ path, repository, branch }, call) {
    const target = pushTarget(call.config, call.origin.tenant, repository);
    const { url } = target;
    const { names } = await (await call.workspace.files()).folder(path);
    const ref = `refs/heads/${branch}`;

    return withHostGit(call, target, async (git) => {
      await git.runOrThrow('init', '--bare', '--template=', '-q');
      const existing = await tipOf(git, url, branch);
      const head = await takeCommits(call, git, names.join('/'), url);
      if (existing === head) return `${branch} of ${url} is already at ${head}.`;
      if (existing) requireOpenBranch(target, branch);
      // Git must see the branch's tip behind the head, to know that this is a fast-forward.
      if (existing) await git.runOrThrow('fetch', '-q', '--depth=1', '--', url, existing);
      // An empty lease means "only if there is no such branch", so one made just now is not moved.
      const lease = existing ? [] : [`--force-with-lease=${ref}:`];
      const pushed = await git.run('push', '--porcelain', ...lease, '--', url, `${head}:${ref}`);
      if (pushed.isOk) return `Pushed ${head} to ${branch} of ${url}.\n${pushed.stderr}`.trim();

      const said = `${pushed.stdout}\n${pushed.stderr}`.trim();
      const wasRefused =
        /^!.*\[(remote )?rejected\]/m.test(pushed.stdout) ||
        /error: 40[134]|Authentication failed|could not read Username/.test(said);
      throw wasRefused ? new Error(said) : new OutcomeUnknown(said);
    });
  },
});

/** Moves the commits from the sandbox into the host's repository, as data. Returns the head. */
async function takeCommits(call: BuiltInCall, git: HostGit, cwd: string, url: string): Promise<string> {
  const packed = await runCommand(call, { argv: ['bash', '-c', PACK], cwd, onOutput: undefined });
  const commits = (label: string): string[] =>
    packed.match(new RegExp(`(?<=^${label} )[0-9a-f]{40}$`, 'gm')) ?? [];
  const [head] = commits('head');
  const bases = commits('base');
  if (!head) throw new Error(`The repository has no commit to push: ${packed}`);
  const shown = call.origin.memo as Pushed | null;
  if (shown && shown.head !== head)
    throw new Error(
      `Not pushed: the approver was shown ${shown.head}, but the repository is at ${head}. Ask again.`,
    );
  // The approver saw nothing of what lies behind these, so the remote must have them already.
  const wanted = new Set([...bases, ...(shown?.bases ?? [])]);
  if (wanted.size > 0) await git.runOrThrow('fetch', '-q', '--depth=1', '--', url, ...wanted);
  if (bases.includes(head)) return head;

  const sandbox = await call.workspace.sandbox();
  const maxBytes = String(sizeBytes(call.environment.limits.workspace));
  const bundle = `${sandbox.enclosure.inside.scratch}/push.bundle`;
  const reading = sandbox.spawn({ argv: ['head', '-c', maxBytes, bundle] });
  await pipeline(reading.stream.end(), createWriteStream(join(git.dir, 'push.bundle')), {
    signal: call.signal,
  });
  await reading.exited;
  await git.runOrThrow('bundle', 'unbundle', 'push.bundle');
  return head;
}
