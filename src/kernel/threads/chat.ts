// In a chat, each message goes on under the settings of the one before it.
import type { Submission } from '../../domain/run.js';
import type { Overrides } from '../../domain/definition.js';
import { type Db, unpack } from '../../platform/store/tables.js';
import { findThread } from './find.js';

/** The submission, with whatever it leaves out taken from the newest run of its thread. */
export async function withKeptSettings<Given extends Submission>(
  db: Db,
  tenant: string,
  given: Given,
): Promise<Given> {
  if (!given.chat || given.thread_id === undefined) return given;
  const thread = await findThread(db, tenant, given.thread_id);
  const last = await db
    .selectFrom('runs')
    .innerJoin('run_requests', 'run_requests.run_id', 'runs.id')
    .select(['agent', 'overrides', 'context'])
    .where('thread_id', '=', thread.id)
    .orderBy('runs.id', 'desc')
    .limit(1)
    .executeTakeFirst();
  if (!last) return given;
  const kept: Overrides = unpack(last.overrides);
  // Another agent has other instructions and tools to add to and to narrow.
  const ofAgent = last.agent === given.agent ? kept : {};
  return {
    ...given,
    model: given.model ?? kept.model,
    budget: (given.budget ?? kept.budget) && { ...kept.budget, ...given.budget },
    context: given.context ?? unpack(last.context),
    instructions: given.instructions ?? ofAgent.instructions,
    tools: given.tools ?? ofAgent.tools,
  };
}

/** Lists the run's thread among the chats, first. */
export async function markChat(db: Db, run: { id: string; thread_id: string }): Promise<void> {
  await db.updateTable('threads').set({ chat_run_id: run.id }).where('id', '=', run.thread_id).execute();
}
