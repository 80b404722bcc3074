// A new index can draw SQLite's planner away from another, and a query then slows down only once its table is long.
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { CompiledQuery } from 'kysely';
import { countByGroup, ownFailures } from '../../../src/features/failures/groups.js';
import { findRunIds } from '../../../src/kernel/views/filter.js';
import { Store } from '../../../src/platform/store/store.js';
import type { Db } from '../../../src/platform/store/tables.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { silent } from '../../support/in-process.js';

const defer = useCleanup(afterAll);
let store: Store;
beforeAll(async () => {
  const dir = scratchDir(defer);
  store = await Store.open({ sqliteFile: `${dir}/perdure.db`, blobs: `${dir}/blobs` }, silent);
  defer(() => store.close());
});

/** How SQLite would run the last query that `read` makes. */
async function planOf(read: (db: Db) => Promise<unknown>): Promise<string> {
  let query!: CompiledQuery;
  const db = store.db.withPlugin({
    transformQuery: ({ node, queryId }) => {
      query = store.db.getExecutor().compileQuery(node, queryId);
      return node;
    },
    transformResult: async ({ result }) => result,
  });
  await read(db);
  const explain = CompiledQuery.raw(`explain query plan ${query.sql}`, [...query.parameters]);
  return (await store.db.executeQuery<any>(explain)).rows.map(({ detail }) => detail).join('\n');
}

test.each([
  [{}, 'real_runs'],
  [{ rehearsal: true }, 'rehearsals'],
  [{ status: 'failed' }, 'runs_by_status'],
  [{ agent: 'clerk' }, 'runs_by_agent'],
  [{ agent_version: 3 }, 'runs_by_agent_version'],
  [{ agent_version: 'abcdef123456' }, 'runs_by_agent_hash'],
  [{ thread_id: 'thr_1' }, 'runs_by_tenant_and_thread'],
  [{ thread_id: 'thr_1', rehearsal: true }, 'runs_by_tenant_and_thread'],
  [{ thread_id: 'thr_1', status: 'completed' }, 'runs_by_tenant_and_thread'],
  [{ subject: 'ann' }, 'runs_by_subject'],
  [{ parent_run_id: 'run_1' }, 'runs_by_parent'],
  [{ replay_of: 'run_1' }, 'runs_by_original'],
  [{ waiting_for: 'approval' }, 'waiting_runs'],
  [{ feedback: 'bad' }, 'scored_runs'],
  [{ corrected: 'denied' }, 'denied_runs'],
  [{ corrected: 'edited' }, 'edited_runs'],
  [{ corrected: 'any' }, 'corrected_runs'],
  [{ error_code: 'stuck' }, 'runs_by_error'],
  [{ failed_tool: 'pay' }, 'failures_by_tool'],
  [{ metadata: { team: 'a' } }, 'labels_by_value'],
])('on SQLite, each page of the runs that match %j is read from %s', async (filter, index) => {
  const page = (cursor?: string) => (db: Db) =>
    findRunIds({ db } as Store, 'default', filter, { order: 'desc', limit: 20, cursor });
  expect(await planOf(page())).toContain(`INDEX ${index} (`);
  expect(await planOf(page('run_9'))).toContain(`INDEX ${index} (`);
});

test('on SQLite, counting the recent failures of each group reads no older ones', async () => {
  const plan = await planOf((db) => countByGroup(ownFailures(db).where('at', '>', 0)).execute());
  expect(plan).toContain('INDEX failures_by_time (');
});
