import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import type { Mode } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import type { RehearsalTerms } from '../../domain/rehearsal.js';
import type { Labels } from '../../domain/run.js';
import { newId, timeOfId } from '../../domain/scalars.js';
import { EMPTY_WORKSPACE } from '../../domain/workspace.js';
import { scope, traceUnder } from '../../platform/service/scope.js';
import type { RunChange, Transaction } from '../../platform/store/store.js';
import { pack, unpack } from '../../platform/store/tables.js';
import type { Config } from '../config/config.js';
import { saveDefinition } from '../journal/definitions.js';
import type { Caller } from '../tenants/caller.js';
import { admitSubmission } from '../tenants/quotas.js';
import type { ThreadHead } from '../threads/find.js';
import { requireAllowed } from '../threads/lifecycle.js';
import { modeWithin } from '../threads/line.js';
import { queueWords } from '../journal/words.js';
import type { Frozen } from './freeze.js';

const IN_REHEARSAL_THREAD =
  'this is the thread of a rehearsal, which tells of calls that were never made, so only another rehearsal can go on from it';

export interface Idempotency {
  key: string;
  requestHash: string;
}

export function idempotencyOf(key: string | undefined, request: object): Idempotency | undefined {
  return key === undefined ? undefined : { key, requestHash: hashOf(request) };
}

/** Each subject has keys of its own, so that none can find or block another's run. */
export function keptApart({ token }: Caller, idempotency: Idempotency | undefined): Idempotency | undefined {
  if (!token || !idempotency) return idempotency;
  return { ...idempotency, key: `token ${hashOf([token.agent, token.subject, idempotency.key])}` };
}

export function hashOf(request: object): string {
  return createHash('sha256').update(stringify(request)).digest('hex');
}

/** The id of the run that this key made before. In a transaction, no twin gets past here until that ends. */
export async function findEarlierRun(
  tx: Pick<Transaction, 'db'> & Partial<Transaction>,
  tenant: string,
  idempotency?: Idempotency,
): Promise<string | undefined> {
  if (!idempotency) return undefined;
  await tx.lockName?.(`idempotency ${tenant} ${idempotency.key}`);
  const earlier = await tx.db
    .selectFrom('run_requests')
    .select(['run_id', 'request_hash'])
    .where('tenant', '=', tenant)
    .where('idempotency_key', '=', idempotency.key)
    .executeTakeFirst();
  if (earlier && earlier.request_hash !== idempotency.requestHash) {
    const message = `This Idempotency-Key made ${earlier.run_id} from a different request. Use a new key.`;
    throw new Refusal('idempotency_conflict', message);
  }
  return earlier?.run_id;
}

export interface NewRun extends Frozen {
  submitters: string[];
  metadata: Labels;
  idempotency?: Idempotency;
  thread: ThreadHead;
  replayOf?: string;
  parent?: RunChange;
  /** What this request asks for, which must be allowed. */
  mode?: Mode;
  /** A sub-agent has its parent's terms and purse. */
  rehearsal?: RehearsalTerms;
  purseId?: string;
  originalId?: string;
}

/** Stores a run in its thread's line. The caller gives it a transcript and files, and then tells Temporal to start it. */
export async function createRun(tx: Transaction, config: Config, request: NewRun): Promise<RunChange> {
  const { tenant, overrides, context, metadata, definition, budget, thread, parent } = request;
  const rehearsal = parent?.run.rehearsal ?? (request.rehearsal && pack(request.rehearsal));
  if (thread.is_rehearsal && !rehearsal) throw Refusal.ofField('thread_id', IN_REHEARSAL_THREAD);
  if (!parent && !request.purseId) await admitSubmission(tx, tenant, config.quotasOf(tenant));
  if (request.mode) requireAllowed(request.mode, definition.environment.mode, definition.name);

  const id = newId('run');
  const now = timeOfId(id);
  await tx.db
    .insertInto('runs')
    .values({
      id,
      tenant,
      thread_id: thread.id,
      subject: thread.subject,
      subject_agent: thread.subject_agent,
      in_line: 1,
      agent: definition.name,
      model: pack(definition.model.name),
      definition_hash: await saveDefinition(tx.db, tenant, definition),
      metadata: pack(metadata),
      agent_version: definition.made?.version,
      // A sub-agent that a strategy makes of its own agent is not frozen anew.
      agent_hash: definition.made ? null : (request.agentHash ?? parent?.run.agent_hash),
      parent_run_id: parent?.run.id,
      root_run_id: parent?.root.run.id,
      lineage: pack(parent?.chain.map(({ run }) => run.id).reverse() ?? []),
      temporal_id: parent?.run.temporal_id,
      trace: pack(traceUnder(parent ? unpack(parent.run.trace) : scope.getStore()?.trace)),
      replay_of: request.replayOf,
      rehearsal,
      original_id: request.originalId,
      purse_id: parent?.run.purse_id ?? request.purseId,
      mode: modeWithin(request.mode ?? thread.mode, definition.environment.mode),
      base_workspace: pack(EMPTY_WORKSPACE),
      workspace: pack(EMPTY_WORKSPACE),
      status: 'queued',
      waiting_for: pack([]),
      budget: pack(budget),
      created_at: now,
      updated_at: now,
    })
    .execute();

  const change = await tx.lockRun(id);
  await tx.db
    .insertInto('run_requests')
    .values({
      ...change.owner,
      overrides: pack(overrides),
      context: pack(context),
      submitters: pack([...new Set(request.submitters)]),
      idempotency_key: request.idempotency?.key,
      request_hash: request.idempotency?.requestHash,
    })
    .execute();
  const labels = Object.entries(metadata).map(([name, value]) => ({
    ...change.owner,
    name,
    value: pack(String(value)),
  }));
  if (labels.length > 0) await tx.db.insertInto('run_labels').values(labels).execute();
  await queueWords(change);
  return change;
}
