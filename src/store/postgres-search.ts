import { sql } from 'kysely';
import { messageOf } from '../domain/text.js';
import type { SearchEngine } from './engine.js';
import type { Db } from './tables.js';

export function postgresSearch(db: Db): SearchEngine {
  return {
    matchAll: (groups, limit) =>
      db.transaction().execute(async (tx) => {
        // Seeing a limit, the planner bets on early matches, and reads the whole table for a rare word.
        await sql`set local enable_seqscan = off; set local jit = off`.execute(tx);
        const queries = groups.map((terms) => terms.map((term) => `'${term}'`).join(' & '));
        const { rows } = await sql<{ found: number[] }>`
          select to_json(array(
            select seq from memory_entries where lexemes @@ asked.query::tsquery limit ${limit})) as found
          from unnest(${queries}::text[]) with ordinality as asked (query, place) order by place`.execute(tx);
        return rows.map(({ found }) => found);
      }),
    async enableVectors() {
      try {
        await db.transaction().execute(async (tx) => {
          // "If not exists" does not hold against another worker that is starting too.
          await sql`select pg_advisory_xact_lock(hashtextextended('pgvector', 0))`.execute(tx);
          await sql`create extension if not exists vector`.execute(tx);
          await sql`select '[1]'::vector`.execute(tx);
        });
      } catch (cause) {
        const cure =
          'Install it on the server, and run CREATE EXTENSION vector in this database as a superuser.';
        throw new Error(`pgvector is not available (${messageOf(cause)}). ${cure}`, { cause });
      }
    },
    // PostgreSQL refuses a number that is too small for `real`.
    packVector: (vector) => vector.map(Math.fround),
    distanceTo: (vector) => sql`embedding::vector <=> ${JSON.stringify(vector)}::vector`,
  };
}
