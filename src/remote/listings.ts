import { stat } from 'node:fs/promises';
import { LRUCache } from 'lru-cache';
import { type ApiSettings, isUrl } from './settings.js';

/** An edit to the file itself shows at once. This is for a URL, and for the files that it refers to. */
const FRESH_MS = 5 * 60_000;

/** Keeps what has been made of an API's description, which for a large one takes seconds. */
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
