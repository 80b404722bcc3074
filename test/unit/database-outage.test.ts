import { expect, test } from '@jest/globals';
import { sql } from 'kysely';
import { runModelStep } from '../../src/runs/model-step.js';
import { submitRun } from '../../src/runs/submit.js';
import { runToolStep } from '../../src/runs/tool-step.js';
import { listSteps } from '../../src/runs/read/steps.js';
import { storageFaultOf } from '../../src/store/faults.js';
import { ROOT_CALLER } from '../../src/tenants/keys.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { openServices } from '../support/in-process.js';
import { describeWithPostgres } from '../support/databases.js';
import { configFor, use } from '../support/outside.js';

const [defer, outside] = [useCleanup(), useOutside()];
const { signal } = new AbortController();

describeWithPostgres('on PostgreSQL', () => {
  test('a connection that is lost under a built-in tool is not the call’s result', async () => {
    const config = configFor(outside);
    config.agents.clerk.tools = ['thread_state'];
    const services = await openServices(defer, 'PostgreSQL', config);
    const { db } = services.store;
    const { input } = outside.task(use('thread_state', { action: 'update', patch: { a: 1 } }));
    const runId = await submitRun(services, ROOT_CALLER, { agent: 'clerk', input });
    await runModelStep(services, { runId, step: 1 }, signal);

    await sql`create function die() returns trigger language plpgsql as 'begin perform pg_terminate_backend(pg_backend_pid()); return new; end'`.execute(
      db,
    );
    await sql`create trigger die before update on threads for each row execute function die()`.execute(db);
    expect(await runToolStep(services, { runId, step: 2 }, signal)).toMatchObject({
      kind: 'retry',
      cause: 'storage_unavailable',
    });

    await sql`drop trigger die on threads`.execute(db);
    expect(await runToolStep(services, { runId, step: 2 }, signal)).toEqual({ kind: 'done' });
    expect((await listSteps(db, 'default', runId, { cursor: 1, limit: 1 })).data).toMatchObject([
      { status: 'completed' },
    ]);
    expect(await sql`select nothing`.execute(db).catch(storageFaultOf)).toBeUndefined();
  });
});
