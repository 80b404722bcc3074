import { z } from 'zod';
import { Name } from '../../domain/scalars.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { knownNames } from '../../domain/text.js';
import { unknownSecret } from '../shared/faults.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const Remote = z.strictObject({
  url: z
    .url({ protocol: /^https?$/, error: 'expected an http or https URL' })
    .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), 'leave the credentials out of the URL, and set `secret`')
    .describe('One repository or, if it ends in `/`, all that are under it'),
  username: z
    .string()
    .regex(/^[^:]+$/)
    .default('x-access-token')
    .describe('The user name that is sent with `secret`'),
  secret: Name.optional().describe('The name under `secrets` of a token or a password'),
  tenants: z
    .array(z.union([Name, z.literal('*')]))
    .optional()
    .describe(
      'The tenants that may use it. `*` stands for all. Default: `[default]` with a `secret`, else all',
    ),
  existing_branches: z
    .array(z.string().min(1))
    .default([])
    .describe(
      'Branches that may be pushed to though they exist, by fast-forward only. A name may end in `*`',
    ),
});
type Remote = z.infer<typeof Remote>;

const GitSettings = z.strictObject({
  author: z
    .strictObject({
      name: z.string().min(1).describe('The author’s name'),
      email: z.string().min(1).describe('The author’s email address'),
    })
    .default({ name: 'Perdure', email: 'perdure@localhost' })
    .describe('The author of the commits that agents make'),
  remotes: z
    .record(Name, Remote)
    .default({})
    .describe('The only repositories that agents may push to, by name'),
});
type GitSettings = z.infer<typeof GitSettings>;

/** The remotes that a tenant may use. It reaches the others only as it would any URL. */
export function remotesOf({ remotes }: GitSettings, tenant: string): GitSettings['remotes'] {
  return Object.fromEntries(
    Object.entries(remotes).filter(([, { secret, tenants = [secret ? DEFAULT_TENANT : '*'] }]) =>
      tenants.some((listed) => listed === tenant || listed === '*'),
    ),
  );
}

/** These are set for every command, since git makes no commit or merge without them. */
export function identityVariables({ author: { name, email } }: GitSettings): Record<string, string> {
  return {
    GIT_AUTHOR_NAME: name,
    GIT_AUTHOR_EMAIL: email,
    GIT_COMMITTER_NAME: name,
    GIT_COMMITTER_EMAIL: email,
  };
}

export const gitSettings = defineSettings(
  { git: optionalSection(GitSettings).describe('The author and the remotes of the git tools') },
  ({ git }, { config, fault }) => {
    for (const [name, { secret }] of Object.entries(git.remotes))
      fault(`git.remotes.${name}.secret`, unknownSecret(config, secret));
    return git;
  },
);

export interface Target {
  url: string;
  /** The configured remote that covers the URL, if any. */
  remote: Remote | undefined;
}

/** `repository` is a remote's name or a URL. A remote whose URL ends in `/` covers every repository under it. */
export function findTarget(remotes: GitSettings['remotes'], repository: string): Target {
  const named = Object.hasOwn(remotes, repository) ? remotes[repository] : undefined;
  if (named) return { url: named.url, remote: named };

  const url = URL.parse(repository);
  const hasExtras = url?.username || url?.password || url?.search || url?.hash;
  // An escape or a parameter in the path could mean one place to us and another to the server.
  if (!url || !/^https?:$/.test(url.protocol) || hasExtras || /[%;]/.test(url.pathname)) {
    throw new Error(
      `"${repository}" is neither a plain http(s) URL nor the name of a remote ${knownNames(Object.keys(remotes))}.`,
    );
  }
  const bare = (href: string) => href.replace(/(\.git)?\/?$/, '');
  const covering = Object.values(remotes).filter((remote) => {
    const { href } = new URL(remote.url);
    return bare(url.href) === bare(href) || (href.endsWith('/') && url.href.startsWith(href));
  });
  return { url: url.href, remote: covering.sort((a, b) => b.url.length - a.url.length)[0] };
}
