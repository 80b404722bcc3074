// How events go onto the wire.

export function frames(events: object[]): string {
  return events
    .map(
      (event) =>
        `${'type' in event ? `event: ${String(event.type)}\n` : ''}data: ${JSON.stringify(event)}\n\n`,
    )
    .join('');
}

/** Cuts at each point modulo the length: anywhere, even within a character. A piece may be empty. */
export function cut<T extends string | Buffer>(whole: T, points: number[]): T[] {
  const starts = [0, ...points.map((point) => point % (whole.length + 1))].sort((a, b) => a - b);
  return starts.map(
    (start, n) =>
      (typeof whole === 'string'
        ? whole.slice(start, starts[n + 1])
        : whole.subarray(start, starts[n + 1])) as T,
  );
}
