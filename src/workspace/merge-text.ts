import { diff3Merge } from 'node-diff3';

/** The search takes time in proportion to the pairs of equal lines, and runs on the event loop. */
const MAX_EQUAL_PAIRS = 5_000_000;

/** Both sides' changes to a text, line by line. Returns nothing if they touch the same or neighbouring lines. */
export function mergeTexts(texts: { base: string; ours: string; theirs: string }): string | undefined {
  const [base, ours, theirs] = [linesOf(texts.base), linesOf(texts.ours), linesOf(texts.theirs)];
  if ([base, ours, theirs].some((lines) => equalPairsIn(lines) > MAX_EQUAL_PAIRS)) return undefined;
  const regions = diff3Merge(ours, base, theirs);
  return regions.some(({ conflict }) => conflict)
    ? undefined
    : regions.flatMap(({ ok }) => ok ?? []).join('');
}

/** Each keeps its own line ending. */
const linesOf = (text: string) => text.split(/(?<=\n)/);

function equalPairsIn(lines: string[]): number {
  const counts = new Map<string, number>();
  for (const line of lines) counts.set(line, (counts.get(line) ?? 0) + 1);
  return [...counts.values()].reduce((sum, count) => sum + count * count, 0);
}
