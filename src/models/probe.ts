import { z } from 'zod';
import type { ModelSpec } from '../domain/definition.js';
import { costNanos, nanosToUsd } from '../domain/money.js';
import { Failure } from '../domain/scalars.js';
import { costOfReply } from './cost.js';
import type { Connection, Provider } from './provider.js';

const OUTPUT_TOKENS = 64;
const TIMEOUT_MS = 60_000;

export const ProbeResult = z.object({
  model: z.string(),
  ok: z.boolean(),
  ms: z.int(),
  cost_usd: z.number().nullable(),
  error: Failure.nullable(),
});
export type ProbeResult = z.infer<typeof ProbeResult>;

/** One small call, not retried and not recorded. */
export async function probeModel(
  provider: Provider,
  model: ModelSpec,
  redact: (text: string) => string,
): Promise<ProbeResult> {
  const startedAt = performance.now();
  const timeUp = new AbortController();
  const timer = setTimeout(() => timeUp.abort(), TIMEOUT_MS);
  const result = await provider.complete({
    model,
    prompt: { instructions: '', tools: [], transcript: [{ role: 'user', text: 'Reply with the word OK.' }] },
    maxOutputTokens: Math.min(OUTPUT_TOKENS, model.max_output_tokens),
    signal: timeUp.signal,
    imageData: () => '',
    onChunk: () => undefined,
  });
  clearTimeout(timer);
  const outcome = { model: model.name, ok: result.ok, ms: Math.round(performance.now() - startedAt) };
  if (result.ok) {
    const nanos = costOfReply(result.reply, model);
    return { ...outcome, cost_usd: nanos === undefined ? null : nanosToUsd(nanos), error: null };
  }
  const { code, message } = timeUp.signal.aborted
    ? { code: 'provider_timeout', message: `No reply in ${TIMEOUT_MS / 1000} s.` }
    : result.failure;
  return { ...outcome, cost_usd: null, error: { code, message: redact(message) } };
}

/** The same for an embedding model, which takes no chat. */
export async function probeEmbeddings(
  connection: Connection,
  model: ModelSpec,
  redact: (text: string) => string,
): Promise<ProbeResult> {
  const { requestEmbeddings } = await import('./embeddings.js');
  const startedAt = performance.now();
  const result = await requestEmbeddings(connection, model, ['OK'], AbortSignal.timeout(TIMEOUT_MS));
  const outcome = { model: model.name, ok: result.ok, ms: Math.round(performance.now() - startedAt) };
  if (!result.ok)
    return {
      ...outcome,
      cost_usd: null,
      error: { code: 'embedding_failed', message: redact(result.message) },
    };
  const { inputTokens: fresh_input } = result;
  const nanos =
    model.price &&
    fresh_input &&
    costNanos(model.price, { fresh_input, cached_input: 0, cache_write: 0, output: 0 });
  return { ...outcome, cost_usd: typeof nanos === 'number' ? nanosToUsd(nanos) : null, error: null };
}
