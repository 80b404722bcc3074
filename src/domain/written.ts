// Schemas that take a shorthand, and what people may write for them. Zod cannot see into a function that expands one.
import { z } from 'zod';

// Keyed by the first half of a pipe, which the copies that `describe` and `refine` make all share.
const WRITTEN = new WeakMap<z.core.$ZodType, z.ZodType>();

/** Records that `schema`, which rewrites its input before checking it, accepts what `written` does. */
export function writtenAs<Schema extends z.ZodType & { in: z.core.$ZodType }>(
  written: z.ZodType,
  schema: Schema,
): Schema {
  WRITTEN.set(schema.in, written);
  return schema;
}

export function writtenFormOf(schema: z.core.$ZodType): z.ZodType | undefined {
  return schema instanceof z.ZodPipe ? WRITTEN.get(schema.in) : undefined;
}

/** Also takes a string, and expands it to what `schema` takes. */
export function orString<Schema extends z.ZodType>(schema: Schema, expand: (text: string) => unknown) {
  return writtenAs(
    z.union([z.string(), schema]),
    z.preprocess((value) => (typeof value === 'string' ? expand(value) : value), schema),
  );
}

/** A list that may be written as its only item. */
export function oneOrMany<List extends z.ZodType>(list: List) {
  return orString(list, (item) => [item]);
}

/** The same, for a list of strings that may also be left empty, which YAML reads as null. */
export function optionalList(initial: string[] = []) {
  const item = z.string().min(1);
  const list = z.array(item).default(initial);
  return writtenAs(
    z.union([item, list, z.null()]),
    z.preprocess((value) => (typeof value === 'string' ? [value] : (value ?? undefined)), list),
  );
}
