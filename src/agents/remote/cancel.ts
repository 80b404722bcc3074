import { messageOf } from '../../domain/text.js';
import { contextOf } from '../../runs/read/runs.js';
import type { Services } from '../../runs/services.js';
import type { RemoteTaskRow } from '../../store/protocol-tables.js';
import { unpack } from '../../store/stored.js';
import { connect } from './connect.js';
import { updateRemoteTask } from './tasks.js';

const AT_ONCE = 20;
const MAX_TRIES = 10;
const RETRY_MS = 120_000;

/** Cancels the tasks that nobody waits for any more. A sweep, so that a dead remote agent cannot keep a run from ending. */
export async function cancelLeftTasks(services: Services): Promise<void> {
  const now = Date.now();
  const rows = await services.store.db
    .selectFrom('remote_tasks')
    .innerJoin('runs', 'runs.id', 'remote_tasks.run_id')
    .selectAll('remote_tasks')
    .where('cancel_from', '<=', now)
    .where((eb) => eb.or([eb('runs.ended_at', 'is not', null), eb('deadline', '<=', now)]))
    .limit(AT_ONCE)
    .execute();
  await Promise.all(rows.map((row) => cancel(services, row)));
}

/** Two workers may both send it, which does no harm. */
async function cancel({ store, config, vault, log }: Services, row: RemoteTaskRow): Promise<void> {
  const tries = row.cancel_tries + 1;
  await updateRemoteTask(store, row, {
    cancel_tries: tries,
    cancel_from: tries < MAX_TRIES ? Date.now() + RETRY_MS : null,
  });
  const secrets = config.secrets.with(await vault.open(row.tenant));
  try {
    const agent = await connect(config, row.agent, {
      secret: secrets.get,
      context: await contextOf(store.db, row.run_id),
    });
    await agent.cancel(unpack(row.task).id);
    await updateRemoteTask(store, row, { cancel_from: null });
  } catch (error) {
    const fields = { run_id: row.run_id, agent: row.agent, tries, cause: secrets.redact(messageOf(error)) };
    log.warn(fields, 'could not cancel a remote agent’s task');
  }
}
