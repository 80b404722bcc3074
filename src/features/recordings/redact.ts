import { isJsonObject } from '../../domain/json.js';
import { REDACTED } from '../../domain/redaction.js';

/** Redacts the values and keeps the keys, so that a run which needs those keys is still accepted. */
export function withoutValues(data: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(data).map(([key, value]) => [key, isJsonObject(value) ? withoutValues(value) : REDACTED]),
  );
}
