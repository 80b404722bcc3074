import { join } from 'node:path';
import { z } from 'zod';
import { runCommand } from '../tools/built-in/run-command.js';
import { defineBuiltIn } from '../tools/built-in.js';
import { scanFolder } from '../workspace/scan.js';
import { lacksGit, withHostGit } from './host-git.js';
import { findTarget } from './remotes.js';
import { remotesOf } from './settings.js';
import { concernAbout } from '../web/known-urls.js';

const CHECK_OUT =
  'export GIT_CONFIG_GLOBAL=/dev/null; git reset --hard -q && git status -sb && git log --oneline -1 --all';

export const gitClone = defineBuiltIn({
  name: 'git_clone',
  description: 'Clone the latest commits of a git repository into the workspace.',
  parameters: z.object({
    repository: z.string().min(1).describe('An http(s) URL, or the name of a configured remote'),
    path: z.string().min(1).optional().describe('A new or empty folder. Default: the repository’s name'),
    branch: z.string().min(1).optional(),
    depth: z.int().min(1).max(1000).default(1),
  }),
  effect: 'workspace',
  workspace: 'writes',
  timeout: '30m',
  lacks: lacksGit,
  concern: async ({ repository }, caller) => {
    const isConfigured = Object.values(caller.settings.git.remotes).some(({ url }) =>
      repository.startsWith(url),
    );
    return isConfigured ? undefined : concernAbout(repository, caller);
  },
  async run({ repository, path: given, branch, depth }, call) {
    const { workspace, environment, signal } = call;
    const target = findTarget(remotesOf(call.settings.git, call.origin.tenant), repository);
    const path = given ?? /([^/]+?)(\.git)?\/?$/.exec(new URL(target.url).pathname)?.[1] ?? 'repository';
    const files = await workspace.files();
    const { names, entry } = await files.resolve(path);
    const isEmpty =
      names.length === 0
        ? (await files.totals()).count === 0
        : !entry || (entry.kind === 'dir' && entry.count === 0);
    if (!isEmpty) throw new Error(`"${path}" already has something in it. Give another path.`);
    // If none can start, better to know before the download.
    await workspace.sandbox();

    await withHostGit(call, target, async (git) => {
      // Files are checked out in the sandbox: what a stranger's repository does then is not the host's risk.
      await git.must(
        'clone',
        '--no-checkout',
        '--template=',
        `--depth=${depth}`,
        ...(branch ? [`--branch=${branch}`] : []),
        '--',
        target.url,
        'clone',
      );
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
