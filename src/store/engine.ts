import type { Db } from './tables.js';

/** What differs between SQLite and PostgreSQL. */
export interface Engine {
  name: 'sqlite' | 'postgres';
  db: Db;
  /** Tells other processes of these topics once the transaction `tx` commits. */
  broadcast(tx: Db, topics: string[]): Promise<void>;
  close(): Promise<void>;
}
