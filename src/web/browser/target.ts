import { sql } from 'kysely';
import { pack, unpack } from '../../store/stored.js';
import type { CallingRun } from '../../tools/built-in.js';

/** A ref tells an approver nothing, so this finds its element and its page in the outline that the model last read. */
export async function describeTarget(
  ref: string,
  { change: { db, run } }: CallingRun,
): Promise<string | undefined> {
  const mark = `[ref=${ref}]`;
  const read = await db
    .selectFrom('steps')
    .select('result')
    .where((eb) => eb.and({ run_id: run.id, name: pack('browser'), status: 'completed' }))
    .where(sql<boolean>`result like ${`%${mark}%`}`)
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  const lines = unpack(read?.result ?? null)?.split('\n') ?? [];
  const [page, element] = [
    lines.find((line) => line.startsWith('URL: ')),
    lines.find((line) => line.includes(mark)),
  ];
  return (
    page &&
    element &&
    `it acts on ${element.replace(/^\s*- /, '').slice(0, 300)} at ${page.slice('URL: '.length)}`
  );
}
