import { z } from 'zod';

export interface Page<T> {
  data: T[];
  next_cursor: string | null;
}

export const PageLimit = z.coerce.number().int().min(1).max(1000).default(100);

/** A step number or an event id, as it comes in a path, a query or a header. */
export const Ordinal = z.coerce
  .number()
  .int()
  .min(0)
  .max(2 ** 31 - 1);

export const OrdinalPageQuery = z.strictObject({ limit: PageLimit, cursor: Ordinal.default(0) });
export type OrdinalPageQuery = z.infer<typeof OrdinalPageQuery>;

export function pageSchema<Item extends z.ZodType>(item: Item) {
  return z.object({ data: z.array(item), next_cursor: z.string().nullable() });
}

/** `rows` holds up to `limit + 1` items: the extra one only shows that there is a next page. */
export function pageOf<T>(rows: T[], limit: number, cursorOf: (last: T) => string | number): Page<T> {
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return { data: rows.slice(0, limit), next_cursor: last === undefined ? null : String(cursorOf(last)) };
}
