// The one way to wait: the store says why a run or a call is parked, and a wake-up goes through the outbox.
import { createHash } from 'node:crypto';
import { sql } from 'kysely';
import type { Parked } from '../../domain/control.js';
import { timestamp } from '../../domain/scalars.js';
import type { Wait } from '../../domain/wait.js';
import type { RunChange, Transaction } from '../../platform/store/store.js';
import { type StepRow, pack, unpack } from '../../platform/store/tables.js';
import { refreshWaiting } from './progress.js';
import { NO_WAIT, writeStep } from './steps.js';

/** A name for something that steps can wait on. Its parts may be anyone's text. */
export function topicOf(...parts: unknown[]): string {
  return createHash('sha256').update(JSON.stringify(parts)).digest('base64url');
}

/** It is woken when a message comes for the run or any other of its tree. */
export const messagesTopicOf = ({ root }: RunChange) => topicOf('messages', root.run.id);

/** Records why the run cannot take its next step. */
export async function parkRun(change: RunChange, wait: Wait): Promise<Parked> {
  await showRunWait(change, wait);
  return verdictOf(change, wait);
}

/** With no `wait`, it records that the run goes on. */
export async function showRunWait(change: RunChange, wait: Wait | undefined): Promise<void> {
  const columns = columnsOfWait(wait);
  if (columns.wait === change.run.wait && columns.wait_topic === change.run.wait_topic) return;
  change.update(columns);
  await refreshWaiting(change);
}

/** Records why a call that nobody has claimed cannot go on. `row` still has any wait that this one replaces. */
export async function parkCall(change: RunChange, row: StepRow, wait: Wait): Promise<Parked> {
  const columns = columnsOfWait(wait);
  await writeStep(change, row, columns);
  const { kind, until = null, detail = null } = wait;
  // An outage has events of its own.
  if (columns.wait !== row.wait && kind !== 'outage')
    change.emit('tool.waiting', {
      step: row.step,
      tool: unpack(row.name),
      kind,
      until: timestamp(until),
      detail,
    });
  await refreshWaiting(change);
  return verdictOf(change, wait);
}

/**
 * Wakes all that waits on a topic, and returns how many that is. So that no wake-up is lost, the caller must hold a lock that is also held from when
 * a step finds that it must wait until it is parked.
 */
export async function wakeTopic(tx: Transaction, topic: string): Promise<number> {
  const waiting = await tx.db
    .selectFrom('steps')
    .select(['run_id', 'tenant', sql<number | null>`step`.as('step')])
    .where('wait_topic', '=', topic)
    .unionAll(
      tx.db
        .selectFrom('runs')
        .select(['id as run_id', 'tenant', sql<number | null>`null`.as('step')])
        .where('wait_topic', '=', topic),
    )
    .orderBy('run_id')
    .execute();
  await tx.post(
    waiting.map(({ step, ...owner }) => ({ ...owner, message: { kind: 'wake', step: step ?? undefined } })),
  );
  return waiting.length;
}

function columnsOfWait(wait: Wait | undefined): Pick<StepRow, 'wait' | 'wait_topic'> {
  if (!wait) return NO_WAIT;
  const { kind, until, detail, topic = null } = wait;
  return { wait: pack({ kind, until, detail }), wait_topic: topic };
}

function verdictOf({ now }: RunChange, { kind: reason, until, recheckAt = until }: Wait): Parked {
  return {
    kind: 'parked',
    reason,
    ...(recheckAt !== undefined && { retryAfterMs: Math.max(1, recheckAt - now) }),
  };
}
