import { stat } from 'node:fs/promises';
import { LRUCache } from 'lru-cache';
import type { Effect, RemoteSource, ToolSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import type { OwnCall } from '../../domain/tool.js';
import type { Snapshot } from '../../platform/workspace/snapshot.js';
import { type ApiSettings, isUrl } from './settings.js';

export interface RemoteTool {
  name: string;
  description: string;
  parameters: JsonObject;
  /** The config may override this. */
  effect: Effect;
  /** A call may send files of the workspace. */
  readsFiles?: boolean;
  recipe?: unknown;
}

export interface Listing {
  tools: RemoteTool[];
  /** The tools that are left out, each with the reason. */
  faults: { name: string; why: string }[];
}

/** One entry of `mcp_servers` or `apis`, as one run reaches it. */
export interface ToolServer {
  list(): Promise<Listing>;
  /** `files` are the workspace's, and only a tool that reads files gets them. */
  call(
    tool: ToolSpec & { source: RemoteSource },
    args: JsonObject,
    call: OwnCall,
    files?: Snapshot,
  ): Promise<string>;
}

/** An edit to the spec file shows at once. This limit is for a URL, and for files that the spec refers to. */
const FRESH_MS = 5 * 60_000;

/** Caches the result of reading an API's description, which takes seconds for a large one. */
export function descriptionCache<T>(
  read: (settings: ApiSettings) => Promise<T>,
): (settings: ApiSettings) => Promise<T> {
  const cache = new LRUCache<string, Promise<T>>({ max: 32, ttl: FRESH_MS });
  return async (settings) => {
    const stats = isUrl(settings.spec) ? undefined : await stat(settings.spec);
    const key = JSON.stringify([settings, stats?.mtimeMs, stats?.size]);
    const reading = cache.get(key) ?? read(settings);
    if (!cache.has(key)) cache.set(key, reading);
    reading.catch(() => cache.delete(key));
    return reading;
  };
}
