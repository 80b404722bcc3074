import { loadImages } from '../context/images.js';
import type { ModelVerdict, StepRef, Stopped } from '../domain/control.js';
import { MAX_TIMER_MS } from '../domain/scalars.js';
import { Denied } from '../middleware/hooks.js';
import type { ModelResult, Provider } from '../models/provider.js';
import { StorageFault, storageFaultOf } from '../store/faults.js';
import { makeReady } from './admission.js';
import { type Retry, claimUnlessAborted, commitPatiently, untilHalted } from './attempt.js';
import { brief } from './briefing.js';
import { hookRequestOfModel } from './hook-requests.js';
import { type ClaimedModelStep, claimModelStep, countCrash } from './model-claim.js';
import { commitModelStep } from './model-commit.js';
import { contextOf } from './read/runs.js';
import type { Services } from './services.js';

/** One attempt at a model step: claim and reserve, stream, commit. */
export function runModelStep(
  services: Services,
  { runId, step }: StepRef,
  signal: AbortSignal,
  lapsed?: AbortSignal,
): Promise<ModelVerdict | Retry> {
  return untilHalted(services, runId, signal, async (controller) => {
    const claimed = await claimWhenReady(services, { runId, step }, controller.signal, lapsed).catch(
      (error: unknown) => giveUpOrThrow(services, { runId, step }, error),
    );
    if (claimed.kind !== 'claimed') return claimed;

    return (await attemptModelCall(services, claimed, controller, signal)).verdict;
  });
}

/** A claim that throws leaves no trace in the journal, so it is counted here. An outage of the store never ends a run. */
async function giveUpOrThrow(
  { store, log }: Services,
  { runId, step }: StepRef,
  error: unknown,
): Promise<Stopped> {
  if (storageFaultOf(error)) throw error;
  const stopped = await store.changeRun(runId, (change) => Promise.resolve(countCrash(change, step)));
  if (!stopped) throw error;
  log.error({ err: error, run_id: runId, step }, 'a model step keeps failing, and its run is given up');
  return stopped;
}

/** Makes a claimed call and records what came of it. `signal` ends the wait for a store that is down. */
export async function attemptModelCall(
  services: Services,
  claimed: ClaimedModelStep,
  controller: AbortController,
  signal: AbortSignal,
): Promise<{ result: ModelResult; verdict: ModelVerdict | Retry }> {
  const timeLimit = setTimeout(
    () => controller.abort(),
    Math.min(claimed.allowance.timeLeftMs ?? Infinity, MAX_TIMER_MS),
  );
  try {
    const provider = services.config.provider(claimed.model.provider);
    const result = await services.telemetry.modelCall(claimed, () =>
      callModel(services, provider, claimed, controller),
    );
    const ended = {
      ...claimed,
      result,
      wasAborted: controller.signal.aborted,
      retryForMs: provider.retryForMs,
    };
    const verdict = await commitPatiently(services, claimed.claim.runId, signal, (change) =>
      commitModelStep(services, change, ended),
    );
    return { result, verdict };
  } finally {
    clearTimeout(timeLimit);
    services.deltas.discard(claimed.claim);
  }
}

/** What a step needs first is done between tries at its claim, since it cannot be done in a transaction. */
async function claimWhenReady(
  services: Services,
  ref: StepRef,
  signal: AbortSignal,
  lapsed: AbortSignal | undefined,
): Promise<ClaimedModelStep | ModelVerdict | Retry> {
  for (;;) {
    const claimed = await claimUnlessAborted(services, ref.runId, [signal, lapsed], (change) =>
      claimModelStep(change, services, ref.step),
    );
    if (!('run' in claimed)) return claimed;
    const held =
      claimed.kind === 'unbriefed'
        ? await brief(services, claimed, ref, signal)
        : await makeReady(services, claimed);
    if (held) return held;
  }
}

async function callModel(
  { config: { hooks }, store, deltas }: Services,
  provider: Provider,
  claimed: ClaimedModelStep,
  controller: AbortController,
): Promise<ModelResult> {
  const {
    claim,
    model,
    purpose,
    call: { prompt, likelyInputTokens },
  } = claimed;
  const context = hooks.seesModels ? await contextOf(store.db, claim.runId) : {};
  const request = hookRequestOfModel(claimed, context);
  // Only a turn is the agent speaking, and text that a hook may yet refuse must not be seen first.
  const isStreamed = (purpose === 'turn' || purpose === 'cli') && !hooks.vetsReplies;
  const withheld = { text: '', calls: [], extra: undefined };

  let result: ModelResult | undefined;
  try {
    await hooks.beforeModel(request);
    const { imageData, missing } = await loadImages(store.blobs, prompt.transcript);
    if (missing.length > 0) {
      const message = 'An image of this thread is no longer stored.';
      const failure = { code: 'blob_missing', message, isTransient: false, missingImages: missing };
      return { ok: false, failure, partial: null };
    }
    result = await provider.complete({
      model,
      prompt,
      maxOutputTokens: claimed.allowance.outputTokens,
      likelyInputTokens,
      checksFirst: claimed.isSuspect,
      signal: controller.signal,
      imageData,
      onChunk: (text) =>
        deltas.write(claim, { type: 'model.delta', text: isStreamed ? text : '' }, () => controller.abort()),
    });
    if (result.ok) return { ok: true, reply: await hooks.afterModel(request, result.reply) };
    return hooks.vetsReplies && result.partial
      ? { ...result, partial: { ...result.partial, ...withheld } }
      : result;
  } catch (error) {
    // The images could not be read, so nothing was sent and nothing is owed.
    if (error instanceof StorageFault)
      return {
        ok: false,
        failure: { code: error.code, message: error.publicMessage, isTransient: true },
        partial: null,
      };
    if (!(error instanceof Denied)) throw error;
    const failure = { code: 'denied_by_middleware', message: error.message, isTransient: false };
    return { ok: false, failure, partial: result?.ok ? { ...result.reply, ...withheld } : null };
  }
}
