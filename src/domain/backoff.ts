/** The wait after this many failures in a row. It doubles each time, with jitter so that retries do not come all at once. */
export function backoffMs(failures: number, { firstMs = 500, longestMs = 30_000 } = {}): number {
  return Math.round(Math.min(firstMs * 2 ** (failures - 1), longestMs) * (0.75 + Math.random() / 2));
}

/**
 * The wait that a `Retry-After` header asks for, which it gives in seconds or as a date.
 * Returns nothing if the header is missing or unreadable, or if its time has passed.
 */
export function parseRetryAfter(
  header: string | string[] | null | undefined,
  now = Date.now(),
): number | undefined {
  const value = (Array.isArray(header) ? header[0] : header)?.trim();
  if (!value) return undefined;
  // HTTP's oldest form of date names no zone and means GMT, but `Date.parse` would take it as local time.
  const date = /:\d\d \d{4}$/.test(value) ? `${value} GMT` : value;
  const waitMs = Number.isNaN(Number(value)) ? Date.parse(date) - now : Number(value) * 1000;
  return waitMs > 0 && Number.isFinite(waitMs) ? Math.ceil(waitMs) : undefined;
}
