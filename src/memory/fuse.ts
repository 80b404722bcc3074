import type { Recalled } from '../domain/memory.js';
import { timestamp } from '../domain/scalars.js';
import { unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';

/** Reciprocal rank fusion's usual constant. */
const RANK_OFFSET = 60;
const MAX_READ = 200;

/** One list from several rankings, whose scores do not compare. A text that is there twice comes once. */
export async function fuse(db: Db, rankings: number[][], exceptRef?: string): Promise<Recalled[]> {
  const scores = new Map<number, number>();
  for (const ranking of rankings)
    ranking.forEach((seq, at) => scores.set(seq, (scores.get(seq) ?? 0) + 1 / (RANK_OFFSET + at + 1)));
  const best = [...scores]
    .sort(([, a], [, b]) => b - a)
    .slice(0, MAX_READ)
    .map(([seq]) => seq);
  if (best.length === 0) return [];
  const rows = await db
    .selectFrom('memory_entries')
    .select(['seq', 'source', 'ref', 'text', 'updated_at'])
    .where('seq', 'in', best)
    .execute();
  const distinct = new Map<string, Recalled>();
  for (const row of rows.sort((a, b) => best.indexOf(a.seq) - best.indexOf(b.seq))) {
    const [ref, text] = [unpack(row.ref), unpack(row.text)];
    const wording = text
      .toLowerCase()
      .replace(/[.!。]$/, '')
      .replace(/\s+/g, ' ');
    if (ref !== exceptRef && !distinct.has(wording))
      distinct.set(wording, { source: row.source, ref, text, updated_at: timestamp(row.updated_at) });
  }
  return [...distinct.values()];
}
