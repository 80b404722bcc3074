import { type Page, pageOf } from '../../domain/page.js';
import { timestamp } from '../../domain/scalars.js';
import type { Thread, ThreadMessage, ThreadQuery } from '../../domain/thread.js';
import type { TokenTerms } from '../../domain/token.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import { outputOf } from '../journal/steps.js';
import { belongingOf } from '../tenants/subjects.js';
import { THREAD_COLUMNS, type ThreadHead, findThread, runsInLine } from '../threads/find.js';

type Row = Omit<ThreadHead, 'hasInherited'>;

export async function getThread(db: Db, tenant: string, id: string): Promise<Thread> {
  const thread = await findThread(db, tenant, id);
  return (await viewerOf(db, [thread]))(thread);
}

/** Newest first. With a token, only its own. */
export async function listThreads(
  db: Db,
  tenant: string,
  { limit, cursor }: ThreadQuery,
  token?: TokenTerms,
): Promise<Page<Thread>> {
  let query = db
    .selectFrom('threads')
    .select(THREAD_COLUMNS)
    .where('tenant', '=', tenant)
    .where('parent_thread_id', 'is', null)
    .where('is_rehearsal', '=', 0);
  if (token) query = query.where((eb) => eb.and(belongingOf({ token })));
  if (cursor) query = query.where('id', '<', cursor);
  const page = pageOf(
    await query
      .orderBy('id', 'desc')
      .limit(limit + 1)
      .execute(),
    limit,
    (last) => last.id,
  );
  return { ...page, data: page.data.length > 0 ? page.data.map(await viewerOf(db, page.data)) : [] };
}

async function viewerOf(db: Db, threads: Row[]): Promise<(thread: Row) => Thread> {
  const waiting = await runsInLine(
    db,
    threads.map(({ id }) => id),
  ).execute();
  const latest = await db
    .selectFrom('runs')
    .select(['id', 'mode'])
    .where(
      'id',
      'in',
      threads.map((thread) => thread.latest_run_id ?? ''),
    )
    .execute();
  const modes = new Map(latest.map(({ id, mode }) => [id, mode]));
  return ({ id, latest_run_id, forked_from, mode, state, state_version, created_at }) => ({
    id,
    latest_run_id,
    queued_run_ids: waiting.filter((run) => run.thread_id === id).map((run) => run.id),
    forked_from,
    mode: mode ?? modes.get(latest_run_id ?? '') ?? null,
    state: unpack(state),
    state_version,
    created_at: timestamp(created_at),
  });
}

/** What was asked and answered, oldest first. A page has `limit` runs, less those that a replay has taken the place of. */
export async function listMessages(
  db: Db,
  tenant: string,
  threadId: string,
  { limit, cursor = '' }: { limit: number; cursor?: string },
): Promise<Page<ThreadMessage>> {
  await findThread(db, tenant, threadId);
  const runs = await db
    .selectFrom('runs')
    .leftJoin('steps', (join) =>
      join.onRef('steps.run_id', '=', 'runs.id').onRef('steps.step', '=', 'runs.answer_step'),
    )
    .select(['runs.id', 'runs.status', 'steps.reply', 'steps.output'])
    .where('thread_id', '=', threadId)
    .where('runs.id', '>', cursor)
    .where((eb) =>
      eb.not(
        eb.exists(
          eb
            .selectFrom('runs as replay')
            .select('replay.id')
            .where('replay.tenant', '=', tenant)
            .whereRef('replay.replay_of', '=', 'runs.id')
            .where('replay.thread_id', '=', threadId),
        ),
      ),
    )
    .orderBy('runs.id')
    .limit(limit + 1)
    .execute();
  const page = pageOf(runs, limit, (last) => last.id);
  const data: ThreadMessage[] = [];
  for (const run of page.data) {
    const inputs = await inputsOf(db, run.id);
    data.push(...inputs.map((text) => ({ role: 'user' as const, run_id: run.id, text })));
    if (run.status !== 'completed') continue;
    const output = outputOf(run);
    data.push({
      role: 'assistant',
      run_id: run.id,
      text: typeof output === 'string' ? output : JSON.stringify(output),
    });
  }
  return { ...page, data };
}

/** A run's task, and the messages that steered it. */
export async function inputsOf(db: Db, runId: string): Promise<string[]> {
  const inputs = await db
    .selectFrom('messages')
    .select('text')
    .where('run_id', '=', runId)
    .where('kind', '=', 'input')
    .orderBy('position')
    .execute();
  return inputs.map(({ text }) => unpack(text));
}
