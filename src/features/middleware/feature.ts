import { z } from 'zod';
import type { Middleware } from '../../domain/middleware.js';
import { check, describeFields } from '../../domain/refusal.js';
import { Duration, Name, durationMs } from '../../domain/scalars.js';
import { messageOf } from '../../domain/text.js';
import { optionalList } from '../../domain/written.js';
import { Hooks, type Toolbox } from '../../kernel/index.js';
import type { Feature } from '../shared/feature.js';
import { defineSettings, namedEntries } from '../shared/settings.js';
import { readCache } from './read-cache.js';

const Hook = z.custom((hook) => typeof hook === 'function', 'expected a function').optional();

// Strict, since a guardrail under a misspelt name would never run.
const Exported = z
  .strictObject({ beforeTool: Hook, afterTool: Hook, beforeModel: Hook, afterModel: Hook })
  .refine((hooks) => Object.keys(hooks).length > 0, 'it has no hook');

const middlewareSettings = defineSettings(
  {
    middleware: optionalList().describe(
      'Files that export hooks around model calls and tool calls, in the order in which they run',
    ),
    cache: namedEntries(Name, Duration).describe(
      'For each `read` tool that is listed, how long a repeated call is answered from memory',
    ),
  },
  ({ middleware: paths, cache }) => ({ paths, cache }),
);

/** The operator's hooks around model calls and tool calls, and the cache of reads. */
export const middleware: Feature = {
  settings: middlewareSettings,
  async load({ config, importModule, fault }) {
    const { paths, cache } = middlewareSettings.of(config);
    const own: Middleware[] = [];
    for (const [index, path] of paths.entries()) {
      try {
        for (const exported of [await importModule(path)].flat()) {
          const checked = check(Exported, exported);
          if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
          own.push(exported as Middleware);
        }
      } catch (error) {
        fault(`middleware[${index}]`, messageOf(error));
      }
    }
    for (const name of [...cache.keys()].filter((name) => !isCacheable(config.tools, name)))
      fault(
        `cache.${name}`,
        'only a tool with the effect "read", and that does not read the run’s own state, can be cached',
      );
    const lifetimes = new Map([...cache].map(([name, lifetime]) => [name, durationMs(lifetime)]));
    config.hooks = new Hooks(own, lifetimes.size > 0 ? [readCache(lifetimes)] : []);
  },
};

function isCacheable(toolbox: Toolbox, name: string): boolean {
  const spec = toolbox.specs.get(name);
  const tool = spec && toolbox.withTraits(spec);
  return tool?.effect === 'read' && !tool.workspace && !tool.asks && !tool.isFork && name !== 'read_result';
}
