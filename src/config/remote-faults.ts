import { existsSync } from 'node:fs';
import type { FieldError } from '../domain/refusal.js';
import { type Placeholder, placeholdersIn } from '../domain/template.js';
import { knownNames } from '../domain/text.js';
import { CALL_ENDPOINT, SEARCH_TOOLS } from '../remote/catalogue.js';
import { variableOf } from '../remote/server.js';
import { isUrl } from '../remote/settings.js';
import { NO_PARAMETERS } from '../tools/arguments.js';
import type { Toolbox } from '../tools/toolbox.js';
import type { ConfigFile } from './schema.js';

/** Gives each server a spec that stands for all of its tools, and returns what is wrong with the servers. */
export function registerServers(toolbox: Toolbox, file: ConfigFile, isWorker: boolean): FieldError[] {
  const faults: FieldError[] = [];
  for (const section of ['mcp_servers', 'apis'] as const) {
    for (const [server, settings] of file[section]) {
      const fault = (message: string, key = '') =>
        faults.push({ field: `${section}.${server}${key}`, message });
      const placeholders = placeholdersIn(settings);
      const context = [
        ...new Set(placeholders.flatMap((found) => (found.kind === 'context' ? found.path : []))),
      ];
      for (const found of placeholders) {
        const message = faultOfPlaceholder(found, file);
        if (message) fault(message);
      }
      if ('command' in settings && settings.command && context.length > 0)
        fault('a command is shared by runs, so it cannot use their context');
      if ('spec' in settings && isWorker && !isUrl(settings.spec) && !existsSync(settings.spec))
        fault(`there is no file ${settings.spec}`, '.spec');
      const rival = [...toolbox.specs.keys()].find(
        (name) => name.startsWith(`${server}__`) || name === SEARCH_TOOLS || name === CALL_ENDPOINT,
      );
      if (rival) fault(`the name "${rival}" is taken twice; rename one of them`);

      const name = `${server}__*`;
      const traits = {
        description: '',
        parameters: NO_PARAMETERS,
        effect: 'external',
        requires_approval: false,
        timeout_ms: 0,
      } as const;
      toolbox.specs.set(name, { name, ...traits, source: { type: 'pending', server, context } });
    }
  }
  return faults;
}

export function faultOfPlaceholder(found: Placeholder, { secrets }: ConfigFile): string | undefined {
  if (found.kind === 'secret')
    return secrets.has(found.name)
      ? undefined
      : `no secret named "${found.name}" ${knownNames(secrets.keys())}; add it under "secrets"`;
  if (found.kind === 'context' || variableOf(found)) return undefined;
  return `cannot fill in \${${found.text}}; write \${secret:NAME}, \${context.KEY} or \${VARIABLE}`;
}

export function webhookFaults(file: ConfigFile): FieldError[] {
  const { webhooks, triggers, agents } = file;
  const faults = [
    ...[...webhooks].flatMap(([name, { url, secret, agents: named = [] }]) => [
      ...placeholdersIn(url).map((found) => ({
        field: `webhooks.${name}.url`,
        message: found.kind === 'context' ? 'a webhook has no context' : faultOfPlaceholder(found, file),
      })),
      {
        field: `webhooks.${name}.secret`,
        message: secret && faultOfPlaceholder({ kind: 'secret', name: secret }, file),
      },
      ...named.map((agent) => ({
        field: `webhooks.${name}.agents`,
        message: !agents.has(agent) && `no agent named "${agent}" ${knownNames(agents.keys())}`,
      })),
    ]),
    ...[...triggers].flatMap(([name, { secret, agent }]) => [
      {
        field: `triggers.${name}.secret`,
        message: faultOfPlaceholder({ kind: 'secret', name: secret }, file),
      },
      {
        field: `triggers.${name}.agent`,
        message: !agents.has(agent) && `no agent named "${agent}" ${knownNames(agents.keys())}`,
      },
    ]),
  ];
  return faults.flatMap(({ field, message }) => (message ? [{ field, message }] : []));
}
