import { unescape } from 'node:querystring';
import { fitsDepth } from '../../domain/depth.js';
import { type JsonObject, dataIn, isJsonObject } from '../../domain/json.js';

/** Both the schema and the arguments may be someone else's, and the work is the product of their sizes. */
const MAX_STEPS = 1_000_000;

/**
 * Undoes two slips that models make, at any depth: a list or an object written as JSON text, and `null` for an
 * optional argument. It changes a value only where the schema takes no value of that type.
 */
export function repairArguments(schema: JsonObject, args: JsonObject): JsonObject {
  try {
    const repaired = new Repair(schema).of(args, [schema]) as JsonObject;
    return fitsDepth(repaired) ? repaired : args;
  } catch (error) {
    // Too much work, or references that go round in a circle. The check then refuses the call as it was made.
    if (error instanceof RangeError) return args;
    throw error;
  }
}

class Repair {
  #steps = 0;

  constructor(private readonly root: JsonObject) {}

  /** `schemas` are all that may describe the value. */
  of(given: unknown, schemas: unknown[]): unknown {
    if (schemas.length === 0) return given;
    const value = typeof given === 'string' ? this.#fromText(given, schemas) : given;
    if (typeof value !== 'object' || value === null) return value;
    const parts = schemas.flatMap((schema) => this.#partsFor(value, schema));
    return Array.isArray(value) ? this.#ofItems(value, parts) : this.#ofProperties(value, parts);
  }

  #fromText(text: string, schemas: unknown[]): unknown {
    if (this.#anyTakes(schemas, 'string')) return text;
    const value = dataIn(text);
    return this.#anyTakes(schemas, kindOf(value)) ? value : text;
  }

  #ofItems(list: unknown[], parts: JsonObject[]): unknown[] {
    return list.map((item, index) => {
      this.#spend(parts.length);
      const schemas = parts.map(({ prefixItems, items, additionalItems }) =>
        Array.isArray(items)
          ? (listOf(items)[index] ?? additionalItems)
          : (listOf(prefixItems)[index] ?? items),
      );
      return this.of(item, schemas.filter(isJsonObject));
    });
  }

  #ofProperties(object: object, parts: JsonObject[]): JsonObject {
    const entries = Object.entries(object).flatMap(([name, value]): [string, unknown][] => {
      this.#spend(parts.length);
      const declared = parts.flatMap(({ properties }) => ownOf(properties, name) ?? []);
      // A null among the entries of a map may well mean "remove this", so it is never dropped.
      if (declared.length === 0) {
        const others = parts.map(({ additionalProperties }) => additionalProperties);
        return [[name, this.of(value, others.filter(isJsonObject))]];
      }
      const isLeftOut = value === null && !this.#anyTakes(declared, 'null');
      return isLeftOut ? [] : [[name, this.of(value, declared)]];
    });
    return Object.fromEntries(entries);
  }

  /** The schema, and those that it refers to or combines, less any branch that is plainly for another value. */
  #partsFor(value: object, schema: unknown): JsonObject[] {
    this.#spend(1);
    if (!isJsonObject(schema)) return [];
    const branches = [schema.anyOf, schema.oneOf].flatMap(listOf).flatMap((branch) => {
      const parts = this.#partsFor(value, branch);
      this.#spend(parts.length * Object.keys(value).length);
      return parts.some((part) => hasOtherTag(part, value)) ? [] : parts;
    });
    return [
      schema,
      ...this.#combinedWith(schema).flatMap((part) => this.#partsFor(value, part)),
      ...branches,
    ];
  }

  #anyTakes(schemas: unknown[], kind: string): boolean {
    return schemas.some((schema) => this.#takes(schema, kind));
  }

  /** False only if the schema surely refuses every value of this kind. */
  #takes(schema: unknown, kind: string): boolean {
    this.#spend(1);
    if (!isJsonObject(schema)) return schema !== false;
    const { type, nullable, anyOf, oneOf } = schema;
    const values = 'const' in schema ? [schema.const] : schema.enum;
    return (
      (type === undefined || [type].flat().includes(kind) || (kind === 'null' && nullable === true)) &&
      (!Array.isArray(values) || values.some((value) => kindOf(value) === kind)) &&
      this.#combinedWith(schema).every((part) => this.#takes(part, kind)) &&
      [anyOf, oneOf].every((branches) => !Array.isArray(branches) || this.#anyTakes(branches, kind))
    );
  }

  /** The schemas that hold together with this one. */
  #combinedWith({ $ref, allOf }: JsonObject): unknown[] {
    if (typeof $ref !== 'string' || !/^#(\/|$)/.test($ref)) return listOf(allOf);
    const names = $ref.split('/').slice(1);
    const target = names.reduce<unknown>(
      (node, name) => ownOf(node, unescape(name).replaceAll('~1', '/').replaceAll('~0', '~')),
      this.root,
    );
    return [target, ...listOf(allOf)];
  }

  #spend(steps: number): void {
    if ((this.#steps += steps) > MAX_STEPS) throw new RangeError('too many steps');
  }
}

/** Whether a property such as `kind` says that the value belongs to another branch of a union. */
function hasOtherTag({ properties }: JsonObject, value: object): boolean {
  return Object.entries(value).some(([name, given]) => {
    const declared = ownOf(properties, name);
    if (!isJsonObject(declared) || typeof given !== 'string') return false;
    const tags = 'const' in declared ? [declared.const] : declared.enum;
    return Array.isArray(tags) && !tags.includes(given);
  });
}

function kindOf(value: unknown): string {
  return value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;
}

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}

function ownOf(holder: unknown, name: string): unknown {
  return typeof holder === 'object' && holder !== null && Object.hasOwn(holder, name)
    ? (holder as JsonObject)[name]
    : undefined;
}
