import type { Feedback, NewFeedback } from '../../domain/feedback.js';
import { type OrdinalPageQuery, type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { timestamp } from '../../domain/scalars.js';
import { type Caller, audit, findRun, hashOf, requireOnly } from '../../kernel/index.js';
import type { Store } from '../../platform/store/store.js';
import { type Db, type Tables, pack, unpack } from '../../platform/store/tables.js';

const GIVEN_BY_TOKENS = new Set(['score', 'comment']);

/** Replaces what the same person has said of the run before, so that a repeated request counts once. */
export async function giveFeedback(
  store: Store,
  caller: Caller,
  runId: string,
  given: NewFeedback,
): Promise<Feedback> {
  requireOnly(caller, given, GIVEN_BY_TOKENS);
  const { root_run_id: root } = await findRun(store.db, caller.tenant, runId);
  if (root !== null) throw new Refusal('sub_agent', `${runId} is a sub-agent. Give feedback on ${root}.`);
  const { token, key, keyId } = caller;
  const said = {
    actor: pack(token?.subject ?? given.actor ?? key),
    score: given.score,
    comment: given.comment ? pack(given.comment) : null,
    created_at: Date.now(),
  };
  const row = { run_id: runId, author: hashOf(token ? [token.subject] : [keyId, given.actor]), ...said };
  await store.changeRun(runId, async (change) => {
    const { db } = change;
    await db
      .insertInto('feedback')
      .values(row)
      .onConflict((conflict) => conflict.columns(['run_id', 'author']).doUpdateSet(said))
      .execute();
    const { mean } = await db
      .selectFrom('feedback')
      .select((eb) => eb.fn.avg<number>('score').as('mean'))
      .where('run_id', '=', runId)
      .executeTakeFirstOrThrow();
    change.update({ score: mean });
    // The comment stays out of the trail, which outlasts the run's deletion.
    const data = { score: given.score, actor: given.actor };
    await audit(db, { ...change.owner, type: 'feedback.given', by: caller, data });
  });
  return viewFeedback(row);
}

/** Oldest first. */
export async function listFeedback(
  db: Db,
  tenant: string,
  runId: string,
  { limit, cursor }: OrdinalPageQuery,
): Promise<Page<Feedback>> {
  await findRun(db, tenant, runId);
  const rows = await db
    .selectFrom('feedback')
    .selectAll()
    .where('run_id', '=', runId)
    .orderBy('created_at')
    .orderBy('author')
    .limit(limit + 1)
    .offset(cursor)
    .execute();
  return pageOf(rows.map(viewFeedback), limit, () => cursor + limit);
}

function viewFeedback({ run_id, score, comment, actor, created_at }: Tables['feedback']): Feedback {
  return { run_id, score, comment: unpack(comment), actor: unpack(actor), created_at: timestamp(created_at) };
}
