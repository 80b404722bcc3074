import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { setImmediate as tick } from 'node:timers/promises';
import { expect, jest, test } from '@jest/globals';
import { sql } from 'kysely';
import { openSqlite } from '../../../src/platform/store/sqlite.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { latch, until } from '../../support/until.js';

const defer = useCleanup();

/** A real database, on a disk whose syncs end when the test says. */
async function onSlowDisk() {
  const file = join(scratchDir(defer), 'test.db');
  const engine = openSqlite(file);
  defer(() => engine.close().catch(() => undefined));
  await sql`create table notes (text)`.execute(engine.db);
  const other = await open(join(scratchDir(defer), 'other'), 'w');
  await other.close();
  const syncs: ReturnType<typeof latch<Error | void>>[] = [];
  const spy = jest.spyOn(Object.getPrototypeOf(other), 'sync').mockImplementation(async () => {
    const error = await syncs[syncs.push(latch()) - 1]!.opened;
    if (error) throw error;
  });
  defer(() => spy.mockRestore());
  const write = () =>
    engine.db.transaction().execute((db) => sql`insert into notes values ('a')`.execute(db));
  return { syncs, write, read: () => sql`select * from notes`.execute(engine.db) };
}

test('no write or read answers before all that it could see is synced, and writes share a sync', async () => {
  const { syncs, write, read } = await onSlowDisk();
  const answered: string[] = [];
  const first = write().then(() => answered.push('first'));
  await until('a sync', () => syncs.length === 1);
  const later = [write(), write(), read()].map((work) => work.then(() => answered.push('later')));
  await tick();
  expect(answered).toEqual([]);

  syncs[0]!.open();
  await first;
  await tick();
  expect([answered, syncs.length]).toEqual([['first'], 2]);

  syncs[1]!.open();
  await Promise.all(later);
  expect([(await read()).rows.length, syncs.length]).toEqual([3, 2]);
});

test('after a failed sync nothing more is answered, as a later one would prove nothing', async () => {
  const { syncs, write, read } = await onSlowDisk();
  const failing = write();
  await until('a sync', () => syncs.length === 1);
  syncs[0]!.open(new Error('EIO: i/o error'));
  for (const work of [() => failing, write, read])
    await expect(work()).rejects.toMatchObject({
      code: 'storage_unavailable',
      message: expect.stringContaining('EIO'),
    });
  expect(syncs.length).toBe(1);
});
