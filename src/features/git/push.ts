// What a push and its preview both need to know.
import { z } from 'zod';
import { knownNames, matchesPattern } from '../../domain/text.js';
import type { Config } from '../../kernel/index.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { Path } from '../tools/built-in/files.js';
import type { HostGit } from './host-git.js';
import { type Target, findTarget, gitSettings, remotesOf } from './settings.js';

export const PushArguments = z.object({
  path: Path.default('.'),
  repository: z
    .string()
    .min(1)
    .describe('The URL that it was cloned from, or the name of a configured remote'),
  branch: z
    .string()
    .regex(/^\w[\w./+-]*$/, 'use letters, digits and . / + - _')
    .max(200),
});

/** A commit to push, and the commits behind it that the remote has already. */
export type Pushed = { head: string; bases: string[] };

/** Throws unless it is a remote that the tenant may use. */
export function pushTarget(config: Config, tenant: string, repository: string): Target {
  const remotes = remotesOf(gitSettings.of(config), tenant);
  const target = findTarget(remotes, repository);
  if (target.remote) return target;
  throw new Error(
    `Pushes go only to the remotes in git.remotes that this tenant may use ${knownNames(Object.keys(remotes))}.`,
  );
}

/** The commit that the remote's branch is at, if there is such a branch. */
export async function tipOf(git: HostGit, url: string, branch: string): Promise<string | undefined> {
  const ref = `refs/heads/${branch}`;
  if (!(await git.run('check-ref-format', ref)).isOk)
    throw new WorkspaceError(`"${branch}" is not a valid name for a branch.`);
  const listed = (await git.runOrThrow('ls-remote', '--', url, ref)).split('\n');
  return listed.map((line) => line.split('\t')).find(([, name]) => name === ref)?.[0];
}

/** For a branch that exists. */
export function requireOpenBranch({ remote }: Target, branch: string): void {
  if (remote?.existing_branches.some((pattern) => matchesPattern(pattern, branch))) return;
  throw new WorkspaceError(
    `The branch "${branch}" exists, and this remote takes only new branches. Choose another name.`,
  );
}
