import type { CallRef, ToolVerdict } from '../domain/control.js';
import type { WorkspaceState } from '../domain/workspace.js';
import { diskFull, storageFaultOf } from '../store/faults.js';
import { type Retry, claimUnlessAborted, commitPatiently, untilHalted } from './attempt.js';
import type { Services } from './services.js';
import { makeCall } from './tool-call.js';
import { claimToolStep } from './tool-claim.js';
import { type CallEnding, commitToolStep } from './tool-commit.js';

/** One attempt at a tool step: claim, call, commit. */
export function runToolStep(
  services: Services,
  ref: CallRef,
  signal: AbortSignal,
  lapsed?: AbortSignal,
): Promise<ToolVerdict | Retry> {
  const { config, log, deltas, workspaces } = services;
  const { runId, step } = ref;
  return untilHalted(services, runId, signal, async (controller) => {
    const claimed = await claimUnlessAborted(services, runId, [controller.signal, lapsed], (change) =>
      claimToolStep(change, config, ref),
    );
    if (claimed.kind !== 'claimed') return claimed;
    const commit = (ending: CallEnding) =>
      commitPatiently(services, runId, signal, (change) => commitToolStep(services, change, claimed, ending));

    const { threadId, workspace: state, environment, tool } = claimed;
    if (tool.workspace === 'runs_code' && !(await workspaces.hasRoom()))
      return commit({ kind: 'stalled', fault: diskFull(), hasStarted: false });
    const secrets = config.secrets.with(await services.vault.open(claimed.tenant));
    const lease = claimed.usesWorkspace
      ? await workspaces.lease(threadId, { state, environment, signal: controller.signal })
      : undefined;
    let recorded: WorkspaceState | undefined;
    try {
      if (controller.signal.aborted) return await commit({ kind: 'not_started' });
      const cutShort = endingOnAbort(controller, tool.timeout_ms);
      const calling = services.telemetry.toolCall(claimed, () =>
        makeCall(services, claimed, { controller, lease, secrets }).catch(stalledBy),
      );
      const ending = await Promise.race([cutShort.ending, calling]).finally(cutShort.cancel);
      const verdict = await commit(ending);
      if (verdict.kind === 'done' && 'workspace' in ending) recorded = ending.workspace;

      // A tool that ignores its signal may yet succeed, which spares a person the question.
      if (ending.kind !== 'returned' && claimed.effect === 'external' && !lease) {
        calling
          .then((late) => (late.kind === 'returned' ? commit(late) : undefined))
          .catch((error: unknown) =>
            log.warn({ err: error, run_id: runId, step }, 'could not record a late result'),
          );
      }
      return verdict;
    } finally {
      lease?.release(recorded);
      deltas.discard(claimed.claim);
    }
  });
}

function stalledBy(error: unknown): CallEnding {
  const fault = storageFaultOf(error);
  if (!fault) throw error;
  return { kind: 'stalled', fault, hasStarted: true };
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
