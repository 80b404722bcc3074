import type { Kysely } from 'kysely';

export async function memory(_db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {}
