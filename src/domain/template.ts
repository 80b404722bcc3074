import type { HttpSource } from './definition.js';
import { type JsonObject, isJsonObject } from './json.js';

const PLACEHOLDER = /\$\{([^}]*)\}/g;

export type Placeholder =
  { kind: 'secret'; name: string } | { kind: 'context'; path: string } | { kind: 'unknown'; text: string };

function readPlaceholder(text: string): Placeholder {
  if (text.startsWith('secret:')) return { kind: 'secret', name: text.slice('secret:'.length) };
  if (text.startsWith('context.')) return { kind: 'context', path: text.slice('context.'.length) };
  return { kind: 'unknown', text };
}

/** The placeholders in every string within `value`. */
export function placeholdersIn(value: unknown): Placeholder[] {
  if (typeof value === 'string')
    return [...value.matchAll(PLACEHOLDER)].map(([, text = '']) => readPlaceholder(text));
  return typeof value === 'object' && value !== null ? Object.values(value).flatMap(placeholdersIn) : [];
}

export function contextPathsOf({ url, headers, bind }: HttpSource): string[] {
  return placeholdersIn([url, headers, bind]).flatMap((found) =>
    found.kind === 'context' ? [found.path] : [],
  );
}

export function contextValue(context: JsonObject, path: string): unknown {
  return path
    .split('.')
    .reduce<unknown>(
      (at, key) => (isJsonObject(at) && Object.hasOwn(at, key) ? at[key] : undefined),
      context,
    );
}

export type Lookup = (placeholder: Placeholder) => unknown;

/** One pass, so a value that itself looks like a placeholder stays text. */
export function fillText(template: string, lookup: Lookup, escape = (text: string) => text): string {
  return template.replace(PLACEHOLDER, (_whole, text: string) => {
    const value = lookup(readPlaceholder(text));
    return escape(typeof value === 'string' ? value.toWellFormed() : JSON.stringify(value));
  });
}

/** A string that is one placeholder and nothing else takes the value's own JSON type. */
export function fillValue(template: unknown, lookup: Lookup): unknown {
  if (Array.isArray(template)) return template.map((item) => fillValue(item, lookup));
  if (isJsonObject(template)) {
    return Object.fromEntries(Object.entries(template).map(([key, item]) => [key, fillValue(item, lookup)]));
  }
  if (typeof template !== 'string') return template;
  const whole = /^\$\{([^}]*)\}$/.exec(template)?.[1];
  return whole === undefined ? fillText(template, lookup) : lookup(readPlaceholder(whole));
}
