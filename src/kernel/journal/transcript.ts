import type { CompiledQuery } from 'kysely';
import { LRUCache } from 'lru-cache';
import { promptTokens } from '../../domain/money.js';
import { AFTER_EVERY_STEP } from '../../domain/step.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import { Statement, readTogether } from '../../platform/store/statements.js';
import { type Db, type RunRow, type Stored, unpack } from '../../platform/store/tables.js';
import type { Measured } from './size.js';

/** Less is read again in no time, and thousands of parked runs should not fill the cache. */
const WORTH_KEEPING_CHARS = 16_000;

type RunRef = Pick<RunRow, 'id' | 'previous_run_id'>;

export interface History {
  transcript: TranscriptEntry[];
  /** This run's latest prompt that a provider counted, and the name of the model that did. */
  measured?: Measured & { model: string };
}

/** One run's share of a thread's transcript. After a compaction it needs no earlier one. */
interface Part extends History {
  previousRunId: string | null;
  chars: number;
  /** The first step that it does not hold. */
  nextStep: number;
  /** It holds the messages that were read up to this step. */
  readStep: number;
}

// What has ended never changes, and a long thread would otherwise be read whole for each turn.
const cacheOfParts = (maxSize: number) =>
  new LRUCache<string, Part>({ maxSize, sizeCalculation: ({ chars }) => chars + 1000 });
const endedRuns = cacheOfParts(48_000_000);
const liveRuns = cacheOfParts(16_000_000);

/** What the model call at `step` follows: the thread since its last compaction, with this run's unread messages. */
export async function loadHistory(db: Db, run: RunRef, step: number): Promise<History> {
  const { whole, settled } = await loadPart(db, run, step, { known: knownBefore(run.id, step) });
  if (settled && settled.chars >= WORTH_KEEPING_CHARS) liveRuns.set(run.id, settled);
  return withEarlierRuns(db, whole);
}

/** The read that `loadHistory` begins with, for a transaction that expects to make it. */
export function firstReadOfHistory(db: Db, runId: string, step: number): CompiledQuery {
  return LAST_COMPACTION.with(db, runId, knownBefore(runId, step)?.nextStep ?? 1, step);
}

function knownBefore(runId: string, step: number): Part | undefined {
  const known = liveRuns.get(runId);
  return known && known.nextStep <= step ? known : undefined;
}

/** What the model call at `step` followed when it was made. */
export async function loadPastHistory(db: Db, run: RunRef, step: number): Promise<History> {
  return withEarlierRuns(db, (await loadPart(db, run, step, { withUnread: false })).whole);
}

/** What follows a run that has ended, or what a thread inherited. */
export async function transcriptAfter(db: Db, id: string | null): Promise<TranscriptEntry[]> {
  const parts = [];
  while (id !== null) {
    const part: Part =
      endedRuns.get(id) ?? (await (id.startsWith('thr_') ? loadInherited(db, id) : loadEndedRun(db, id)));
    endedRuns.set(id, part);
    parts.push(part);
    id = part.previousRunId;
  }
  return parts.reverse().flatMap((part) => part.transcript);
}

async function withEarlierRuns(db: Db, { previousRunId, transcript, measured }: Part): Promise<History> {
  return { transcript: [...(await transcriptAfter(db, previousRunId)), ...transcript], measured };
}

function partFrom(
  stored: Stored<TranscriptEntry[]> | null,
  step: number,
  previousRunId: string | null,
): Part {
  const [transcript, chars] = [unpack(stored) ?? [], stored?.length ?? 0];
  return { transcript, chars, previousRunId, nextStep: step + 1, readStep: step };
}

async function loadInherited(db: Db, threadId: string): Promise<Part> {
  const { inherited } = await db
    .selectFrom('threads')
    .select('inherited')
    .where('id', '=', threadId)
    .executeTakeFirstOrThrow();
  return partFrom(inherited, 0, null);
}

async function loadEndedRun(db: Db, id: string): Promise<Part> {
  const run = await db
    .selectFrom('runs')
    .select(['id', 'previous_run_id'])
    .where('id', '=', id)
    .executeTakeFirstOrThrow();
  const { whole } = await loadPart(db, run, AFTER_EVERY_STEP);
  // Its task is done with, and may be summarised like anything else.
  for (const entry of whole.transcript) if (entry.role === 'user') delete entry.isTask;
  return whole;
}

const stepsBetween = (db: Db, runId: string, from: number, before: number) =>
  db.selectFrom('steps').where('run_id', '=', runId).where('step', '>=', from).where('step', '<', before);

const LAST_COMPACTION = new Statement((db, runId: string, from: number, before: number) =>
  stepsBetween(db, runId, from, before)
    .select(['step', 'compacted'])
    .where('compacted', 'is not', null)
    .orderBy('step', 'desc')
    .limit(1),
);

const TURN_STEPS = new Statement((db, runId: string, from: number, before: number) =>
  stepsBetween(db, runId, from, before)
    .select(['step', 'kind', 'name', 'status', 'ended_at', 'reused'])
    .select(['prompt_size', 'reply', 'result', 'images'])
    .where('purpose', '=', 'turn')
    .orderBy('step'),
);

const messagesIn = (db: Db, runId: string) =>
  db.selectFrom('messages').selectAll().where('run_id', '=', runId);
const MESSAGES_AFTER = new Statement((db, runId: string, step: number) =>
  messagesIn(db, runId).where('step', '>', step),
);
const MESSAGES_AFTER_OR_UNREAD = new Statement((db, runId: string, step: number) =>
  messagesIn(db, runId)
    .where('step', '>', step)
    .unionAll(messagesIn(db, runId).where('step', 'is', null)),
);

/** Reads only what follows `known`. `settled` is as much of the part as can no longer change. */
async function loadPart(
  db: Db,
  run: RunRef,
  step: number,
  {
    known = partFrom(null, 0, run.previous_run_id),
    withUnread = true,
  }: { known?: Part; withUnread?: boolean } = {},
): Promise<{ whole: Part; settled: Part | undefined }> {
  const compaction = await LAST_COMPACTION.first(db, run.id, known.nextStep, step);
  const part = compaction
    ? partFrom(compaction.compacted, compaction.step, null)
    : { ...known, transcript: [...known.transcript] };
  const MESSAGES = withUnread ? MESSAGES_AFTER_OR_UNREAD : MESSAGES_AFTER;
  const reads = [
    TURN_STEPS.with(db, run.id, part.nextStep, step),
    MESSAGES.with(db, run.id, part.readStep),
  ] as const;
  const [steps, messages] = await readTogether(db, ...reads);
  messages.sort((a, b) => a.position - b.position);

  let read = 0;
  const readMessagesUpTo = (reader: number) => {
    for (let next = messages[read]; next && (next.step ?? step) <= reader; next = messages[++read]) {
      const images = unpack(next.images);
      part.transcript.push({
        role: 'user',
        text: unpack(next.text),
        ...(images && { images }),
        ...(next.kind === 'input' && { isTask: true }),
        ...(next.kind === 'status' && { isStatus: true }),
      });
      part.chars += next.text.length;
    }
    part.readStep = reader;
  };

  for (const row of steps) {
    part.chars += (row.reply ?? row.result ?? '').length;
    const latest = part.transcript.at(-1);
    const [reply, images, size] = [unpack(row.reply), unpack(row.images), unpack(row.prompt_size)];
    if (row.kind === 'tool' && latest?.role === 'assistant') {
      latest.results.push({
        text: unpack(row.result) ?? '',
        isError: row.status !== 'completed',
        id: `${run.id}-${row.step}`,
        ...(images && { images }),
      });
    } else if (reply && row.status === 'completed') {
      readMessagesUpTo(row.step);
      part.transcript.push({ role: 'assistant', reply, results: [] });
      // A reused step was counted under another definition.
      if (reply.usage && size && !row.reused)
        part.measured = { ...size, tokens: promptTokens(reply.usage), model: unpack(row.name) };
    }
  }
  part.nextStep = step;
  const settled = steps.every(({ ended_at }) => ended_at !== null)
    ? { ...part, transcript: [...part.transcript] }
    : undefined;
  readMessagesUpTo(step);
  return { whole: part, settled };
}
