import type { Budget } from '../../domain/budget.js';
import { MAX_LISTED_FILES } from '../../domain/listed.js';
import { sliceText } from '../../domain/text.js';
import type { Image, MessageKind, TranscriptEntry } from '../../domain/transcript.js';
import { Statement } from '../../platform/store/statements.js';
import type { RunChange } from '../../platform/store/store.js';
import { type Db, type MessageRow, pack } from '../../platform/store/tables.js';

const TASK_CHARS = 200;

type NoticeKind = Exclude<MessageKind, 'input' | 'notice' | 'status'>;

export const NOTICES: Record<NoticeKind, string> = {
  wrap_up:
    '[Perdure] This run is nearing its limit of turns. Wrap up now: finish only what is essential, then give your final answer and say what is left undone.',
  stuck:
    '[Perdure] You are repeating the same calls and getting the same errors. Try something else, or give your final answer and say what is in the way. If you go on like this, the run will be stopped.',
  carry_on: '[Perdure] This run has been given more turns. There is no need to wrap up early.',
};

/** The notice that the model is due about its turns, if it has not had it yet. */
export function turnNotice(
  budget: Budget,
  turns: number,
  transcript: TranscriptEntry[],
): NoticeKind | undefined {
  const told = transcript.flatMap((entry) => (entry.role === 'user' && !entry.isTask ? [entry.text] : []));
  const wasToldToWrapUp = told.lastIndexOf(NOTICES.wrap_up) > told.lastIndexOf(NOTICES.carry_on);
  const shouldWrapUp = turns >= budget.soft_turns;
  if (shouldWrapUp === wasToldToWrapUp) return undefined;
  return shouldWrapUp ? 'wrap_up' : 'carry_on';
}

/** Queues a message for the model's next call. */
export async function addMessage(
  change: RunChange,
  kind: MessageKind,
  text: string,
  images: Image[] = [],
  { senderKey, files = [] }: { senderKey?: string; files?: string[] } = {},
): Promise<void> {
  if (kind === 'input' && change.run.task === null)
    change.update({ task: pack(sliceText(text, 0, TASK_CHARS).text) });
  const { last } = await change.db
    .selectFrom('messages')
    .select((eb) => eb.fn.max<number | null>('position').as('last'))
    .where('run_id', '=', change.run.id)
    .executeTakeFirstOrThrow();
  await change.db
    .insertInto('messages')
    .values({
      ...change.owner,
      position: (last ?? 0) + 1,
      kind,
      text: pack(text),
      images: images.length > 0 ? pack(images) : null,
      files: files.length > 0 ? pack(files.slice(0, MAX_LISTED_FILES)) : null,
      sender_key: senderKey,
    })
    .execute();
}

export async function hasUnreadMessage(change: RunChange): Promise<boolean> {
  const unread = change.db
    .selectFrom('messages')
    .select('position')
    .where('run_id', '=', change.run.id)
    .where('step', 'is', null);
  return (await unread.limit(1).executeTakeFirst()) !== undefined;
}

const MARK_READ = new Statement((db, runId: string, step: number) =>
  db.updateTable('messages').set({ step }).where('run_id', '=', runId).where('step', 'is', null),
);

export function markMessagesRead(change: RunChange, step: number): Promise<void> {
  return MARK_READ.send(change.db, change.run.id, step);
}

export function messagesOf(db: Db, runId: string): Promise<MessageRow[]> {
  return db.selectFrom('messages').selectAll().where('run_id', '=', runId).orderBy('position').execute();
}
