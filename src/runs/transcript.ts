import { LRUCache } from 'lru-cache';
import type { Measured } from '../context/size.js';
import { promptTokens } from '../domain/money.js';
import type { TranscriptEntry } from '../domain/transcript.js';
import { unpack } from '../store/stored.js';
import type { Db, RunRow } from '../store/tables.js';

const AFTER_EVERY_STEP = 2 ** 31 - 1;

export interface History {
  transcript: TranscriptEntry[];

  /** This run's latest prompt that a provider counted, and the name of the model that did. */
  measured?: Measured & { model: string };
}

/** One run's share of a thread's transcript. After a compaction it needs no earlier one. */
interface Part extends History {
  previousRunId: string | null;
  chars: number;
}

// A run that has ended never changes, and a long thread would otherwise be read whole for each turn.
const endedRuns = new LRUCache<string, Part>({
  maxSize: 64_000_000,
  sizeCalculation: ({ chars }) => chars + 1000,
});

/** What the model call at `step` follows: the thread since its last compaction, with this run's unread messages. */
export async function loadHistory(
  db: Db,
  run: Pick<RunRow, 'id' | 'previous_run_id'>,
  step: number,
  { withUnread = true } = {},
): Promise<History> {
  const own = await loadPart(db, run, step, withUnread);
  const parts = [...(await loadEnded(db, own.previousRunId)), own];
  return {
    transcript: parts.flatMap((part) => part.transcript),

    measured: own.measured,
  };
}

/** What follows a run that has ended, or what a thread inherited. */
export async function transcriptAfter(db: Db, id: string): Promise<TranscriptEntry[]> {
  return (await loadEnded(db, id)).flatMap((part) => part.transcript);
}

async function loadEnded(db: Db, lastId: string | null): Promise<Part[]> {
  const parts = [];
  for (let id = lastId; id !== null;) {
    const part =
      endedRuns.get(id) ?? (await (id.startsWith('thr_') ? loadInherited(db, id) : loadEndedRun(db, id)));
    endedRuns.set(id, part);
    parts.push(part);
    id = part.previousRunId;
  }
  return parts.reverse();
}

async function loadInherited(db: Db, threadId: string): Promise<Part> {
  const { inherited } = await db
    .selectFrom('threads')
    .select('inherited')
    .where('id', '=', threadId)
    .executeTakeFirstOrThrow();
  return {
    transcript: unpack(inherited) ?? [],

    previousRunId: null,
    chars: inherited?.length ?? 0,
  };
}

async function loadEndedRun(db: Db, id: string): Promise<Part> {
  const run = await db
    .selectFrom('runs')
    .select(['id', 'previous_run_id'])
    .where('id', '=', id)
    .executeTakeFirstOrThrow();
  const part = await loadPart(db, run, AFTER_EVERY_STEP);
  // Its task is done with, and may be summarised like anything else.
  for (const entry of part.transcript) if (entry.role === 'user') delete entry.isTask;
  return part;
}

async function loadPart(
  db: Db,
  run: Pick<RunRow, 'id' | 'previous_run_id'>,
  step: number,
  withUnread = true,
): Promise<Part> {
  const before = db.selectFrom('steps').where('run_id', '=', run.id).where('step', '<', step);
  const compaction = await before
    .select(['step', 'compacted'])
    .where('compacted', 'is not', null)
    .orderBy('step', 'desc')
    .limit(1)
    .executeTakeFirst();
  const from = compaction?.step ?? 0;
  const steps = await before
    .select(['step', 'kind', 'name', 'status', 'reused', 'prompt_size', 'reply', 'result', 'images'])
    .where('step', '>', from)
    .where('purpose', '=', 'turn')
    .orderBy('step')
    .execute();
  const messages = await db
    .selectFrom('messages')
    .selectAll()
    .where('run_id', '=', run.id)
    .where((eb) => eb.or([...(withUnread ? [eb('step', 'is', null)] : []), eb('step', '>', from)]))
    .orderBy('position')
    .execute();

  const part: Part = {
    transcript: unpack(compaction?.compacted ?? null) ?? [],

    previousRunId: compaction ? null : run.previous_run_id,
    chars: compaction?.compacted?.length ?? 0,
  };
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
  readMessagesUpTo(step);
  return part;
}
