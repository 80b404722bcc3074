import { expect, test } from '@jest/globals';
import { FailureQuery } from '../../src/domain/failures.js';
import { listFailures } from '../../src/features/failures/groups.js';
import { findRunIds } from '../../src/kernel/views/filter.js';
import { migrate } from '../../src/platform/store/migrate.js';
import { Store, databaseOf, openEngine } from '../../src/platform/store/store.js';
import { Wakeups } from '../../src/platform/store/wakeups.js';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { silent } from '../support/in-process.js';
import { answer, configFor, use } from '../support/outside.js';
import { Stepper } from '../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();

describeEachDatabase((database) => {
  /** Copies the runs into a database of the version before search, and opens that with today's code. */
  async function upgraded({ services }: Stepper): Promise<Store> {
    const dir = scratchDir(defer);
    const location = databaseOf(dir, { DATABASE_URL: await createDatabase(database, defer) });
    const old = await openEngine(location, new Wakeups(), silent);
    await migrate(old, '0008-promises');
    const tables = await old.db.introspection.getTables();
    for (const table of ['threads', 'runs', 'messages', 'steps'] as const) {
      const columns = tables.find(({ name }) => name === table)!.columns.map(({ name }) => name);
      const rows = await (services.store.db as any).selectFrom(table).select(columns).execute();
      await old.db.insertInto(table).values(rows).execute();
    }
    await old.close();
    const store = await Store.open({ ...location, blobs: dir }, silent);
    defer(() => store.close());
    return store;
  }

  test('runs from before an upgrade are found by their words and by their failures', async () => {
    const service = await new Stepper(defer, configFor(outside)).open(database);
    outside.tools.look = () => ({ status: 404, body: 'No such order' });
    const sorry = await service.complete(outside.taskFor('Find the tuba', use('look'), answer('Apologies.')));
    const failed = await service.complete(outside.task({ error: { status: 401, message: 'Bad key' } }));
    const groupsIn = async (store: Store) =>
      (await listFailures(store, 'default', FailureQuery.parse({}))).data;

    const store = await upgraded(service);
    const find = (filter: object) => findRunIds(store, 'default', filter, { order: 'desc', limit: 9 });
    expect(await find({ q: 'tuba apologies' })).toEqual([sorry]);
    expect(await find({ failed_tool: 'look' })).toEqual([sorry]);
    expect(await find({ failed_after: '2001-01-01' })).toEqual([failed]);
    expect(await groupsIn(store)).toEqual(await groupsIn(service.services.store));
  });
});
