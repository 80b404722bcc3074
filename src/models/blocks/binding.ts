import { createHash } from 'node:crypto';
import { stringify } from 'safe-stable-stringify';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { ModelCall } from '../provider.js';
import { identifyClaude } from './claude.js';

/**
 * From version 5.1, Claude refuses a thinking block if anything before it has changed, as it has after
 * a compaction or under other instructions. So a reply notes a digest of the prompt that led to it.
 * Item `n` is the digest of all that precedes entry `n`, and the last is that of the whole prompt.
 * A model that makes no such check gets none.
 */
export function prefixDigests({ model, prompt }: ModelCall): string[] {
  if ((identifyClaude(model.id)?.version ?? 0) < 5.1) return [];
  const tools = prompt.tools.map(({ name, description, parameters }) => [name, description, parameters]);
  const hash = createHash('sha256');
  return [[prompt.instructions, tools, model.params.tools], ...prompt.transcript.map(contentOf)].map((item) =>
    hash.update(stringify(item)).copy().digest('base64url'),
  );
}

function contentOf(entry: TranscriptEntry): unknown[] {
  if (entry.role === 'user') return [entry.text, entry.images ?? []];
  const results = entry.results.map(({ text, isError, images = [] }) => [text, isError, images]);
  return [entry.reply.text, entry.reply.calls, results];
}
