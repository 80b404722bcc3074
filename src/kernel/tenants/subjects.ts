// What belongs to a token's subject, and what the token may submit.
import { Refusal } from '../../domain/refusal.js';
import { idOf } from '../../domain/scalars.js';
import type { Belonging, TokenTerms } from '../../domain/token.js';
import type { Transaction } from '../../platform/store/store.js';
import type { Db } from '../../platform/store/tables.js';
import type { Caller } from './caller.js';

const MINUTE_MS = 60_000;
const SUBMITTED_BY_TOKENS = new Set(['agent', 'input', 'files', 'uploads', 'thread_id']);

export type OwnedKind = 'run' | 'thread' | 'approval';

/** What a thread that this caller begins is marked with. */
export function belongingOf({ token }: Pick<Caller, 'token'>): Belonging {
  return { subject: token?.subject ?? null, subject_agent: token?.agent ?? null };
}

/** The ids of the token's runs, sub-agents included. */
export function runsOfSubject(db: Db, tenant: string, token: TokenTerms) {
  return db
    .selectFrom('runs')
    .select('id')
    .where((eb) => eb.and({ tenant, ...belongingOf({ token }) }))
    .where('rehearsal', 'is', null);
}

async function owns(db: Db, tenant: string, token: TokenTerms, kind: OwnedKind, id: string) {
  if (!idOf(({ run: 'run', thread: 'thr', approval: 'apr' } as const)[kind]).safeParse(id).success)
    return false;
  const runs = runsOfSubject(db, tenant, token);
  const found = {
    run: runs.where('id', '=', id),
    approval: runs.where('id', 'in', db.selectFrom('approvals').select('run_id').where('id', '=', id)),
    thread: db
      .selectFrom('threads')
      .select('id')
      .where((eb) => eb.and({ id, tenant, is_rehearsal: 0, ...belongingOf({ token }) })),
  }[kind];
  return (await found.executeTakeFirst()) !== undefined;
}

/** To a token, what is another's is exactly like what does not exist. */
export async function requireOwn(db: Db, { tenant, token }: Caller, kind: OwnedKind, id: string) {
  if (token && !(await owns(db, tenant, token, kind, id)))
    throw new Refusal('not_found', `There is no ${kind} "${id}".`);
}

/** Refuses a token that has given any field but these. */
export function requireOnly({ token }: Caller, given: object, allowed: ReadonlySet<string>): void {
  const errors = Object.entries(given)
    .filter(([field, value]) => value !== undefined && !allowed.has(field))
    .map(([field]) => ({ field, message: 'a token may not set this' }));
  if (token && errors.length > 0) throw Refusal.ofFields(errors, 'forbidden');
}

export function requireAgent({ token }: Caller, agent: string): void {
  if (token && agent !== token.agent)
    throw Refusal.ofField('agent', `this token is for "${token.agent}"`, 'forbidden');
}

export async function requireSubmittable(
  db: Db,
  caller: Caller,
  submission: { agent: string; thread_id?: string },
): Promise<void> {
  const { tenant, token } = caller;
  if (!token) return;
  requireOnly(caller, submission, SUBMITTED_BY_TOKENS);
  requireAgent(caller, submission.agent);
  if (submission.thread_id !== undefined && !(await owns(db, tenant, token, 'thread', submission.thread_id)))
    throw Refusal.ofField('thread_id', 'a token may continue only its own threads', 'forbidden');
}

/** Throws a 429 if the subject is starting runs faster than its token allows. */
export async function admitSubject(tx: Transaction, { tenant, token }: Caller): Promise<void> {
  if (!token) return;
  await tx.lockName(`subject ${tenant} ${token.agent} ${token.subject}`);
  const nthLatest = await runsOfSubject(tx.db, tenant, token)
    .select('created_at')
    .where('parent_run_id', 'is', null)
    .orderBy('id', 'desc')
    .limit(1)
    .offset(token.runs_per_minute - 1)
    .executeTakeFirst();
  const waitMs = (nthLatest?.created_at ?? 0) + MINUTE_MS - Date.now();
  if (waitMs > 0)
    throw Refusal.tooMany(
      `This user may start ${token.runs_per_minute} runs a minute (runs_per_minute).`,
      waitMs,
    );
}

/** A sub-agent works for its parent, which is the run that a token talks to. */
export function requireRootFor({ token }: Caller, run: { id: string; root_run_id: string | null }): void {
  if (token && run.root_run_id !== null)
    throw new Refusal('forbidden', `${run.id} is a sub-agent. A token can do this to ${run.root_run_id}.`);
}

/** Refuses a token that may not see tools' arguments and results. */
export function requireToolsShown({ token }: Caller): void {
  if (token && !token.show_tools) throw new Refusal('forbidden', 'This needs a token with `show_tools`.');
}
