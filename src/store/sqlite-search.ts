import type Sqlite from 'better-sqlite3';
import { sql } from 'kysely';
import { messageOf } from '../domain/text.js';
import type { SearchEngine } from './engine.js';
import type { Db } from './tables.js';

const packVector = (vector: number[]) => Buffer.from(Float32Array.from(vector).buffer);

export function sqliteSearch(db: Db, sqlite: Sqlite.Database): SearchEngine {
  return {
    async matchAll(groups, limit) {
      const queries = groups.map((terms) => terms.map((term) => `"${term}"`).join(' AND '));
      const { rows } = await sql<{ found: string }>`
        select (select json_group_array(seq) from (
          select rowid as seq from memory_text where memory_text match asked.value
          order by rowid desc limit ${limit})) as found
        from json_each(${JSON.stringify(queries)}) as asked order by asked.key`.execute(db);
      return rows.map(({ found }) => JSON.parse(found) as number[]);
    },
    async enableVectors() {
      try {
        (await import('sqlite-vec')).load(sqlite);
      } catch (cause) {
        const cure = 'Install Perdure with its optional dependencies, or use PostgreSQL with pgvector.';
        throw new Error(`sqlite-vec could not be loaded (${messageOf(cause)}). ${cure}`, { cause });
      }
    },
    packVector,
    distanceTo: (vector) => sql`vec_distance_cosine(embedding, ${packVector(vector)})`,
  };
}
