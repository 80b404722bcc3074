import { sql } from 'kysely';
import type { Store } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import { TERM_PREFIX_CHARS, termIn } from './entries.js';
import { termsOf } from '../../domain/terms.js';

// The databases' own ranking scores every match, so a common word costs time in step with the number of
// notes. Here each look-up reads a bounded list, and only the most promising entries are scored.
const LIST_LIMIT = 250;
const MAX_TERMS = 96;
const MAX_COMBINED_TERMS = 5;
const MAX_SCORED = 100;
/** BM25's usual constants. */
const K1 = 1.2;
const B = 0.75;

interface Lookup {
  space: string;
  terms: string[];
}
type Found = Lookup & { seqs: number[] };

/** Entries of these spaces that share words with `query`, best first by BM25. */
export async function searchText(store: Store, spaces: string[], query: string): Promise<number[]> {
  const all = [...new Set(termsOf(query))];
  // A long input tends to have its question at one end.
  const terms = all.filter((_, at) => at < MAX_TERMS / 2 || at >= all.length - MAX_TERMS / 2);
  if (terms.length === 0) return [];

  const extents = await extentsOf(store.db, spaces);
  const lookups = [...extents.keys()].flatMap((space) => terms.map((term) => ({ space, terms: [term] })));
  const singles = await lookUp(store, lookups);
  const weightOf = weigh(singles, extents);
  const combinations = [...extents].flatMap(([space, { size }]) => {
    const common = singles
      .filter((found) => found.space === space && found.seqs.length === LIST_LIMIT)
      .flatMap((found) => found.terms);
    return combinationsOf(common, size, weightOf).map((terms) => ({ space, terms }));
  });
  const combined = await lookUp(store, combinations);

  const candidates = mostPromising([...singles, ...combined], weightOf);
  if (candidates.length === 0) return [];
  const rows = await store.db
    .selectFrom('memory_entries')
    .select(['seq', 'space', 'terms'])
    .where('seq', 'in', candidates)
    .execute();
  // A term's prefix is too short to be trusted with keeping spaces apart.
  const entries = rows
    .filter(({ space }) => extents.has(space))
    .map((row) => ({
      seq: row.seq,
      words: row.terms.split(' ').map((term) => term.slice(TERM_PREFIX_CHARS)),
    }));
  return rank(entries, new Set(terms), weightOf);
}

async function lookUp({ search }: Store, lookups: Lookup[]): Promise<Found[]> {
  if (lookups.length === 0) return [];
  const groups = lookups.map(({ space, terms }) => terms.map((term) => termIn(space, term)));
  const lists = await search.matchAll(groups, LIST_LIMIT);
  return lookups.map((lookup, at) => ({ ...lookup, seqs: lists[at] ?? [] }));
}

interface Extent {
  /** From its first `seq` to its last. */
  span: number;
  size: number;
}

/** The extent of each space that is not empty. */
async function extentsOf(db: Db, spaces: string[]): Promise<Map<string, Extent>> {
  const extents = new Map<string, Extent>();
  for (const space of spaces) {
    const seqs = db.selectFrom('memory_entries').select('seq').where('space', '=', space);
    const { count, low, high, first } = await db
      .selectFrom(seqs.orderBy('seq', 'desc').limit(LIST_LIMIT).as('latest'))
      .select([
        sql<number>`count(*)`.as('count'),
        sql<number>`min(seq)`.as('low'),
        sql<number>`max(seq)`.as('high'),
        seqs.orderBy('seq').limit(1).as('first'),
      ])
      .executeTakeFirstOrThrow();
    if (first === null) continue;
    const span = high - first + 1;
    extents.set(space, { span, size: extrapolate(count, high - low + 1, span) });
  }
  return extents;
}

/** How long a list that was cut short would have been, from how densely its entries lie. */
function extrapolate(count: number, covered: number, span: number): number {
  return count < LIST_LIMIT ? count : count * Math.max(1, span / covered);
}

/** Estimates the range of `seq` from the middle half, since PostgreSQL lists rows in disk order. */
function coveredBy(seqs: number[]): number {
  const sorted = seqs.toSorted((a, b) => a - b);
  const quartile = (nth: number) => sorted[Math.floor((nth * sorted.length) / 4)] ?? 0;
  return 2 * (quartile(3) - quartile(1)) + 1;
}

/** Inverse document frequency, over all of the spaces, so that scores compare across sources. */
function weigh(singles: Found[], extents: Map<string, Extent>): (term: string) => number {
  const counts = new Map<string, number>();
  for (const { space, terms, seqs } of singles) {
    const [term = ''] = terms;
    const { span = 0, size = 0 } = extents.get(space) ?? {};
    const count = extrapolate(seqs.length, coveredBy(seqs), span);
    counts.set(term, (counts.get(term) ?? 0) + Math.min(count, size));
  }
  const total = [...extents.values()].reduce((sum, { size }) => sum + size, 0);
  return (term) => Math.log((total + 1) / ((counts.get(term) ?? 0) + 0.5));
}

/**
 * Common words pick out an entry only together: the rarest two, three and so on, and other pairs. A pair that
 * is likely to fill its list picks out nothing, and is the slowest to look up.
 */
function combinationsOf(common: string[], size: number, weightOf: (term: string) => number): string[][] {
  const terms = common.toSorted((a, b) => weightOf(b) - weightOf(a)).slice(0, MAX_COMBINED_TERMS);
  // A weight is minus the logarithm of the share of entries that have the term.
  const isTelling = (a: string, b: string) => size * Math.exp(-weightOf(a) - weightOf(b)) < LIST_LIMIT;
  return terms.flatMap((term, at) => [
    ...(at >= 1 ? [terms.slice(0, at + 1)] : []),
    ...(at >= 2 ? terms.slice(0, at) : [])
      .filter((rarer) => isTelling(rarer, term))
      .map((rarer) => [rarer, term]),
  ]);
}

function mostPromising(lists: Found[], weightOf: (term: string) => number): number[] {
  const known = new Map<number, { terms: string[]; weight: number }>();
  for (const { terms, seqs } of lists) {
    for (const term of terms) {
      const weight = weightOf(term);
      for (const seq of seqs) {
        const entry = known.get(seq);
        if (!entry) known.set(seq, { terms: [term], weight });
        else if (!entry.terms.includes(term)) {
          entry.terms.push(term);
          entry.weight += weight;
        }
      }
    }
  }
  return [...known]
    .sort(([seqA, a], [seqB, b]) => b.weight - a.weight || seqB - seqA)
    .slice(0, MAX_SCORED)
    .map(([seq]) => seq);
}

function rank(
  entries: { seq: number; words: string[] }[],
  terms: Set<string>,
  weightOf: (term: string) => number,
): number[] {
  const meanLength = entries.reduce((sum, { words }) => sum + words.length, 0) / entries.length;
  const scored = entries.map(({ seq, words }) => {
    const counts = new Map<string, number>();
    for (const word of words) if (terms.has(word)) counts.set(word, (counts.get(word) ?? 0) + 1);
    const damping = K1 * (1 - B + (B * words.length) / meanLength);
    let score = 0;
    for (const [term, count] of counts) score += (weightOf(term) * count) / (count + damping);
    return { seq, score };
  });
  return scored.sort((a, b) => b.score - a.score || b.seq - a.seq).map(({ seq }) => seq);
}
