import { createWriteStream } from 'node:fs';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { z } from 'zod';
import { sizeBytes } from '../domain/environment.js';
import { knownNames, matchesPattern } from '../domain/text.js';
import { runCommand } from '../tools/built-in/run-command.js';
import { Path } from '../tools/built-in/text-file.js';
import { type BuiltInCall, defineBuiltIn } from '../tools/built-in.js';
import { OutcomeUnknown } from '../tools/tool.js';
import { type HostGit, lacksGit, withHostGit } from './host-git.js';
import { findTarget } from './remotes.js';
import { remotesOf } from './settings.js';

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
    path: Path.default('.').describe('The repository’s folder'),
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
  workspace: 'writes',
  timeout: '30m',
  lacks: (settings) =>
    lacksGit(settings) ??
    (Object.keys(settings.git.remotes).length === 0 ? 'no remote is set under git.remotes' : undefined),
  async run({ path, repository, branch }, call) {
    const remotes = remotesOf(call.settings.git, call.origin.tenant);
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
        .must('check-ref-format', ref)
        .catch(() => Promise.reject(new Error(`"${branch}" is not a valid name for a branch.`)));
      await git.must('init', '--bare', '--template=', '-q');
      const head = await takeCommits(call, git, { cwd: names.join('/'), url });

      const listed = (await git.must('ls-remote', '--', url, ref))
        .split('\n')
        .map((line) => line.split('\t'));
      const existing = listed.find(([, name]) => name === ref)?.[0];
      if (existing === head) return `${branch} of ${url} is already at ${head}.`;
      if (existing && !remote.existing_branches.some((pattern) => matchesPattern(pattern, branch))) {
        throw new Error(
          `The branch "${branch}" exists, and this remote takes only new branches. Choose another name.`,
        );
      }
      // Git must see the branch's tip behind the head, to know that this is a fast-forward.
      if (existing) await git.must('fetch', '-q', '--depth=1', '--', url, existing);
      // An empty lease means "only if there is no such branch", so one made just now is not moved.
      const pushed = await git.run(
        'push',
        '--porcelain',
        ...(existing ? [] : [`--force-with-lease=${ref}:`]),
        '--',
        url,
        `${head}:${ref}`,
      );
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
async function takeCommits(
  call: BuiltInCall,
  git: HostGit,
  { cwd, url }: { cwd: string; url: string },
): Promise<string> {
  const packed = await runCommand(call, { argv: ['bash', '-c', PACK], cwd, onOutput: undefined });
  const commits = (label: string): string[] =>
    packed.match(new RegExp(`(?<=^${label} )[0-9a-f]{40}$`, 'gm')) ?? [];
  const [[head], bases] = [commits('head'), commits('base')];
  if (!head) throw new Error(`The repository has no commit to push: ${packed}`);
  if (bases.length > 0) await git.must('fetch', '-q', '--depth=1', '--', url, ...bases);
  if (bases.includes(head)) return head;

  const sandbox = await call.workspace.sandbox();
  const reading = sandbox.spawn({
    argv: [
      'head',
      '-c',
      String(sizeBytes(call.environment.limits.workspace)),
      `${sandbox.enclosure.inside.scratch}/push.bundle`,
    ],
  });
  await pipeline(reading.stream.end(), createWriteStream(join(git.dir, 'push.bundle')), {
    signal: call.signal,
  });
  await reading.exited;
  await git.must('bundle', 'unbundle', 'push.bundle');
  return head;
}
