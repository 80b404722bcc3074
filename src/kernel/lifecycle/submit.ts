import type { Overrides } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import type { Submission } from '../../domain/run.js';
import type { OnBusy } from '../../domain/thread.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import { faultOfWakeTime } from '../../domain/wait.js';
import type { Upload } from '../../domain/workspace.js';
import type { Store, Transaction } from '../../platform/store/store.js';
import { pack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { addMessage } from '../journal/messages.js';
import { showRunWait } from '../journal/waits.js';
import type { Caller } from '../tenants/caller.js';
import { admitSubject, belongingOf, requireSubmittable } from '../tenants/subjects.js';
import { prepareAttachments } from '../threads/attachments.js';
import { markChat, withKeptSettings } from '../threads/chat.js';
import { type LockedThread, liveRunsOf, lockThread, requireIdle } from '../threads/find.js';
import { beginningAfter, createThread } from '../threads/lifecycle.js';
import { enterThread } from '../threads/line.js';
import { waitForStart } from './admission.js';
import { type Idempotency, createRun, findEarlierRun, idempotencyOf, keptApart } from './create.js';
import type { Freezer } from './freeze.js';
import { requestCancel } from './steer.js';

const MAX_IN_LINE = 100;

/** A submission, with what only the service's own routes can add. `earlier` is the transcript that a new thread starts with. */
export type Submitted = Submission & Overrides & { uploads?: Upload[]; earlier?: TranscriptEntry[] };

/** Takes new tasks. */
export class Submissions {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly freezer: Freezer,
  ) {}

  /** Returns the run's id once the run is stored, whether or not Temporal can be reached. */
  async submit(
    caller: Caller,
    submission: Submitted,
    idempotencyKey?: string | Idempotency,
  ): Promise<string> {
    const { store } = this;
    const config = this.live.current;
    const { tenant, token } = caller;
    await requireSubmittable(store.db, caller, submission);
    const idempotency = keptApart(
      caller,
      typeof idempotencyKey === 'object' ? idempotencyKey : idempotencyOf(idempotencyKey, submission),
    );
    const repeated = await findEarlierRun({ db: store.db }, tenant, idempotency);
    if (repeated) return repeated;

    const {
      agent,
      input,
      context = token?.context ?? {},
      metadata = {},
      thread_id: threadId,
      on_busy: onBusy = 'enqueue',
      start_at,
      rehearse,
      mode,
      chat,
      ...rest
    } = await withKeptSettings(store.db, tenant, submission);
    const { files = {}, uploads = [], images = [], earlier, ...overrides } = rest;
    const startsAt = start_at === undefined ? 0 : Date.parse(start_at);
    const fault = start_at && faultOfWakeTime(startsAt, Date.now());
    if (fault) throw Refusal.ofField('start_at', fault);
    // Files are read and written before the transaction, which on SQLite holds up every other.
    const frozen = await this.freezer
      .freeze({ tenant, by: caller, agent, overrides, context })
      .catch((error: unknown) => {
        // The reason is about the config, and may list its agents and tools.
        if (!token || !(error instanceof Refusal)) throw error;
        throw new Refusal(error.code, 'The agent cannot be run with this token. Making a new one shows why.');
      });
    const attached =
      Object.keys(files).length + uploads.length + images.length > 0
        ? await prepareAttachments(store, frozen.definition, { tenant, threadId, files, uploads, images })
        : undefined;

    return store.transact(async (tx) => {
      const twin = await findEarlierRun(tx, tenant, idempotency);
      if (twin) return twin;
      await admitSubject(tx, caller);
      const locked = await threadFor(tx, caller, { threadId, earlier, rehearse });
      await makeWay(tx, locked, onBusy, caller);
      const change = await createRun(tx, config, {
        ...frozen,
        metadata,
        idempotency,
        mode,
        thread: locked.thread,
        submitters: [caller.keyId],
        rehearsal: rehearse ? {} : undefined,
      });
      const entry = { uploads: attached?.uploads ?? [], mode };
      await addMessage(change, 'input', input, attached?.images, {
        files: entry.uploads.map(({ path }) => path),
      });
      if (chat) await markChat(tx.db, change.run);
      // Until its time, a run does not hold up its thread.
      const isForLater = startsAt > change.now;
      if (isForLater) {
        change.update({ not_before: startsAt });
        await showRunWait(change, waitForStart(startsAt));
      }
      if (isForLater || !(await enterThread(locked, change, entry, attached?.placed)))
        await tx.db
          .updateTable('run_requests')
          .set({ entry: pack(entry) })
          .where('run_id', '=', change.run.id)
          .execute();
      await change.tellWorkflow({ kind: 'start' });
      return change.run.id;
    });
  }
}

/** The thread that the run joins. A rehearsal gets a copy of the one that it names. */
async function threadFor(
  tx: Transaction,
  caller: Caller,
  { threadId, earlier, rehearse }: Pick<Submitted, 'earlier' | 'rehearse'> & { threadId: string | undefined },
): Promise<LockedThread> {
  const named = threadId === undefined ? undefined : await lockThread(tx, caller.tenant, threadId);
  if (named && !rehearse) return named;
  const beginning = named ? await beginningAfter(tx.db, named) : { earlier, belongs: belongingOf(caller) };
  const thread = await createThread(tx.db, caller.tenant, { ...beginning, isRehearsal: rehearse });
  return { thread, latest: undefined, line: [], later: [] };
}

async function makeWay(tx: Transaction, locked: LockedThread, onBusy: OnBusy, caller: Caller): Promise<void> {
  if (onBusy === 'reject') requireIdle(locked);
  if (onBusy === 'interrupt')
    for (const id of liveRunsOf(locked)) await requestCancel(await tx.lockRun(id), caller);
  else if (locked.line.length + locked.later.length >= MAX_IN_LINE)
    throw new Refusal('thread_busy', `${MAX_IN_LINE} runs already wait for their turn in this thread.`);
}
