import { resolve } from 'node:path';
import { z } from 'zod';
import { type FieldError, check, describeFields } from '../domain/refusal.js';
import { durationMs } from '../domain/scalars.js';
import { messageOf } from '../domain/text.js';
import { Hooks } from '../middleware/hooks.js';
import type { Middleware } from '../middleware/middleware.js';
import { readCache } from '../middleware/read-cache.js';
import { importExport } from '../tools/load-module.js';
import type { Toolbox } from '../tools/toolbox.js';
import type { ConfigFile } from './schema.js';

const Hook = z.custom((hook) => typeof hook === 'function', 'expected a function').optional();

// Strict, since a guardrail under a misspelt name would never run.
const Exported = z
  .strictObject({ beforeTool: Hook, afterTool: Hook, beforeModel: Hook, afterModel: Hook })
  .refine((hooks) => Object.keys(hooks).length > 0, 'it has no hook');

export async function loadHooks(
  file: ConfigFile,
  toolbox: Toolbox,
  baseDir: string,
): Promise<{ hooks: Hooks; faults: FieldError[] }> {
  const faults: FieldError[] = [];
  const own: Middleware[] = [];
  for (const [index, path] of file.middleware.entries()) {
    try {
      for (const exported of [await importExport(resolve(baseDir, path), 'default')].flat()) {
        const checked = check(Exported, exported);
        if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
        own.push(exported as Middleware);
      }
    } catch (error) {
      faults.push({ field: `middleware[${index}]`, message: messageOf(error) });
    }
  }
  for (const name of file.cache.keys()) {
    const spec = toolbox.specs.get(name);
    if (
      spec?.effect === 'read' &&
      !spec.workspace &&
      !['human', 'agent'].includes(spec.source.type) &&
      name !== 'read_result'
    )
      continue;
    faults.push({
      field: `cache.${name}`,
      message:
        'only a tool with the effect "read", and that does not read the run’s own state, can be cached',
    });
  }
  const lifetimes = new Map([...file.cache].map(([name, lifetime]) => [name, durationMs(lifetime)]));
  return { hooks: new Hooks(own, lifetimes.size > 0 ? [readCache(lifetimes)] : []), faults };
}
