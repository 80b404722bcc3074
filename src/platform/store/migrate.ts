import { DEFAULT_MIGRATION_TABLE, type Kysely, Migrator, sql } from 'kysely';
import { messageOf } from '../../domain/text.js';
import type { DatabaseEngine } from './engine.js';
import { initial } from './migrations/0001-initial.js';
import { skills } from './migrations/0002-skills.js';
import { memory } from './migrations/0003-memory.js';
import { integrations } from './migrations/0004-integrations.js';
import { protocols } from './migrations/0005-protocols.js';
import type { Db } from './tables.js';
import { consoleTables } from './migrations/0006-console.js';
import { unpriced } from './migrations/0007-unpriced.js';
import { waits } from './migrations/0009-waits.js';
import { operations } from './migrations/0010-operations.js';
import { browsers } from './migrations/0011-browsers.js';
import { rehearsals } from './migrations/0012-rehearsals.js';
import { setups } from './migrations/0013-setups.js';
import { messageKeys } from './migrations/0014-message-keys.js';
import { approvalBackground } from './migrations/0015-approval-background.js';
import { chatsAndReplies } from './migrations/0016-chats-and-replies.js';
import { outsideDecisions } from './migrations/0017-outside-decisions.js';
import { listIndexes } from './migrations/0018-list-indexes.js';
import { promises } from './migrations/0008-promises.js';

/** Append only: a database that has run one never runs it again. */
const MIGRATIONS = {
  '0001-initial': initial,
  '0002-skills': skills,
  '0003-memory': memory,
  '0004-integrations': integrations,
  '0005-protocols': protocols,
  '0006-console': consoleTables,
  '0007-unpriced': unpriced,
  '0008-promises': promises,
  '0009-waits': waits,
  '0010-operations': operations,
  '0011-browsers': browsers,
  '0012-rehearsals': rehearsals,
  '0013-setups': setups,
  '0014-message-keys': messageKeys,
  '0015-approval-background': approvalBackground,
  '0016-chats-and-replies': chatsAndReplies,
  '0017-outside-decisions': outsideDecisions,
  '0018-list-indexes': listIndexes,
};

export const LATEST_MIGRATION = Object.keys(MIGRATIONS).at(-1) ?? '';

export function requireKnownMigration(name: string, what: string): void {
  if (!Object.hasOwn(MIGRATIONS, name))
    throw new Error(
      `${what} is from a newer version of Perdure (it has the migration "${name}"), and has been left as it is. Use that version, or a later one.`,
    );
}

/** Returns the names of the migrations that a database has run, in order. */
export async function migrationsOf(db: Db): Promise<string[]> {
  const tables = await db.introspection.getTables({ withInternalKyselyTables: true });
  if (!tables.some(({ name }) => name === DEFAULT_MIGRATION_TABLE)) return [];
  const query = sql<{ name: string }>`select name from ${sql.table(DEFAULT_MIGRATION_TABLE)} order by name`;
  return (await query.execute(db)).rows.map(({ name }) => name);
}

/** When several processes start together, one migrates, in one transaction, and the others wait for it. */
export async function migrate(engine: DatabaseEngine, upTo = LATEST_MIGRATION): Promise<void> {
  const applied = await migrationsOf(engine.db);
  for (const name of applied) requireKnownMigration(name, 'The database');
  if (applied.includes(upTo)) return;
  const migrations = Object.entries(MIGRATIONS).map(
    ([name, apply]) => [name, { up: (db: Kysely<unknown>) => apply(db, engine.name) }] as const,
  );
  const provider = { getMigrations: () => Promise.resolve(Object.fromEntries(migrations)) };
  const { error } = await new Migrator({ db: engine.db, provider }).migrateTo(upTo);
  if (error) throw new Error(`The database could not be migrated: ${messageOf(error)}`, { cause: error });
  // Before 0008, SQLite left deleted text in its free pages. Without the room to rewrite the file, that stays.
  if (engine.name === 'sqlite' && applied.length > 0 && !applied.includes('0008-promises'))
    await sql`vacuum`.execute(engine.db).catch(() => undefined);
}
