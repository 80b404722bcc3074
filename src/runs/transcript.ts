import { promptTokens } from '../domain/money.js';
import type { TranscriptEntry } from '../domain/transcript.js';
import { unpack } from '../store/stored.js';
import type { Db, MessageRow } from '../store/tables.js';

export interface History {
  transcript: TranscriptEntry[];
  messages: MessageRow[];
  /** The size of this run's latest prompt that the provider counted. */
  measured?: { bytes: number; tokens: number };
}

/** What the model call at `step` follows, unread messages included. */
export async function loadHistory(db: Db, runId: string, step: number): Promise<History> {
  const messages = await db
    .selectFrom('messages')
    .selectAll()
    .where('run_id', '=', runId)
    .orderBy('position')
    .execute();
  const steps = await db
    .selectFrom('steps')
    .select(['step', 'status', 'reused', 'prompt_bytes', 'reply', 'result'])
    .where('run_id', '=', runId)
    .where('step', '<', step)
    .orderBy('step')
    .execute();

  const history: History = { transcript: [], messages };
  let read = 0;
  const readMessagesUpTo = (reader: number) => {
    for (let next = messages[read]; next && (next.step ?? step) <= reader; next = messages[++read]) {
      history.transcript.push({ role: 'user', text: unpack(next.text) });
    }
  };

  for (const row of steps) {
    const latest = history.transcript.at(-1);
    const reply = unpack(row.reply);
    if (reply) {
      readMessagesUpTo(row.step);
      history.transcript.push({ role: 'assistant', reply, results: [] });
      // A reused step was counted under another definition, and perhaps by another model.
      if (reply.usage && row.prompt_bytes !== null && !row.reused) {
        history.measured = { bytes: row.prompt_bytes, tokens: promptTokens(reply.usage) };
      }
    } else if (latest?.role === 'assistant') {
      latest.results.push({ text: unpack(row.result) ?? '', isError: row.status !== 'completed' });
    }
  }
  readMessagesUpTo(step);
  return history;
}
