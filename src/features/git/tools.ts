// The tools `git_clone`, `git_commit` and `git_push`, and the git on the host that holds their credentials.
import { once } from 'node:events';
import { createWriteStream } from 'node:fs';
import { devNull } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import which from 'which';
import { z } from 'zod';
import type { AgentDefinition } from '../../domain/definition.js';
import { sizeBytes } from '../../domain/environment.js';
import { knownNames, matchesPattern } from '../../domain/text.js';
import { OutcomeUnknown } from '../../domain/tool.js';
import type { Config } from '../../kernel/index.js';
import { Egress, EgressProxy } from '../../platform/net/egress.js';
import { ProxySettings } from '../../platform/net/proxy-settings.js';
import { spawnTied } from '../../platform/programs/tied.js';
import { Output } from '../../platform/sandbox/execute.js';
import { removeTree } from '../../platform/workspace/disk.js';
import { scanFolder } from '../../platform/workspace/scan.js';
import { type BuiltInCall, defineBuiltIn } from '../shared/built-in.js';
import { runCommand } from '../tools/built-in/commands.js';
import { Path } from '../tools/built-in/files.js';
import { concernAbout } from '../web/known-urls.js';
import { type Target, findTarget, gitSettings, remotesOf } from './settings.js';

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
  parameters: z.object({
    path: RepositoryPath,
    repository: z
      .string()
      .min(1)
      .describe('The URL that it was cloned from, or the name of a configured remote'),
    branch: z
      .string()
      .regex(/^\w[\w./+-]*$/, 'use letters, digits and . / + - _')
      .max(200),
  }),
  effect: 'external',
  isContained: false,
  workspace: 'writes',
  timeout: '30m',
  lacks: (config) =>
    lacksGit(config) ??
    (Object.keys(gitSettings.of(config).remotes).length === 0
      ? 'no remote is set under git.remotes'
      : undefined),
  async run({ path, repository, branch }, call) {
    const remotes = remotesOf(gitSettings.of(call.config), call.origin.tenant);
    const target = findTarget(remotes, repository);
    const { url, remote } = target;
    if (!remote)
      throw new Error(
        `Pushes go only to the remotes in git.remotes that this tenant may use ${knownNames(Object.keys(remotes))}.`,
      );
    const { names } = await (await call.workspace.files()).folder(path);
    const ref = `refs/heads/${branch}`;

    return withHostGit(call, target, async (git) => {
      await git
        .runOrThrow('check-ref-format', ref)
        .catch(() => Promise.reject(new Error(`"${branch}" is not a valid name for a branch.`)));
      await git.runOrThrow('init', '--bare', '--template=', '-q');
      const head = await takeCommits(call, git, names.join('/'), url);

      const listed = (await git.runOrThrow('ls-remote', '--', url, ref)).split('\n');
      const existing = listed.map((line) => line.split('\t')).find(([, name]) => name === ref)?.[0];
      if (existing === head) return `${branch} of ${url} is already at ${head}.`;
      if (existing && !remote.existing_branches.some((pattern) => matchesPattern(pattern, branch))) {
        throw new Error(
          `The branch "${branch}" exists, and this remote takes only new branches. Choose another name.`,
        );
      }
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
  if (bases.length > 0) await git.runOrThrow('fetch', '-q', '--depth=1', '--', url, ...bases);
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

const MAX_OUTPUT_CHARS = 100_000;
const PASSED_ON = ['PATH', 'SystemRoot', 'GIT_SSL_CAINFO', 'SSL_CERT_FILE', 'SSL_CERT_DIR'];

interface HostGit {
  /** A scratch folder that no agent can reach. */
  dir: string;
  run(...args: string[]): Promise<{ isOk: boolean; stdout: string; stderr: string }>;
  /** Throws git's error output if it fails. */
  runOrThrow(...args: string[]): Promise<string>;
}

function lacksGit({ secrets: { env } }: Config): string | undefined {
  return which.sync('git', { path: env.PATH ?? '', nothrow: true })
    ? undefined
    : 'git is not on the service’s PATH';
}

/**
 * Git on the host, where the credentials are. It works only in a folder of its own and reads no
 * one's config, so nothing that an agent wrote can make it run a program.
 */
async function withHostGit<T>(
  call: BuiltInCall,
  target: Target,
  work: (git: HostGit) => Promise<T>,
): Promise<T> {
  const dir = await call.workspace.makeHostDir();
  const refusals = new Set<string>();
  // An address that the model chose gets the guard of the web tools.
  const proxy = target.remote
    ? undefined
    : new EgressProxy(Egress.toTheWeb(call.environment.network), (reason) => refusals.add(reason));
  try {
    const proxyUrl = proxy
      ? await proxy.listen()
      : new ProxySettings().proxyFor(new URL(target.url))?.addressWithCredentials();
    const env = { ...environmentFor(call, target, proxyUrl), HOME: dir };
    const maxFileBytes = sizeBytes(call.environment.limits.workspace);
    const run: HostGit['run'] = async (...args) => {
      const git = spawnTied('git', args, { cwd: dir, env, signal: call.signal, maxFileBytes });
      const [[code], stdout, stderr] = await Promise.all([
        once(git, 'close') as Promise<[number | null]>,
        readAll(git.stdout),
        readAll(git.stderr),
      ]);
      const hint = /died of signal 25|File too large|invalid index-pack output/.test(stderr)
        ? `\nThe repository may be over ${call.environment.limits.workspace} (limits.workspace).`
        : '';
      return { isOk: code === 0, stdout, stderr: stderr + hint };
    };
    const runOrThrow: HostGit['runOrThrow'] = async (...args) => {
      const { isOk, stdout, stderr } = await run(...args);
      if (!isOk) throw new Error([stderr, ...refusals].join('\n'));
      return stdout.trim();
    };
    return await work({ dir, run, runOrThrow });
  } finally {
    proxy?.close();
    await removeTree(dir);
  }
}

async function readAll(stream: AsyncIterable<Buffer>): Promise<string> {
  const output = new Output(MAX_OUTPUT_CHARS);
  for await (const chunk of stream) output.add(chunk);
  return output.take().trim();
}

function environmentFor(call: BuiltInCall, { remote }: Target, proxy: string | undefined): NodeJS.ProcessEnv {
  const credentials =
    remote?.secret && Buffer.from(`${remote.username}:${call.secret(remote.secret)}`).toString('base64');
  const config = Object.entries({
    'protocol.version': '2',
    'maintenance.auto': 'false',
    'gc.auto': '0',
    // A redirect would take the credentials along.
    'http.followRedirects': remote ? 'false' : 'initial',
    'http.lowSpeedLimit': '1',
    'http.lowSpeedTime': '120',
    ...(credentials && { 'http.extraHeader': `Authorization: Basic ${credentials}` }),
    ...(proxy && { 'http.proxy': proxy, 'http.proxyAuthMethod': 'basic' }),
  });
  return {
    ...Object.fromEntries(PASSED_ON.map((name) => [name, call.config.secrets.env[name]])),
    LC_ALL: 'C',
    GIT_CONFIG_NOSYSTEM: '1',
    GIT_CONFIG_GLOBAL: devNull,
    GIT_TERMINAL_PROMPT: '0',
    GIT_ALLOW_PROTOCOL: 'http:https',
    // The config goes in the environment, so it shows neither in a file nor in the list of processes.
    GIT_CONFIG_COUNT: String(config.length),
    ...Object.fromEntries(config.map(([key], n) => [`GIT_CONFIG_KEY_${n}`, key])),
    ...Object.fromEntries(config.map(([, value], n) => [`GIT_CONFIG_VALUE_${n}`, value])),
  };
}
