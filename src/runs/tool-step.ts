import type { StepRef, ToolVerdict } from '../domain/control.js';
import { messageOf } from '../domain/text.js';
import { type Retry, claimUnlessAborted, commitPatiently, untilHalted } from './attempt.js';
import type { Services } from './services.js';
import { type ClaimedToolStep, claimToolStep } from './tool-claim.js';
import { type CallEnding, commitToolStep } from './tool-commit.js';

/** One attempt at a tool step: claim, call, commit. */
export function runToolStep(
  services: Services,
  { runId, step }: StepRef,
  signal: AbortSignal,
): Promise<ToolVerdict | Retry> {
  const { config, log } = services;
  return untilHalted(services, runId, signal, async (controller) => {
    const claimed = await claimUnlessAborted(services, runId, controller.signal, (change) =>
      claimToolStep(change, config.tools, step),
    );
    if (claimed.kind !== 'claimed') return claimed;
    const commit = (ending: CallEnding) =>
      commitPatiently(services, runId, signal, (change) => commitToolStep(change, claimed, ending));

    if (controller.signal.aborted) return commit({ kind: 'not_started' });

    const cutShort = endingOnAbort(controller, claimed.tool.timeout_ms);
    const calling = callTool(services, claimed, controller.signal);
    const ending = await Promise.race([cutShort.ending, calling]).finally(cutShort.cancel);
    const verdict = await commit(ending);

    // A tool that ignores its signal may yet succeed, which spares a person the question.
    if (ending.kind !== 'returned' && claimed.tool.effect === 'external') {
      calling
        .then((late) => (late.kind === 'returned' ? commit(late) : undefined))
        .catch((error: unknown) =>
          log.warn({ err: error, run_id: runId, step }, 'could not record a late result'),
        );
    }
    return verdict;
  });
}

function endingOnAbort(
  controller: AbortController,
  timeoutMs: number,
): { ending: Promise<CallEnding>; cancel: () => void } {
  let timer: NodeJS.Timeout | undefined;
  const ending = new Promise<CallEnding>((resolve) => {
    controller.signal.addEventListener('abort', () => resolve({ kind: 'interrupted' }));
    timer = setTimeout(() => {
      resolve({ kind: 'unknown', text: `The call timed out after ${timeoutMs / 1000} s.` });
      controller.abort();
    }, timeoutMs);
  });
  return { ending, cancel: () => clearTimeout(timer) };
}

async function callTool(
  { config }: Services,
  claimed: ClaimedToolStep,
  signal: AbortSignal,
): Promise<CallEnding> {
  const { claim, tool, idempotencyKey, context } = claimed;
  const { secrets } = config;
  const call = {
    runId: claim.runId,
    step: claim.step,
    idempotencyKey,
    context,
    signal,
    secret: (name: string) => secrets.get(name),
  };
  try {
    return { kind: 'returned', text: secrets.redact(await config.tools.run(tool, claimed.arguments, call)) };
  } catch (error) {
    // By name: a user's module may have its own copy of the class.
    const name = error instanceof Error ? error.name : '';
    const kind =
      name === 'OutcomeUnknown' ? 'unknown' : name === 'NotCarriedOut' ? 'not_carried_out' : 'failed';
    return { kind, text: secrets.redact(messageOf(error)) };
  }
}
