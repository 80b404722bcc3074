import type { CallRef, ToolVerdict } from '../domain/control.js';
import type { WorkspaceState } from '../domain/workspace.js';
import { diskFull, storageFaultOf } from '../store/faults.js';
import { type Retry, claimUnlessAborted, commitPatiently, untilHalted } from './attempt.js';
import type { Services } from './services.js';
import { makeCall } from './tool-call.js';
import { type ClaimedToolStep, claimToolStep } from './tool-claim.js';
import { type CallEnding, commitToolStep } from './tool-commit.js';

/** One attempt at a tool step: claim, call, commit. */
export function runToolStep(
  services: Services,
  ref: CallRef,
  signal: AbortSignal,
  lapsed?: AbortSignal,
): Promise<ToolVerdict | Retry> {
  const { log, deltas } = services;
  const { runId, step } = ref;
  return untilHalted(services, runId, signal, async (controller) => {
    const claimed = await claimUnlessAborted(services, runId, [controller.signal, lapsed], (change) =>
      claimToolStep(change, services, ref),
    );
    if (claimed.kind !== 'claimed') return claimed;

    const commit = (ending: CallEnding) =>
      commitPatiently(services, runId, signal, (change) => commitToolStep(services, change, claimed, ending));
    let hasStarted = false;
    // The claim has marked the call as in doubt. Until it starts, it is known not to have been sent.
    const endingOfFault = (error: unknown): CallEnding => {
      const fault = storageFaultOf(error);
      if (fault) return { kind: 'stalled', fault, hasStarted };
      if (hasStarted) throw error;
      if (controller.signal.aborted) return { kind: 'not_started' };
      log.error({ err: error, run_id: runId, step }, 'a call could not be started, and will be tried again');
      return { kind: 'not_started', hasFailed: true };
    };
    const prepared = await prepare(services, claimed, controller.signal).catch(endingOfFault);
    if ('kind' in prepared) return commit(prepared);

    const { lease } = prepared;
    let recorded: WorkspaceState | undefined;
    try {
      if (controller.signal.aborted) return await commit({ kind: 'not_started' });
      const cutShort = endingOnAbort(controller, claimed.tool.timeout_ms, () => hasStarted);
      const around = {
        ...prepared,
        controller,
        onStart: () => (hasStarted = true),
        onReceived: cutShort.cancel,
      };
      const calling = services.telemetry.toolCall(claimed, () =>
        makeCall(services, claimed, around).catch(endingOfFault),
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

async function prepare(services: Services, claimed: ClaimedToolStep, signal: AbortSignal) {
  const { config, vault, workspaces } = services;
  const { threadId, workspace: state, environment, tool } = claimed;
  if (tool.workspace === 'runs_code' && !(await workspaces.hasRoom())) throw diskFull();
  const secrets = config.secrets.with(await vault.open(claimed.tenant));
  const lease = claimed.usesWorkspace
    ? await workspaces.lease(threadId, { state, environment, signal })
    : undefined;
  return { secrets, lease };
}

function endingOnAbort(
  controller: AbortController,
  timeoutMs: number,
  hasStarted: () => boolean,
): { ending: Promise<CallEnding>; cancel: () => void } {
  let timer: NodeJS.Timeout | undefined;
  const ending = new Promise<CallEnding>((resolve) => {
    controller.signal.addEventListener('abort', () =>
      resolve({ kind: hasStarted() ? 'interrupted' : 'not_started' }),
    );
    timer = setTimeout(() => {
      const text = `The call timed out after ${timeoutMs / 1000} s${hasStarted() ? '' : ', before it was sent'}.`;
      resolve({ kind: hasStarted() ? 'unknown' : 'not_carried_out', text });
      controller.abort();
    }, timeoutMs);
  });
  return { ending, cancel: () => clearTimeout(timer) };
}
