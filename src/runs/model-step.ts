import type { ModelVerdict, StepRef } from '../domain/control.js';
import { type Retry, claimUnlessAborted, commitPatiently, untilHalted } from './attempt.js';
import { claimModelStep } from './model-claim.js';
import { commitModelStep } from './model-commit.js';
import type { Services } from './services.js';
import { loadImages } from '../context/images.js';

const MAX_TIMER_MS = 2 ** 31 - 1;

/** One attempt at a model step: claim and reserve, stream, commit. */
export function runModelStep(
  services: Services,
  { runId, step }: StepRef,
  signal: AbortSignal,
): Promise<ModelVerdict | Retry> {
  const { config, deltas } = services;
  return untilHalted(services, runId, signal, async (controller) => {
    const claimed = await claimUnlessAborted(services, runId, controller.signal, (change) =>
      claimModelStep(change, step),
    );
    if (claimed.kind !== 'claimed') return claimed;

    const { claim, model, call, allowance } = claimed;
    const abort = () => controller.abort();
    const timeLimit = setTimeout(abort, Math.min(allowance.timeLeftMs ?? Infinity, MAX_TIMER_MS));
    try {
      const provider = config.provider(model.provider);
      const result = await provider.complete({
        model,
        prompt: call.prompt,
        imageData: await loadImages(services.store.blobs, call.prompt.transcript),
        maxOutputTokens: allowance.outputTokens,
        signal: controller.signal,
        // A summary is not the agent speaking.
        onChunk: (text) =>
          deltas.write(claim, { type: 'model.delta', text: call.compaction ? '' : text }, abort),
      });
      const ended = {
        ...claimed,
        result,
        wasAborted: controller.signal.aborted,
        retryForMs: provider.retryForMs,
      };
      return await commitPatiently(services, runId, signal, (change) =>
        commitModelStep(services, change, ended),
      );
    } finally {
      clearTimeout(timeLimit);
      deltas.discard(claim);
    }
  });
}
