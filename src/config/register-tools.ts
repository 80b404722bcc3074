import { resolve } from 'node:path';
import { z } from 'zod';
import { DELEGATE, Task } from '../agents/tools.js';
import { type JsonObject, isJsonObject } from '../domain/json.js';
import type { FieldError } from '../domain/refusal.js';
import { placeholdersIn } from '../domain/template.js';
import { knownNames, messageOf } from '../domain/text.js';
import { loadToolModule } from '../tools/load-module.js';
import type { Toolbox } from '../tools/toolbox.js';
import type { ConfigFile, HttpToolSettings } from './schema.js';

/** Adds the config's own tools, and returns what is wrong with them. */
export async function registerTools(
  toolbox: Toolbox,
  file: ConfigFile,
  baseDir: string,
): Promise<FieldError[]> {
  const faults: FieldError[] = [];
  for (const [name, settings] of file.tools) {
    const key = `tools.${name}`;
    if (toolbox.specs.has(name) || name === DELEGATE) {
      faults.push({ field: key, message: 'a built-in tool has this name; choose another' });
      continue;
    }
    try {
      if (settings.type === 'module') {
        toolbox.addCode(name, await loadToolModule(resolve(baseDir, settings.path), settings.export));
      } else if (settings.type === 'agent') {
        const { agent, parameters = z.object({ task: Task }) } = settings;
        const description =
          settings.description ??
          (file.agents.get(agent)?.description || `Give a task to the agent "${agent}".`);
        toolbox.add(
          name,
          {
            ...settings,
            description,
            parameters,
            hasOwnSchema: !settings.parameters,
            effect: 'read',
            timeout: '10m',
          },
          { type: 'agent', agent },
        );
        if (!file.agents.has(agent))
          faults.push({
            field: `${key}.agent`,
            message: `no agent named "${agent}" ${knownNames(file.agents.keys())}`,
          });
      } else {
        const { url, headers, bind } = settings;
        const parameters = withoutProperties(settings.parameters, Object.keys(bind));
        toolbox.add(name, { ...settings, parameters }, { type: 'http', url, headers, bind });
        faults.push(...placeholderFaults(key, settings, file));
      }
    } catch (error) {
      faults.push({
        field: `${key}.${settings.type === 'module' ? 'path' : 'parameters'}`,
        message: messageOf(error),
      });
    }
  }
  return faults;
}

function withoutProperties(schema: JsonObject, names: string[]): JsonObject {
  const { properties, required } = schema;
  return {
    ...schema,
    ...(isJsonObject(properties) && {
      properties: Object.fromEntries(Object.entries(properties).filter(([name]) => !names.includes(name))),
    }),
    ...(Array.isArray(required) && { required: required.filter((name: string) => !names.includes(name)) }),
  };
}

export function placeholderFaults(
  key: string,
  settings: Partial<HttpToolSettings>,
  file: ConfigFile,
): FieldError[] {
  return (['url', 'headers', 'bind'] as const).flatMap((part) =>
    placeholdersIn(settings[part]).flatMap((found) => {
      const field = `${key}.${part}`;
      if (found.kind === 'unknown') {
        return [
          { field, message: `cannot fill in \${${found.text}}; write \${secret:NAME} or \${context.KEY}` },
        ];
      }
      if (found.kind === 'context' || file.secrets.has(found.name)) return [];
      return [
        {
          field,
          message: `no secret named "${found.name}" ${knownNames(file.secrets.keys())}; add it under "secrets"`,
        },
      ];
    }),
  );
}
