import { Refusal } from '../domain/refusal.js';
import { cutMiddle } from '../domain/text.js';
import type { TranscriptEntry } from '../domain/transcript.js';
import { definitionOf } from '../runs/definitions.js';
import { messagesOf } from '../runs/messages.js';
import { contextOf } from '../runs/read/runs.js';
import type { Services } from '../runs/services.js';
import { transcriptAfter } from '../runs/transcript.js';
import { unpack } from '../store/stored.js';
import type { Db, RunRow } from '../store/tables.js';
import { Program } from './program.js';
import { readOptions } from './strategy.js';

const MAX_EARLIER_CHARS = 40_000;

/** From its beginning. Code cannot be frozen, so the strategy is found by its name. Throws a `Refusal`. */
export async function startProgram({ store: { db }, config }: Services, run: RunRow): Promise<Program> {
  const {
    name,
    description,
    strategy: strategyName,
    options,
    output_schema,
    delegates,
    tools,
  } = await definitionOf(db, run);
  const strategy = config.strategies.get(strategyName);
  if (!strategy)
    throw new Refusal(
      'invalid_request',
      `The strategy "${strategyName}" is no longer in the config. Put it back, and replay.`,
    );
  const [input] = await messagesOf(db, run.id);
  return new Program(
    strategy,
    {
      input: unpack(input?.text ?? null) ?? '',
      earlier: await earlierInThread(db, run),
      options: readOptions(strategy, structuredClone(options)),
      context: await contextOf(db, run.id),
      ...structuredClone({ outputSchema: output_schema, self: { name, description }, delegates }),
      tools: tools.map((tool) => tool.name),
    },
    run.tenant,
  );
}

/** What was asked and answered before the run, as text. */
export async function earlierInThread(db: Db, run: RunRow): Promise<string> {
  const transcript = await transcriptAfter(db, run.previous_run_id);
  return cutMiddle(transcript.flatMap(lineOf).join('\n\n'), MAX_EARLIER_CHARS);
}

function lineOf(entry: TranscriptEntry): string[] {
  if (entry.role === 'user') return entry.isStatus ? [] : [`User: ${entry.text}`];
  return entry.reply.calls.length === 0 ? [`Answer: ${entry.reply.text}`] : [];
}
