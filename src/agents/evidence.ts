import { cutMiddle } from '../domain/text.js';
import { unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';

const MAX_CALLS = 40;
const MAX_PART_CHARS = 600;

/** The latest calls of the sub-agents that these steps started, from the journal and not in their own words. */
export async function evidenceOf(db: Db, runId: string, steps: number[]): Promise<string> {
  if (steps.length === 0) return '';
  const children = db
    .selectFrom('steps')
    .select('child_run_id')
    .where('run_id', '=', runId)
    .where('step', 'in', steps.slice(-MAX_CALLS));
  const calls = await db
    .selectFrom('steps')
    .select(['name', 'arguments', 'status', 'result'])
    .where('run_id', 'in', children)
    .where('kind', '=', 'tool')
    .orderBy('run_id', 'desc')
    .orderBy('step', 'desc')
    .limit(MAX_CALLS)
    .execute();
  const lines = calls.reverse().map((call) =>
    JSON.stringify({
      tool: unpack(call.name),
      arguments: cutMiddle(call.arguments ?? '', MAX_PART_CHARS),
      status: call.status,
      result: cutMiddle(unpack(call.result) ?? '', MAX_PART_CHARS),
    }),
  );
  return `The tool calls that were recorded for this work, the latest ${MAX_CALLS} at most:\n${lines.join('\n') || '(none)'}`;
}
