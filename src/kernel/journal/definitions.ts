import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { RunInput } from '../../domain/control.js';
import { type AgentDefinition, loopOf } from '../../domain/definition.js';
import { type Db, type RunRow, pack, unpack } from '../../platform/store/tables.js';

/** How far `used_at` may lag. */
export const DEFINITION_TOUCH_MS = 3_600_000;

// Definitions are cached by the hash of their content, so an entry is never stale.
const cache = new LRUCache<string, AgentDefinition>({ maxSize: 32_000_000 });

/** Runs of the same agent share one row. Returns its hash. */
export async function saveDefinition(db: Db, tenant: string, agent: AgentDefinition): Promise<string> {
  const definition = pack(agent);
  const hash = createHash('sha256').update(definition).digest('hex');
  const now = Date.now();
  // Looked at first, so that submissions of one agent do not queue for its row.
  const found = await db
    .selectFrom('definitions')
    .select('used_at')
    .where((eb) => eb.and({ tenant, hash }))
    .executeTakeFirst();
  if (found && found.used_at > now - DEFINITION_TOUCH_MS) return hash;
  await db
    .insertInto('definitions')
    .values({ tenant, hash, definition, used_at: now })
    .onConflict((conflict) => conflict.columns(['tenant', 'hash']).doUpdateSet({ used_at: now }))
    .execute();
  return hash;
}

export async function definitionOf(
  db: Db,
  run: Pick<RunRow, 'tenant' | 'definition_hash'>,
): Promise<AgentDefinition> {
  const cached = cache.get(run.definition_hash);
  if (cached) return cached;
  const { definition } = await db
    .selectFrom('definitions')
    .select('definition')
    .where('tenant', '=', run.tenant)
    .where('hash', '=', run.definition_hash)
    .executeTakeFirstOrThrow();
  const agent = unpack(definition);
  cache.set(run.definition_hash, agent, { size: definition.length });
  return agent;
}

export async function workflowInputOf(
  db: Db,
  run: Pick<RunRow, 'id' | 'tenant' | 'definition_hash' | 'first_step'>,
): Promise<RunInput> {
  const definition = await definitionOf(db, run);
  return {
    runId: run.id,
    strategy: loopOf(definition),
    maxParallelCalls: definition.max_parallel_calls,
    step: run.first_step,
    agent: definition.name,
    pool: definition.pool,
  };
}
