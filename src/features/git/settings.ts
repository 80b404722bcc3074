import { z } from 'zod';
import { Name } from '../../domain/scalars.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { knownNames } from '../../domain/text.js';
import { unknownSecret } from '../shared/faults.js';
import { defineSettings, optionalSection } from '../shared/settings.js';

const Remote = z.strictObject({
  url: z
    .url({ protocol: /^https?$/, error: 'expected an http or https URL' })
    .refine((url) => !/^\w+:\/\/[^/]*@/.test(url), 'leave the credentials out of the URL, and set `secret`'),
  username: z
    .string()
    .regex(/^[^:]+$/)
    .default('x-access-token'),
  /** The name of an entry under `secrets`: a token or a password. */
  secret: Name.optional(),
  /** Who may use it, with `*` for all. Default: all, but with a `secret` only the operator's own tenant. */
  tenants: z.array(z.union([Name, z.literal('*')])).optional(),
  /** Branches that may be pushed to though they exist, by fast-forward. `agent/*` takes all that start so. */
  existing_branches: z.array(z.string().min(1)).default([]),
});
type Remote = z.infer<typeof Remote>;

const GitSettings = z.strictObject({
  author: z
    .strictObject({ name: z.string().min(1), email: z.string().min(1) })
    .default({ name: 'Perdure', email: 'perdure@localhost' }),
  remotes: z.record(Name, Remote).default({}),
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
  { git: optionalSection(GitSettings) },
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
