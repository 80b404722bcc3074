import type { RawBuilder } from 'kysely';
import type { Db } from './tables.js';

/** What differs between SQLite and PostgreSQL. */
export interface DatabaseEngine {
  name: 'sqlite' | 'postgres';
  db: Db;
  search: SearchEngine;
  /** Tells other processes of these topics once the transaction `tx` commits. */
  broadcast(tx: Db, topics: string[]): Promise<void>;
  purge(): Promise<void>;
  close(): Promise<void>;
}

/** The database's own indexes over `memory_entries` and `run_words`. */
export interface SearchEngine {
  /** For each group of terms, up to `limit` entries that have all of them. A term is letters and digits only. */
  matchAll(groups: string[][], limit: number): Promise<number[][]>;
  /** The ids of up to `limit` runs that have all of these terms, in no order. */
  matchRuns(terms: string[], limit: number): Promise<string[]>;
  /** Loads the vector extension. Throws with the cause and the fix. */
  enableVectors(): Promise<void>;
  packVector(vector: number[]): Buffer | number[];
  /** The cosine distance from the column `embedding`. */
  distanceTo(vector: number[]): RawBuilder<number>;
}
