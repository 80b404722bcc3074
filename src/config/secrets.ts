import { type Redact, redactor } from '../domain/redaction.js';
import { placeholdersIn } from '../domain/template.js';
import { knownNames } from '../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';
import { variableOf } from '../remote/server.js';
import type { ConfigFile } from './schema.js';

const OWN_VARIABLES = [
  'PERDURE_API_KEY',
  'TEMPORAL_API_KEY',
  'AWS_SECRET_ACCESS_KEY',
  'AWS_SESSION_TOKEN',
  'PERDURE_S3_SECRET_ACCESS_KEY',
];

export function describeUnset(variable: string): string {
  return `${variable} is not set; set it in the environment or in .env`;
}

export class Secrets {
  /** Replaces the secrets and keys of the environment, and whatever looks like a credential. */
  readonly redact: Redact;
  readonly #values: string[];

  constructor(
    private readonly file: Pick<ConfigFile, 'secrets' | 'providers'> &
      Partial<Pick<ConfigFile, 'mcp_servers' | 'apis'>>,
    readonly env: NodeJS.ProcessEnv,
  ) {
    const variables = [
      ...[...file.secrets.values()].map((secret) => secret.env),
      ...[...file.providers.values()].map((provider) => provider.api_key_env),
      ...OWN_VARIABLES,
    ];
    const vaultKeys = env.PERDURE_VAULT_KEY?.split(/[\s,]+/) ?? [];
    this.#values = [
      ...variables.map((name) => this.variable(name) ?? ''),
      ...vaultKeys,
      ...new ProxySettings(env).secrets(),
      ...this.#pastedSecrets(),
    ];
    this.redact = redactor(this.#values);
  }

  /** A server's settings may hold a credential outright, or name its variable, with no entry under `secrets`. */
  #pastedSecrets(): string[] {
    const servers = [...(this.file.mcp_servers?.values() ?? []), ...(this.file.apis?.values() ?? [])];
    return servers
      .flatMap((server) =>
        Object.entries({ ...server.headers, ...('env' in server ? server.env : server.query) }),
      )
      .filter(([name]) => /key|token|secret|password|auth/i.test(name))
      .flatMap(([, text]) => {
        const named = placeholdersIn(text);
        return named.length > 0
          ? named.map((found) => this.variable(variableOf(found)?.name) ?? '')
          : [text.replace(/^(Bearer|Basic) /, '')];
      });
  }

  /** A value pasted with a stray line end would otherwise be refused as a header. */
  variable(name: string | undefined): string | undefined {
    return (name && this.env[name]?.trim()) || undefined;
  }

  /** Together with one tenant's vault, whose value of a secret comes first. */
  with(vault: Map<string, string | undefined>): { get: (name: string) => string; redact: Redact } {
    const get = (name: string) => {
      const source = this.file.secrets.get(name);
      if (!source) throw new Error(`no secret named "${name}" ${knownNames(this.file.secrets.keys())}`);
      const isInVault = source.vault && vault.has(name);
      const value = isInVault ? vault.get(name) : this.variable(source.env);
      if (value) return value;
      if (isInVault)
        throw new Error(
          `The secret "${name}" was sealed with a vault key that this process lacks (PERDURE_VAULT_KEY).`,
        );
      throw new Error(
        source.vault
          ? `The secret "${name}" is not in this tenant's vault. Set it with PUT /v1/secrets/${name}.`
          : describeUnset(source.env ?? ''),
      );
    };
    const stored = [...vault.values()].filter((value) => value !== undefined);
    return { get, redact: stored.length > 0 ? redactor([...this.#values, ...stored]) : this.redact };
  }
}
