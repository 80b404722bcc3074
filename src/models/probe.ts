import { z } from 'zod';
import type { ModelSpec } from '../domain/definition.js';
import { costNanos, nanosToUsd } from '../domain/money.js';
import { Failure } from '../domain/scalars.js';
import type { Provider } from './provider.js';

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
    const { usage } = result.reply;
    return {
      ...outcome,
      cost_usd: usage && model.price ? nanosToUsd(costNanos(model.price, usage)) : null,
      error: null,
    };
  }
  const { code, message } = timeUp.signal.aborted
    ? { code: 'provider_timeout', message: `No reply in ${TIMEOUT_MS / 1000} s.` }
    : result.failure;
  return { ...outcome, cost_usd: null, error: { code, message: redact(message) } };
}
