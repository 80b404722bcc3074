import { type Kysely, Migrator } from 'kysely';
import { messageOf } from '../domain/text.js';
import type { Engine } from './engine.js';
import { initial } from './migrations/0001-initial.js';
import { skills } from './migrations/0002-skills.js';
import { memory } from './migrations/0003-memory.js';

/** Append only: a database that has run one never runs it again. */
const MIGRATIONS = { '0001-initial': initial, '0002-skills': skills, '0003-memory': memory };

export async function migrate(engine: Engine): Promise<void> {
  const migrations = Object.entries(MIGRATIONS).map(
    ([name, apply]) => [name, { up: (db: Kysely<unknown>) => apply(db, engine.name) }] as const,
  );
  const provider = { getMigrations: () => Promise.resolve(Object.fromEntries(migrations)) };
  const { error } = await new Migrator({ db: engine.db, provider }).migrateToLatest();
  if (error) throw new Error(`The database could not be migrated: ${messageOf(error)}`, { cause: error });
}
