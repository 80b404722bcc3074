import { createHash } from 'node:crypto';
import type { Insertable } from 'kysely';
import { type Failed, classify } from '../../domain/failures.js';
import { type Tables, pack } from './tables.js';

/** The row of `failures` for one failure in a root run. */
export function failureRow(
  { id, tenant, agent }: { id: string; tenant: string; agent: string },
  { at, ...failed }: Omit<Failed, 'agent'> & { at: number },
): Insertable<Tables['failures']> {
  const { tool, shape, message, likeness } = classify({ ...failed, agent });
  return {
    run_id: id,
    tenant,
    group_id: createHash('sha256').update(`${tenant} ${likeness}`).digest('hex').slice(0, 24),
    at,
    kind: failed.kind,
    agent,
    code: failed.code,
    tool: tool === null ? null : pack(tool),
    shape: pack(shape),
    message: pack(message),
  };
}
