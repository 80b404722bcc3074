import { posix } from 'node:path';
import type { JsonObject } from '../../domain/json.js';
import { PLACES_INSIDE } from '../../sandbox/isolation.js';
import type { OwnTool } from './dialect.js';

/** As rules on `path` are written: from the workspace, unless it leads out of that. */
export function pathInWorkspace(path: string): string {
  const absolute = posix.resolve(PLACES_INSIDE.workspace, path);
  const relative = posix.relative(PLACES_INSIDE.workspace, absolute);
  return relative.split('/')[0] === '..' ? absolute : relative || '.';
}

export function pick(input: JsonObject, keys: string[]): JsonObject {
  return Object.fromEntries(Object.entries(input).filter(([key]) => keys.includes(key)));
}

/**
 * A tool that differs from ours only in what its arguments are called. `names` maps ours to its own. `harmless` are
 * its other arguments that are passed on though nobody has judged them, and the rest are dropped.
 */
export function renamed(as: string, names: Record<string, string>, harmless: string[] = []): OwnTool {
  const mapped = (from: JsonObject, pairs: string[][], pathOf: (path: string) => string, pathKey?: string) =>
    Object.fromEntries(
      pairs.flatMap(([to = '', name = '']) => {
        const value = from[name];
        if (value === undefined) return [];
        return [[to, name === pathKey && typeof value === 'string' ? pathOf(value) : value]];
      }),
    );
  const pairs = Object.entries(names);
  const reversed = pairs.map((pair) => pair.toReversed());
  return {
    as,
    toOurs: (input) => mapped(input, pairs, pathInWorkspace, names.path),
    toTheirs: (args, input) => ({
      ...pick(input, harmless),
      ...mapped(args, reversed, (path) => posix.resolve(PLACES_INSIDE.workspace, path), 'path'),
    }),
  };
}
