import { randomUUID } from 'node:crypto';
import { describe } from '@jest/globals';
import pg from 'pg';
import { describeUnless } from './needs.js';

const SERVER_URL = process.env.PERDURE_TEST_DATABASE_URL;

export type Database = 'SQLite' | 'PostgreSQL';

export function describeWithPostgres(name: string, body: () => void): void {
  describeUnless(SERVER_URL ? undefined : 'set PERDURE_TEST_DATABASE_URL to a PostgreSQL server', name, body);
}

export function describeEachDatabase(body: (database: Database) => void): void {
  describe('on SQLite', () => body('SQLite'));
  describeWithPostgres('on PostgreSQL', () => body('PostgreSQL'));
}

/** A new, empty database. Returns its URL, or nothing for SQLite. */
export async function createDatabase(
  database: Database,
  defer: (cleanup: () => unknown) => void,
): Promise<string | undefined> {
  if (database === 'SQLite') return undefined;
  const name = `perdure_test_${randomUUID().replaceAll('-', '')}`;
  await administer(`create database ${name}`);
  defer(() => administer(`drop database ${name} with (force)`));
  return Object.assign(new URL(SERVER_URL!), { pathname: `/${name}` }).href;
}

export async function administer(statement: string): Promise<void> {
  const client = new pg.Client(SERVER_URL);
  await client.connect();
  await client.query(statement).finally(() => client.end());
}
