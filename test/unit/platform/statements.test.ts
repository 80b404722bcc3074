import { beforeEach, expect, test } from '@jest/globals';
import { sql } from 'kysely';
import {
  Statement,
  addToRow,
  expectReads,
  insertRow,
  updateRows,
} from '../../../src/platform/store/statements.js';
import { Store } from '../../../src/platform/store/store.js';
import { createDatabase, describeEachDatabase } from '../../support/databases.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { silent } from '../../support/in-process.js';
import { latch, until } from '../../support/until.js';

const defer = useCleanup();
const purse = (db: any, id: string) => db.selectFrom('purses').selectAll().where('id', '=', id);
const PURSE = new Statement<[string], any>(purse);
const LOCK_PURSE = new Statement<[string], any>((db, id) => purse(db, id).forUpdate());

describeEachDatabase((database) => {
  let store: Store;
  beforeEach(async () => {
    const [dir, postgresUrl] = [scratchDir(defer), await createDatabase(database, defer)];
    const location = postgresUrl ? { postgresUrl } : { sqliteFile: `${dir}/db` };
    store = await Store.open({ ...location, blobs: `${dir}/blobs` }, silent);
    defer(() => store.close());
    await insertRow(store.db, 'purses', { id: 'a', max_nanos: 1 });
  });

  test('a write that fails undoes its whole transaction, with its own error, though nobody waited for it', async () => {
    const failing = store.transact(async ({ db }) => {
      await updateRows(db, 'purses', { id: 'a' }, { max_nanos: 2 });
      await insertRow(db, 'purses', { id: 'a', max_nanos: 3 });
      await insertRow(db, 'purses', { id: 'b', max_nanos: 4 });
    });
    await expect(failing).rejects.toMatchObject({ message: expect.stringMatching(/unique/i) });
    const all = await store.db.selectFrom('purses').select(['id', 'max_nanos']).execute();
    expect(all).toEqual([{ id: 'a', max_nanos: 1 }]);
  });

  test('a transaction that throws leaves none of its writes', async () => {
    const failing = store.transact(async ({ db }) => {
      await updateRows(db, 'purses', { id: 'a' }, { max_nanos: 2 });
      throw new Error('Changed my mind');
    });
    await expect(failing).rejects.toThrow('Changed my mind');
    expect((await PURSE.first(store.db, 'a')).max_nanos).toBe(1);
  });

  test('a read that was expected still sees a write that came before it', async () => {
    const seen = await store.transact(async ({ db }) => {
      await expectReads(db, [PURSE.with(db, 'a'), PURSE.with(db, 'b')]);
      expect(await PURSE.first(db, 'b')).toBeUndefined();
      await updateRows(db, 'purses', { id: 'a' }, { max_nanos: 2 });
      return PURSE.first(db, 'a');
    });
    expect(seen.max_nanos).toBe(2);
  });

  test('each set of columns has a statement of its own, and undefined leaves a column as it is', async () => {
    await updateRows(store.db, 'purses', { id: 'a' }, { max_nanos: 5, held_nanos: 6 });
    await updateRows(store.db, 'purses', { id: 'a' }, { max_nanos: undefined, held_nanos: 7 });
    await addToRow(store.db, 'purses', { id: 'a' }, { max_nanos: 10, spent_nanos: 1 });
    await addToRow(store.db, 'purses', { id: 'b' }, { max_nanos: 20, spent_nanos: 2 });
    expect(await PURSE.first(store.db, 'a')).toMatchObject({ max_nanos: 15, held_nanos: 7, spent_nanos: 1 });
    expect(await PURSE.first(store.db, 'b')).toMatchObject({ max_nanos: 20, held_nanos: 0, spent_nanos: 2 });
  });

  if (database === 'SQLite') return;

  test('a read that is sent along with a lock sees what the lock’s last holder committed', async () => {
    const [locked, released] = [latch(), latch()];
    const first = store.transact(async ({ db }) => {
      await LOCK_PURSE.rows(db, 'a');
      await insertRow(db, 'purses', { id: 'b', max_nanos: 9 });
      locked.open();
      await released.opened;
    });
    await locked.opened;
    const second = store.transact(async ({ db }) => {
      await expectReads(db, [LOCK_PURSE.with(db, 'a'), PURSE.with(db, 'b')]);
      await LOCK_PURSE.rows(db, 'a');
      return PURSE.first(db, 'b');
    });
    const waiting = sql`select 1 from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()`;
    await until('the second to wait', async () => (await waiting.execute(store.db)).rows[0]);
    released.open();
    await first;
    expect((await second).max_nanos).toBe(9);
  });

  test('a column that a newer version adds costs a prepared statement one try, as an outage does', async () => {
    const read = () => store.transact(({ db }) => PURSE.first(db, 'a'));
    for (let times = 0; times < 10; times++) await read();
    await sql`alter table purses add column added integer default 3`.execute(store.db);
    await expect(read()).rejects.toMatchObject({ code: 'storage_unavailable' });
    for (let times = 0; times < 10; times++) expect((await read()).added).toBe(3);
  });
});
