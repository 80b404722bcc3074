import { MAX_TIMER_MS, durationMs } from '../domain/scalars.js';
import type { ModelCall, ModelResult } from './provider.js';
import type { ProviderSettings } from './settings.js';

type Deadlines = Pick<ProviderSettings, 'first_chunk_timeout' | 'idle_timeout' | 'timeout'>;

/** Hangs up on a provider that is silent for too long, or takes too long in all. */
export async function withDeadlines(
  deadlines: Deadlines,
  call: ModelCall,
  complete: (call: ModelCall) => Promise<ModelResult>,
): Promise<ModelResult> {
  const hangUp = new AbortController();
  let missed: keyof Deadlines | undefined;
  const start = (deadline: keyof Deadlines) =>
    setTimeout(
      () => {
        missed = deadline;
        hangUp.abort();
      },
      Math.min(durationMs(deadlines[deadline]), MAX_TIMER_MS),
    );

  const total = start('timeout');
  const firstChunk = start('first_chunk_timeout');
  let idle: NodeJS.Timeout | undefined;
  try {
    const result = await complete({
      ...call,
      signal: AbortSignal.any([call.signal, hangUp.signal]),
      onChunk(text) {
        clearTimeout(firstChunk);
        idle = idle?.refresh() ?? start('idle_timeout');
        call.onChunk(text);
      },
    });
    if (result.ok || !missed) return result;
    const message = `The model passed providers.${call.model.provider}.${missed} (${deadlines[missed]}).`;
    return { ...result, failure: { code: 'provider_timeout', message, isTransient: true } };
  } finally {
    [total, firstChunk, idle].forEach(clearTimeout);
  }
}
