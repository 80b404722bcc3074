import type { FieldError } from '../domain/refusal.js';
import { placeholdersIn } from '../domain/template.js';
import { knownNames } from '../domain/text.js';
import type { Config } from './config.js';
import type { ConfigFile } from './schema.js';
import { describeUnset } from './secrets.js';

export function secretFaults({ git, web, secrets }: ConfigFile): FieldError[] {
  const uses = Object.entries(git.remotes).map(([name, { secret }]) => ({
    field: `git.remotes.${name}.secret`,
    secret,
  }));
  if (web.search?.provider === 'brave') uses.push({ field: 'web.search.secret', secret: web.search.secret });
  return uses
    .filter(({ secret }) => secret !== undefined && !secrets.has(secret))
    .map(({ field, secret }) => ({
      field,
      message: `no secret named "${secret}" ${knownNames(secrets.keys())}`,
    }));
}

export function secretsOfBuiltIn({ git, web }: ConfigFile, tool: string): string[] {
  if (tool === 'web_search' && web.search?.provider === 'brave') return [web.search.secret];
  const isRemote = tool === 'git_clone' || tool === 'git_push';
  return isRemote ? Object.values(git.remotes).flatMap(({ secret }) => secret ?? []) : [];
}

export function secretsOfWebhooks({ webhooks }: ConfigFile): string[] {
  return [...webhooks.values()].flatMap(({ url, secret }) => [
    ...(secret ? [secret] : []),
    ...placeholdersIn(url).flatMap((found) => (found.kind === 'secret' ? [found.name] : [])),
  ]);
}

/** One that a tenant's vault may hold is only missed when it is used. */
export function unsetSecrets(config: Config, names: string[]): FieldError[] {
  return names.flatMap((name) => {
    const source = config.file.secrets.get(name);
    return source?.vault ? [] : unsetVariable(config, `secrets.${name}.env`, source?.env);
  });
}

export function unsetVariable(config: Config, field: string, variable: string | undefined): FieldError[] {
  return variable && !config.secrets.variable(variable) ? [{ field, message: describeUnset(variable) }] : [];
}
