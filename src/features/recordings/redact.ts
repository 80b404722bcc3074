import { isJsonObject } from '../../domain/json.js';
import { REDACTED, type Redact } from '../../domain/redaction.js';

const SAMPLE_VALUE = 'Qx7-sample-value-4711';

/** A copy with every text redacted, and the whole of any text whose key marks it as a credential. */
export function redactData<T>(data: T, redact: Redact): T {
  const secretKeys = new Map<string, boolean>();
  const isSecretKey = (key: string) => {
    if (!secretKeys.has(key))
      secretKeys.set(key, redact(JSON.stringify({ [key]: SAMPLE_VALUE })).includes(REDACTED));
    return secretKeys.get(key);
  };
  const walk = (value: unknown, key = ''): unknown => {
    if (Array.isArray(value)) return value.map((item) => walk(item, key));
    if (isJsonObject(value))
      return Object.fromEntries(Object.entries(value).map(([name, each]) => [name, walk(each, name)]));
    if (typeof value !== 'string') return value;
    if (isSecretKey(key)) return REDACTED;
    return key === 'arguments' ? walkJson(value) : redact(value);
  };
  // A call's arguments must stay JSON, and stay as they were written unless something in them goes.
  const walkJson = (text: string) => {
    try {
      const value: unknown = JSON.parse(text);
      const redacted = JSON.stringify(walk(value));
      return redacted === JSON.stringify(value) ? text : redacted;
    } catch {
      return redact(text);
    }
  };
  return walk(data) as T;
}

/** Redacts the values and keeps the keys, so that a run which needs those keys is still accepted. */
export function withoutValues(data: object): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(data).map(([key, value]) => [key, isJsonObject(value) ? withoutValues(value) : REDACTED]),
  );
}
