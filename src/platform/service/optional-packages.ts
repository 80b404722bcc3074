// The packages that only some services need. They are optional peers, so a user installs them beside Perdure.
import { createRequire } from 'node:module';

const require = createRequire(import.meta.url);

export const OPTIONAL_PACKAGES = {
  'Amazon Bedrock': ['@aws-sdk/client-bedrock-runtime', '@aws-sdk/credential-provider-node'],
  'Vertex AI': ['google-auth-library'],
  'Storage in S3': ['@aws-sdk/client-s3', '@aws-sdk/credential-provider-node'],
  'The browser tool': ['playwright-core'],
  'Exporting traces': [
    '@opentelemetry/exporter-trace-otlp-http',
    '@opentelemetry/exporter-trace-otlp-proto',
    '@opentelemetry/resources',
    '@opentelemetry/sdk-trace-base',
  ],
};

export type OptionalPart = keyof typeof OPTIONAL_PACKAGES;

/** Says how to install what `part` needs. Returns nothing if all of it is installed. */
export function describeUninstalled(part: OptionalPart | undefined): string | undefined {
  const missing = part ? OPTIONAL_PACKAGES[part].filter((name) => !isInstalled(name)) : [];
  if (missing.length === 0) return undefined;
  // The versions that Perdure is tested with. The newest ones may need a newer Node.
  const { devDependencies } = require('perdure/package.json') as { devDependencies: Record<string, string> };
  const specs = missing.map((name) => `${name}@${devDependencies[name]?.replace('^', '')}`);
  const what = missing.length === 1 ? 'a package that is' : 'packages that are';
  return `${part} needs ${what} not installed. Run \`npm install ${specs.join(' ')}\` in the project that has Perdure, and start Perdure again.`;
}

/** Throws if `part` cannot be used. `setting` names what asks for it. */
export function requireInstalled(part: OptionalPart | undefined, setting: string): void {
  const advice = describeUninstalled(part);
  if (advice) throw new Error(`${setting}: ${advice}`);
}

function isInstalled(name: string): boolean {
  try {
    require.resolve(name);
    return true;
  } catch {
    return false;
  }
}
