import type { Kysely } from 'kysely';

export async function skills(_db: Kysely<unknown>, _engine: 'sqlite' | 'postgres'): Promise<void> {}
