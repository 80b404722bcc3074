import { sql } from 'kysely';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { idOf } from '../../domain/scalars.js';
import { EMPTY_WORKSPACE, type WorkspaceState } from '../../domain/workspace.js';
import type { RunChange, Transaction } from '../../platform/store/store.js';
import { type Db, type ThreadRow, unpack } from '../../platform/store/tables.js';

const ThreadId = idOf('thr');

export const THREAD_COLUMNS = [
  'id',
  'tenant',
  'subject',
  'subject_agent',
  'latest_run_id',
  'forked_from',
  'mode',
  'starts_from',
  'state',
  'state_version',
  'is_rehearsal',
  'created_at',
] as const;

/** A thread's row without its inherited transcript, which may be large. */
export type ThreadHead = Pick<ThreadRow, (typeof THREAD_COLUMNS)[number]> & { hasInherited: boolean };

export async function findThread(db: Db, tenant: string, id: string): Promise<ThreadHead> {
  const query = db
    .selectFrom('threads')
    .select(THREAD_COLUMNS)
    .select((eb) => eb('inherited', 'is not', null).as('hasInherited'))
    .where('id', '=', id)
    .where('tenant', '=', tenant)
    .where('parent_thread_id', 'is', null);
  const thread = ThreadId.safeParse(id).success ? await query.executeTakeFirst() : undefined;
  if (!thread)
    throw new Refusal('not_found', `There is no thread "${id}". Leave thread_id out to start one.`);
  return { ...thread, hasInherited: Boolean(thread.hasInherited) };
}

export interface LockedThread {
  thread: ThreadHead;
  latest: RunChange | undefined;
  /** The ids of the runs that wait for their turn, in order. */
  line: string[];
  /** The ids of the runs that join the line when their `start_at` comes. */
  later: string[];
}

export function lockThreadName(tx: Pick<Transaction, 'lockName'>, id: string): Promise<void> {
  return tx.lockName(`thread ${JSON.stringify(id)}`);
}

/** Whatever adds a run to a thread or changes it starts here, before it locks any run. */
export async function lockThread(tx: Transaction, tenant: string, id: string): Promise<LockedThread> {
  await lockThreadName(tx, id);
  const thread = await findThread(tx.db, tenant, id);
  const latest = thread.latest_run_id === null ? undefined : await tx.lockRun(thread.latest_run_id);
  const waiting = await runsInLine(tx.db, [id]).select('not_before').execute();
  const now = Date.now();
  const line = waiting.filter(({ not_before }) => (not_before ?? 0) <= now).map((run) => run.id);
  return { thread, latest, line, later: waiting.map((run) => run.id).filter((each) => !line.includes(each)) };
}

export function runsInLine(db: Db, threadIds: string[]) {
  return db
    .selectFrom('runs')
    .select(['id', 'thread_id'])
    .where('thread_id', 'in', threadIds)
    .where('in_line', '=', sql.lit(1))
    .where('ended_at', 'is', null)
    .orderBy('id');
}

export function liveRunsOf({ latest, line }: LockedThread): string[] {
  return latest && !hasEnded(latest.run) ? [latest.run.id, ...line] : line;
}

/** With `forGood`, no run may be waiting for its `start_at` either. */
export function requireIdle(locked: LockedThread, { forGood = false } = {}): void {
  const [live] = [...liveRunsOf(locked), ...(forGood ? locked.later : [])];
  if (live)
    throw new Refusal('thread_busy', `${live} of this thread has not ended. Wait for it, or cancel it.`);
}

/** Where the thread's next run starts. */
export async function workspaceOfThread(db: Db, thread: ThreadHead): Promise<WorkspaceState> {
  if (thread.starts_from !== null || thread.latest_run_id === null)
    return unpack(thread.starts_from) ?? EMPTY_WORKSPACE;
  const latest = db.selectFrom('runs').select('workspace').where('id', '=', thread.latest_run_id);
  return unpack((await latest.executeTakeFirstOrThrow()).workspace);
}
