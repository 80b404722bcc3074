import { knownNames } from '../domain/text.js';
import type { ConfigFile } from './schema.js';

/** Shorter values, such as a local server's "none", would match ordinary text. */
const MIN_REDACTED_LENGTH = 8;

export function describeUnset(variable: string): string {
  return `${variable} is not set; set it in the environment or in .env`;
}

export class Secrets {
  constructor(
    private readonly file: Pick<ConfigFile, 'secrets' | 'providers'>,
    readonly env: NodeJS.ProcessEnv,
  ) {}

  /** A value pasted with a stray line end would otherwise be refused as a header. */
  variable(name: string | undefined): string | undefined {
    return (name && this.env[name]?.trim()) || undefined;
  }

  get(name: string): string {
    const { env } = this.file.secrets.get(name) ?? {};
    if (!env) throw new Error(`no secret named "${name}" ${knownNames(this.file.secrets.keys())}`);
    const value = this.variable(env);
    if (!value) throw new Error(describeUnset(env));
    return value;
  }

  /** Replaces the value of each secret and provider key, as it is or as a URL or JSON would hold it. */
  redact(text: string): string {
    const variables = [
      ...[...this.file.secrets.values()].map((secret) => secret.env),
      ...[...this.file.providers.values()].map((provider) => provider.api_key_env),
      'PERDURE_API_KEY',
    ];
    return variables
      .map((name) => this.variable(name) ?? '')
      .filter((value) => value.length >= MIN_REDACTED_LENGTH)
      .flatMap((value) => [value, encodeURIComponent(value), JSON.stringify(value).slice(1, -1)])
      .sort((a, b) => b.length - a.length)
      .reduce((redacted, value) => redacted.replaceAll(value, '[redacted]'), text);
  }
}
