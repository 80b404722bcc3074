import { LRUCache } from 'lru-cache';
import { promptTokens } from '../domain/money.js';
import type { TranscriptEntry } from '../domain/transcript.js';
import { unpack } from '../store/stored.js';
import type { Db, MessageKind, RunRow } from '../store/tables.js';

const AFTER_EVERY_STEP = 2 ** 31 - 1;

export interface History {
  transcript: TranscriptEntry[];
  messageKinds: MessageKind[];
  /** The size of this run's latest prompt that the provider counted. */
  measured?: { bytes: number; tokens: number };
}

type Part = History & { chars: number };

// A run that has ended never changes, and a long thread would otherwise be read whole for each turn.
const endedRuns = new LRUCache<string, Part & { previousRunId: string | null }>({
  maxSize: 64_000_000,
  sizeCalculation: ({ chars }) => chars + 1000,
});

/** What the model call at `step` follows: the thread's earlier runs, then this one with its unread messages. */
export async function loadHistory(
  db: Db,
  run: Pick<RunRow, 'id' | 'previous_run_id'>,
  step: number,
): Promise<History> {
  const own = await loadPart(db, run.id, step);
  const parts = [own];
  for (let id = run.previous_run_id; id !== null;) {
    const part = endedRuns.get(id) ?? (await loadEndedRun(db, id));
    parts.push(part);
    id = part.previousRunId;
  }
  parts.reverse();
  return {
    transcript: parts.flatMap((part) => part.transcript),
    messageKinds: parts.flatMap((part) => part.messageKinds),
    measured: own.measured,
  };
}

async function loadEndedRun(db: Db, id: string) {
  const { previous_run_id } = await db
    .selectFrom('runs')
    .select('previous_run_id')
    .where('id', '=', id)
    .executeTakeFirstOrThrow();
  const part = { ...(await loadPart(db, id, AFTER_EVERY_STEP)), previousRunId: previous_run_id };
  endedRuns.set(id, part);
  return part;
}

async function loadPart(db: Db, runId: string, step: number): Promise<Part> {
  const messages = await db
    .selectFrom('messages')
    .selectAll()
    .where('run_id', '=', runId)
    .orderBy('position')
    .execute();
  const steps = await db
    .selectFrom('steps')
    .select(['step', 'kind', 'status', 'reused', 'prompt_bytes', 'reply', 'result'])
    .where('run_id', '=', runId)
    .where('step', '<', step)
    .orderBy('step')
    .execute();

  const part: Part = { transcript: [], messageKinds: messages.map(({ kind }) => kind), chars: 0 };
  let read = 0;
  const readMessagesUpTo = (reader: number) => {
    for (let next = messages[read]; next && (next.step ?? step) <= reader; next = messages[++read]) {
      part.transcript.push({ role: 'user', text: unpack(next.text) });
      part.chars += next.text.length;
    }
  };

  for (const row of steps) {
    part.chars += (row.reply ?? row.result ?? '').length;
    const latest = part.transcript.at(-1);
    const reply = unpack(row.reply);
    if (row.kind === 'tool') {
      if (latest?.role === 'assistant')
        latest.results.push({ text: unpack(row.result) ?? '', isError: row.status !== 'completed' });
    } else if (reply && row.status === 'completed') {
      readMessagesUpTo(row.step);
      part.transcript.push({ role: 'assistant', reply, results: [] });
      // A reused step was counted under another definition, and perhaps by another model.
      if (reply.usage && row.prompt_bytes !== null && !row.reused)
        part.measured = { bytes: row.prompt_bytes, tokens: promptTokens(reply.usage) };
    }
  }
  readMessagesUpTo(step);
  return part;
}
