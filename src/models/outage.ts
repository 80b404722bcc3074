// A call that is lost after it was sent may have been billed. A proxy whose back end is down can lose every
// call in that way, so after one such loss no other is sent until a request that costs nothing gets an answer.
import { request } from 'undici';
import { describeNetworkError } from '../net/dispatcher.js';
import { unavailable } from './attempt.js';
import type { Connection, ModelCall, ModelFailure, ModelResult } from './provider.js';
import { dispatcher } from './transport.js';

const CHECK_TIMEOUT_MS = 10_000;

/** The servers that have lost a call of this process, so that its other runs need not each pay to find out. */
const suspects = new Set<string>();

/** Whether the call failed in a way that another try may get past, and may have been billed. */
export function isLostCall({ failure, partial }: { failure: ModelFailure; partial: object | null }): boolean {
  return failure.isTransient && partial !== null;
}

export async function withOutageCheck(
  connection: Connection,
  call: ModelCall,
  complete: () => Promise<ModelResult>,
): Promise<ModelResult> {
  const { base_url: baseUrl } = connection.settings;
  if (call.checksFirst || suspects.has(baseUrl)) {
    const failure = await check(connection, call.signal);
    if (failure) return { ok: false, failure, partial: null };
    suspects.delete(baseUrl);
  }
  const result = await complete();
  if (!result.ok && isLostCall(result) && !call.signal.aborted) suspects.add(baseUrl);
  return result;
}

/** Any status will do. A server that can refuse this can also refuse a call, and a refusal is free. */
async function check(
  { settings, apiKey }: Connection,
  signal: AbortSignal,
): Promise<ModelFailure | undefined> {
  const root =
    settings.protocol === 'anthropic' ? settings.base_url.replace(/(\/v1)?$/, '/v1') : settings.base_url;
  try {
    const { body } = await request(`${root}/models`, {
      dispatcher,
      headers: apiKey ? { authorization: `Bearer ${apiKey}` } : {},
      headersTimeout: CHECK_TIMEOUT_MS,
      signal,
    });
    // The list of models can be megabytes long.
    body.on('error', () => undefined).destroy();
    return undefined;
  } catch (error) {
    return unavailable(
      `${settings.base_url} does not answer, so no call was sent: ${describeNetworkError(error)}`,
    );
  }
}
