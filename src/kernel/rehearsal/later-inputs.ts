import type { RunChange } from '../../platform/store/store.js';
import { unpack } from '../../platform/store/tables.js';
import { addMessage } from '../journal/messages.js';
import { termsOf } from './terms.js';

/**
 * Gives a rehearsal the messages that steered its original, each after as many turns as the original had made by then.
 * With `wouldEnd`, it gets the next one in any case, since the original did not end without having read it.
 */
export async function queueLaterInputs(change: RunChange, { wouldEnd = false } = {}): Promise<void> {
  const { db, run } = change;
  if (run.original_id === null || !termsOf(run)?.isFromStart) return;
  const inputs = await db
    .selectFrom('messages')
    .select(['run_id', 'step', 'text', 'images'])
    .where('run_id', 'in', [run.id, run.original_id])
    .where('kind', '=', 'input')
    .orderBy('position')
    .execute();
  const had = inputs.filter(({ run_id }) => run_id === run.id).length;
  const later = inputs.filter(({ run_id, step }) => run_id !== run.id && step !== null).slice(had);
  for (const [index, { run_id, step, text, images }] of later.entries()) {
    const { turns } = await db
      .selectFrom('steps')
      .select((eb) => eb.fn.countAll<number>().as('turns'))
      .where((eb) => eb.and({ run_id, kind: 'model', purpose: 'turn' }))
      .where('step', '<', step)
      .executeTakeFirstOrThrow();
    if (turns > run.turns && !(wouldEnd && index === 0)) return;
    await addMessage(change, 'input', unpack(text), unpack(images) ?? []);
  }
}
