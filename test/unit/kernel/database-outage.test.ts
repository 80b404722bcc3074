import { expect, test } from '@jest/globals';
import { sql } from 'kysely';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { listSteps } from '../../../src/kernel/views/steps.js';
import { storageFaultOf } from '../../../src/platform/store/faults.js';
import { describeWithPostgres } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { openServices, isCurrent } from '../../support/in-process.js';
import { configFor, use } from '../../support/outside.js';

const [defer, outside] = [useCleanup(), useOutside()];
const { signal } = new AbortController();

describeWithPostgres('on PostgreSQL', () => {
  test('a connection that is lost under a built-in tool is not the call’s result', async () => {
    const config = configFor(outside);
    config.agents.clerk.tools = ['thread_state'];
    const services = await openServices(defer, 'PostgreSQL', config);
    const { db } = services.store;
    const { input } = outside.task(use('thread_state', { action: 'update', patch: { a: 1 } }));
    const runId = await services.submissions.submit(ROOT_CALLER, { agent: 'clerk', input });
    await services.modelSteps.run({ runId, step: 1 }, signal, isCurrent);

    await sql`create function die() returns trigger language plpgsql as 'begin perform pg_terminate_backend(pg_backend_pid()); return new; end'`.execute(
      db,
    );
    await sql`create trigger die before update on threads for each row execute function die()`.execute(db);
    expect(await services.toolSteps.run({ runId, step: 2 }, signal, isCurrent)).toMatchObject({
      kind: 'retry',
      cause: 'storage_unavailable',
    });

    await sql`drop trigger die on threads`.execute(db);
    expect(await services.toolSteps.run({ runId, step: 2 }, signal, isCurrent)).toEqual({ kind: 'done' });
    expect((await listSteps(db, 'default', runId, { cursor: 1, limit: 1 })).data).toMatchObject([
      { status: 'completed' },
    ]);
    expect(await sql`select nothing`.execute(db).catch(storageFaultOf)).toBeUndefined();
  });
});
