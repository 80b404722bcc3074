import { unescape } from 'node:querystring';
import { type JsonObject, isJsonObject } from '../domain/json.js';

const MAX_HOPS = 20;

/** Follows `$ref` until it has something else. Throws if a reference leads nowhere. */
export type Resolve = (node: unknown) => JsonObject;

/** Gives the document that `from` refers to by `address`, which is what stands before the `#`. */
export type OpenDocument = (address: string, from: JsonObject) => unknown;

/**
 * A reference is followed only when it is asked for. So a `$ref` key in an example is never taken for one,
 * and a broken reference affects only what uses it.
 */
export function resolverOf(open: OpenDocument): Resolve {
  return (start) => {
    let node = start;
    for (let hops = 0; isJsonObject(node) && typeof node.$ref === 'string'; hops++) {
      const reference: string = node.$ref;
      const [address = '', pointer = ''] = reference.split('#');
      node = hops < MAX_HOPS ? valueAt(open(address, node), pointer) : undefined;
      if (node === undefined) throw new Error(`${reference} leads nowhere`);
    }
    return isJsonObject(node) ? node : {};
  };
}

function valueAt(document: unknown, pointer: string): unknown {
  const [anchor, ...keys] = pointer.split('/');
  if (anchor) return undefined;
  return keys
    .map((key) => unescape(key).replaceAll('~1', '/').replaceAll('~0', '~'))
    .reduce(
      (at, key) =>
        typeof at === 'object' && at && Object.hasOwn(at, key) ? (at as JsonObject)[key] : undefined,
      document,
    );
}
