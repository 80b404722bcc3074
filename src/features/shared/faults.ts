// Checks of the config that several features make. Each returns what is wrong, if anything is.
import { type Placeholder, variableOf } from '../../domain/template.js';
import { knownNames } from '../../domain/text.js';
import type { Config } from '../../kernel/index.js';
import { describeUnset } from '../../platform/secrets/secrets.js';

export function unknownAgent({ agents }: Config, name: string): string | undefined {
  return agents.has(name) ? undefined : `no agent named "${name}" ${knownNames(agents.keys())}`;
}

export function unknownSecret(
  { secrets: { declared } }: Config,
  name: string | undefined,
): string | undefined {
  if (name === undefined || declared.has(name)) return undefined;
  return `no secret named "${name}" ${knownNames(declared.keys())}; add it under "secrets"`;
}

export function unsetVariable({ secrets }: Config, variable: string | undefined): string | undefined {
  return variable && !secrets.variable(variable) ? describeUnset(variable) : undefined;
}

/** For a placeholder in a setting. Only some settings may name a variable of the environment. */
export function badPlaceholder(
  config: Config,
  found: Placeholder,
  { takesVariables = false } = {},
): string | undefined {
  if (found.kind === 'secret') return unknownSecret(config, found.name);
  if (found.kind === 'context' || (takesVariables && variableOf(found))) return undefined;
  const forms = takesVariables
    ? '${secret:NAME}, ${context.KEY} or ${VARIABLE}'
    : '${secret:NAME} or ${context.KEY}';
  return `cannot fill in \${${found.text}}; write ${forms}`;
}
