import { type Page, pageOf } from '../../domain/page.js';
import type { RunInput } from '../../domain/run.js';
import { timestamp } from '../../domain/scalars.js';
import type { Thread, ThreadMessage, ThreadQuery } from '../../domain/thread.js';
import type { TokenTerms } from '../../domain/token.js';
import { type Db, pack, unpack } from '../../platform/store/tables.js';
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
  { chat, limit, cursor }: ThreadQuery,
  token?: TokenTerms,
): Promise<Page<Thread>> {
  const order = chat ? 'chat_run_id' : 'id';
  let query = db
    .selectFrom('threads')
    .select([...THREAD_COLUMNS, 'chat_run_id'])
    .where('tenant', '=', tenant)
    .where('parent_thread_id', 'is', null)
    .where('is_rehearsal', '=', 0);
  if (token) query = query.where((eb) => eb.and(belongingOf({ token })));
  if (chat) query = query.where('chat_run_id', 'is not', null);
  if (cursor) query = query.where(order, '<', cursor);
  const page = pageOf(
    await query
      .orderBy(order, 'desc')
      .limit(limit + 1)
      .execute(),
    limit,
    (last) => last[order] ?? '',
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
  const summaries = await summarize(db, threads);
  return ({ id, latest_run_id, forked_from, mode, state, state_version, created_at }) => ({
    id,
    ...(summaries.get(id) ?? { title: null, runs: 0, newest: null }),
    latest_run_id,
    queued_run_ids: waiting.filter((run) => run.thread_id === id).map((run) => run.id),
    forked_from,
    mode: mode ?? modes.get(latest_run_id ?? '') ?? null,
    state: unpack(state),
    state_version,
    created_at: timestamp(created_at),
  });
}

/** What each thread that has runs is about, by its id. */
async function summarize(
  db: Db,
  threads: Row[],
): Promise<Map<string, Pick<Thread, 'title' | 'runs' | 'newest'>>> {
  const ends = db
    .selectFrom('runs')
    .select(({ fn }) => [
      fn.min('id').as('first_id'),
      fn.max('id').as('newest_id'),
      fn.countAll<number>().as('runs'),
    ])
    .where(
      'thread_id',
      'in',
      threads.map(({ id }) => id),
    )
    .groupBy('thread_id');
  const rows = await db
    .selectFrom(ends.as('ends'))
    .innerJoin('runs as first', 'first.id', 'ends.first_id')
    .innerJoin('runs as newest', 'newest.id', 'ends.newest_id')
    .innerJoin('run_requests', 'run_requests.run_id', 'newest.id')
    .select(['ends.runs', 'first.task', 'newest.id', 'newest.thread_id', 'newest.agent', 'newest.status'])
    .select(['newest.waiting_for', 'newest.created_at', 'overrides'])
    .select((eb) => eb('context', '!=', pack({})).as('has_context'))
    .execute();
  return new Map(
    rows.map(({ thread_id, runs, task, overrides, ...run }) => {
      const { model = null, budget = {} } = unpack(overrides);
      const newest = {
        ...run,
        waiting_for: unpack(run.waiting_for),
        created_at: timestamp(run.created_at),
        model,
        budget,
        has_context: Boolean(run.has_context),
      };
      return [thread_id, { title: unpack(task), runs, newest }];
    }),
  );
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
export async function listInputs(db: Db, runId: string): Promise<RunInput[]> {
  const inputs = await db
    .selectFrom('messages')
    .select(['text', 'files', 'images', 'step'])
    .where('run_id', '=', runId)
    .where('kind', '=', 'input')
    .orderBy('position')
    .execute();
  return inputs.map(({ text, files, images, step }) => ({
    text: unpack(text),
    files: unpack(files) ?? [],
    images: unpack(images)?.length ?? 0,
    step,
  }));
}

export async function inputsOf(db: Db, runId: string): Promise<string[]> {
  return (await listInputs(db, runId)).map(({ text }) => text);
}
