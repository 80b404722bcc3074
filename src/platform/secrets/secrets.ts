import { z } from 'zod';
import { type Redact, redactor } from '../../domain/redaction.js';
import { EnvName } from '../../domain/scalars.js';
import { knownNames } from '../../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';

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

/** An entry under `secrets` in the config. */
export const SecretSettings = z
  .strictObject({
    env: EnvName.optional().describe(
      'The environment variable that holds the value, which is the same for every tenant',
    ),
    vault: z
      .boolean()
      .optional()
      .describe(
        'Whether each tenant keeps its own value in the vault. `env` is then the fallback. Default: `false`',
      ),
  })
  .refine(({ env, vault }) => env ?? vault, 'give `env: VARIABLE`, `vault: true`, or both');

export interface TenantSecrets {
  /** Throws if the secret has no value. */
  get: (name: string) => string;
  redact: Redact;
}

/** The secrets that the config declares, and the redaction of their values. */
export class Secrets {
  /** Replaces the secrets and keys of the environment, and whatever looks like a credential. */
  redact = redactor([]);
  readonly #values: string[] = [];

  constructor(
    readonly declared: Map<string, z.infer<typeof SecretSettings>>,
    readonly env: NodeJS.ProcessEnv,
  ) {
    const variables = [...[...declared.values()].map((secret) => secret.env), ...OWN_VARIABLES];
    const vaultKeys = env.PERDURE_VAULT_KEY?.split(/[\s,]+/) ?? [];
    const proxySecrets = new ProxySettings(env).secrets();
    this.hide([...variables.map((name) => this.variable(name)), ...vaultKeys, ...proxySecrets]);
  }

  /** Also redacts these, which are credentials that have no entry under `secrets`. */
  hide(values: (string | undefined)[]): void {
    this.#values.push(...values.filter((value) => value !== undefined));
    this.redact = redactor(this.#values);
  }

  /** A value pasted with a stray line end would otherwise be refused as a header. */
  variable(name: string | undefined): string | undefined {
    return (name && this.env[name]?.trim()) || undefined;
  }

  /** Returns the secrets of one tenant. A value in its vault wins over one in the environment. */
  with(vault: Map<string, string | undefined>): TenantSecrets {
    const get = (name: string) => {
      const source = this.declared.get(name);
      if (!source) throw new Error(`no secret named "${name}" ${knownNames(this.declared.keys())}`);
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
