import { z } from 'zod';
import { Name } from '../domain/scalars.js';
import { DEFAULT_TENANT } from '../domain/tenancy.js';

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
export type Remote = z.infer<typeof Remote>;

export const GitSettings = z.strictObject({
  author: z
    .strictObject({ name: z.string().min(1), email: z.string().min(1) })
    .default({ name: 'Perdure', email: 'perdure@localhost' }),
  remotes: z.record(Name, Remote).default({}),
});
export type GitSettings = z.infer<typeof GitSettings>;

/** The remotes that a tenant may use. To it, the others are addresses like any other. */
export function remotesOf({ remotes }: GitSettings, tenant: string): GitSettings['remotes'] {
  return Object.fromEntries(
    Object.entries(remotes).filter(([, { secret, tenants = [secret ? DEFAULT_TENANT : '*'] }]) =>
      tenants.some((listed) => listed === tenant || listed === '*'),
    ),
  );
}

/** For every command, since git makes no commit or merge without them. */
export function identityVariables({ author: { name, email } }: GitSettings): Record<string, string> {
  return {
    GIT_AUTHOR_NAME: name,
    GIT_AUTHOR_EMAIL: email,
    GIT_COMMITTER_NAME: name,
    GIT_COMMITTER_EMAIL: email,
  };
}
