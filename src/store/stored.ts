declare const holds: unique symbol;

/**
 * JSON in a text column. All free text is stored this way: JSON escapes U+0000 and lone surrogates,
 * which PostgreSQL refuses in `text` and `jsonb`, and text keeps the order of keys.
 */
export type Stored<T> = string & { readonly [holds]: T };

export function pack<T>(value: T): Stored<T> {
  return JSON.stringify(value) as Stored<T>;
}

export function unpack<T>(stored: Stored<T>): T;
export function unpack<T>(stored: Stored<T> | null): T | null;
export function unpack<T>(stored: Stored<T> | null): T | null {
  return stored === null ? null : (JSON.parse(stored) as T);
}

/** SQLite has no booleans. */
export type Flag = 0 | 1;
