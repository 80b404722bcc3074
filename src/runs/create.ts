import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import type { Config } from '../config/config.js';
import type { AgentDefinition, Overrides } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { Refusal } from '../domain/refusal.js';
import type { Labels } from '../domain/run.js';
import { newId } from '../domain/scalars.js';
import { contextPathsOf, contextValue } from '../domain/template.js';
import type { RunChange } from '../store/run-change.js';
import type { Transaction } from '../store/store.js';
import { pack } from '../store/stored.js';
import { saveDefinition } from './definitions.js';
import { type Mode, isLooser } from '../domain/environment.js';
import { EMPTY_WORKSPACE } from '../domain/workspace.js';
import { requireAllowed } from './threads.js';
import { admitSubmission } from '../tenants/quotas.js';

export interface Idempotency {
  key: string;
  requestHash: string;
}

export function idempotencyOf(key: string | undefined, request: object): Idempotency | undefined {
  return key === undefined
    ? undefined
    : { key, requestHash: createHash('sha256').update(stringify(request)).digest('hex') };
}

/** The id of the run that this key made before. Until the transaction ends, no twin gets past here. */
export async function findEarlierRun(
  tx: Transaction,
  tenant: string,
  idempotency?: Idempotency,
): Promise<string | undefined> {
  if (!idempotency) return undefined;
  await tx.lockName(`idempotency ${tenant} ${idempotency.key}`);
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

export interface NewRun {
  tenant: string;
  submitters: string[];
  agent: string;
  overrides: Overrides;
  context: JsonObject;
  metadata: Labels;
  idempotency?: Idempotency;
  /** Default: a new thread. */
  threadId?: string;
  previousRunId?: string | null;
  replayOf?: string;
  /** What this request asks for, which must be allowed, and what the thread was last held to. */
  mode?: Mode;
  threadMode?: Mode | null;
}

/** Stores a queued run. The caller gives it a transcript and files, and then tells Temporal to start it. */
export async function createRun(tx: Transaction, config: Config, request: NewRun): Promise<RunChange> {
  const { tenant, overrides, context, metadata } = request;
  const { definition, budget } = config.freeze(request.agent, overrides, tenant);
  requireContext(definition, context);
  await admitSubmission(tx, tenant, config.quotasOf(tenant));

  const loosest = definition.environment.mode;
  if (request.mode) requireAllowed(request.mode, loosest, definition.name);
  const asked = request.mode ?? request.threadMode ?? null;

  const id = newId('run');
  const threadId = request.threadId ?? newId('thr');
  const now = Date.now();
  await tx.db
    .insertInto('threads')
    .values({ id: threadId, tenant, latest_run_id: id, mode: asked, created_at: now })
    .onConflict((conflict) =>
      conflict.column('id').doUpdateSet({ latest_run_id: id, mode: asked, undone_to: null }),
    )
    .execute();
  await tx.db
    .insertInto('runs')
    .values({
      id,
      tenant,
      thread_id: threadId,
      agent: definition.name,
      model: pack(definition.model.name),
      definition_hash: await saveDefinition(tx.db, tenant, definition),
      metadata: pack(metadata),
      previous_run_id: request.previousRunId,
      replay_of: request.replayOf,
      mode: asked === null || isLooser(asked, loosest) ? loosest : asked,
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
  return change;
}

/** Better now than hours later, when the model first calls the tool. */
function requireContext({ tools }: AgentDefinition, context: JsonObject): void {
  const missing = tools.flatMap(({ name, source }) =>
    (source.type === 'http' ? [...new Set(contextPathsOf(source))] : [])
      .filter((path) => (contextValue(context, path) ?? null) === null)
      .map((path) => ({ field: `context.${path}`, message: `required by the tool "${name}"` })),
  );
  if (missing.length > 0) throw Refusal.ofFields(missing);
}
