import { z } from 'zod';
import { Ordinal, PageLimit } from './scalars.js';

export interface Page<T> {
  data: T[];
  next_cursor: string | null;
}

export const OrdinalPageQuery = z.strictObject({ limit: PageLimit, cursor: Ordinal.default(0) });
export type OrdinalPageQuery = z.infer<typeof OrdinalPageQuery>;

export function pageSchema<Item extends z.ZodType>(item: Item) {
  return z.object({ data: z.array(item), next_cursor: z.string().nullable() });
}

export function mapPage<T, Shown>(page: Page<T>, show: (item: T) => Shown): Page<Shown> {
  return { ...page, data: page.data.map(show) };
}

/** `rows` holds up to `limit + 1` items: the extra one only shows that there is a next page. */
export function pageOf<T>(rows: T[], limit: number, cursorOf: (last: T) => string | number): Page<T> {
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return { data: rows.slice(0, limit), next_cursor: last === undefined ? null : String(cursorOf(last)) };
}
