import { z } from 'zod';
import type { HttpSource } from './definition.js';
import { type JsonObject, isJsonObject } from './json.js';
import type { CallContext } from './tool.js';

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
  const enter = (at: unknown, key: string) =>
    isJsonObject(at) && Object.hasOwn(at, key) ? at[key] : undefined;
  return path.split('.').reduce(enter, context);
}

export type Lookup = (placeholder: Placeholder) => unknown;

/** Fills a template in one pass, so a value that itself looks like a placeholder stays text. */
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

/** A secret or a variable at its very start stands for a whole address, and so is not escaped. */
export function fillUrl(template: string, lookup: Lookup): URL {
  const [, head = '', rest = ''] = /^(\$\{(?!context\.)[^}]*\})?(.*)$/s.exec(template) ?? [];
  return new URL(fillText(head, lookup) + fillText(rest, lookup, escapeForUrl));
}

export function fillHeaders(templates: Record<string, string>, lookup: Lookup): Record<string, string> {
  const fill = (template: string) => fillText(template, lookup, escapeForHeader);
  return Object.fromEntries(
    Object.entries(templates).map(([name, text]) => [name.toLowerCase(), fill(text)]),
  );
}

function escapeForUrl(text: string): string {
  // No encoding of these survives URL parsing as a path segment.
  if (text === '.' || text === '..') throw new Error(`"${text}" cannot stand in a URL.`);
  return encodeURIComponent(text.toWellFormed());
}

export function escapeForHeader(text: string): string {
  return text.toWellFormed().replace(/[^ -~]/gu, encodeURIComponent);
}

const HeaderName = z.string().regex(/^[\w!#$%&'*+.^`|~-]+$/, 'not a valid header name');

export const HeaderTemplates = z
  .record(HeaderName, z.string().regex(/^[ -~]*$/, 'use printable ASCII on one line'))
  .default({});

/** The variable of `${NAME}`, `${env:NAME}` or `${NAME:-default}`, as other clients write them. */
export function variableOf(
  placeholder: Placeholder,
): { name: string; fallback: string | undefined } | undefined {
  const [, name, fallback] =
    (placeholder.kind === 'unknown' && /^(?:env:)?([A-Za-z_]\w*)(?::-(.*))?$/.exec(placeholder.text)) || [];
  return name === undefined ? undefined : { name, fallback };
}

export function lookupFor(
  { secret, context }: Pick<CallContext, 'secret' | 'context'>,
  env: NodeJS.ProcessEnv,
): Lookup {
  return (placeholder) => {
    if (placeholder.kind === 'secret') return secret(placeholder.name);
    const variable = variableOf(placeholder);
    const value =
      placeholder.kind === 'context'
        ? contextValue(context, placeholder.path)
        : env[variable?.name ?? '']?.trim() || variable?.fallback;
    if (value === undefined) throw new Error(`${variable?.name ?? 'A key of the context'} is not set.`);
    return value;
  };
}

/** The names of the secrets that the strings within `value` use. */
export function secretsIn(value: unknown): string[] {
  return placeholdersIn(value).flatMap((found) => (found.kind === 'secret' ? [found.name] : []));
}

/** What stands between the braces. */
export function referenceOf(placeholder: Placeholder): string {
  if (placeholder.kind === 'unknown') return placeholder.text;
  return placeholder.kind === 'context' ? `context.${placeholder.path}` : `secret:${placeholder.name}`;
}
