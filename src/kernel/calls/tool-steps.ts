import type { CallRef, ToolVerdict } from '../../domain/control.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import type { Log } from '../../platform/service/log.js';
import { diskFull, storageFaultOf } from '../../platform/store/faults.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import type { Workspaces } from '../../platform/workspace/workspaces.js';
import type { LiveConfig } from '../config/config.js';
import { Attempts, type IsCurrent, type Retry } from '../journal/attempt.js';
import type { DeltaWriter } from '../journal/deltas.js';
import { STEP } from '../journal/steps.js';
import { meterOfStep } from '../money/meter.js';
import { readsOfPauses } from '../policy/pauses.js';
import type { Vault } from '../tenants/vault.js';
import { makeCall } from './call.js';
import { type ClaimRequest, claimToolStep } from './claim.js';
import { commitToolStep } from './commit.js';
import type { CallEnding, CallPlugin, ClaimedToolStep } from './executor.js';

/** Makes a run's calls to its tools. */
export class ToolSteps {
  readonly #attempts: Attempts;

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly deltas: DeltaWriter,
    private readonly workspaces: Workspaces,
    private readonly plugins: readonly CallPlugin[],
    private readonly log: Log,
  ) {
    this.#attempts = new Attempts(store, log);
  }

  /** One attempt at a tool step: claim, call, commit. */
  run(ref: CallRef, signal: AbortSignal, isCurrent: IsCurrent): Promise<ToolVerdict | Retry> {
    const { store, deltas, plugins, log } = this;
    const { runId, step } = ref;
    return this.#attempts.untilHalted(runId, signal, async (controller) => {
      const claimed = await this.#attempts.claim(
        runId,
        { signal: controller.signal, isCurrent },
        (change, beforeTakeover) => this.claim(change, { ...ref, beforeTakeover }),
        (db, { tenant }) => [STEP.with(db, runId, step), ...readsOfPauses(db, tenant)],
      );
      if (claimed.kind !== 'claimed') return claimed;

      const commit = (ending: CallEnding) =>
        this.#attempts.commit(
          runId,
          signal,
          (change) => this.commit(change, claimed, ending),
          (db) => [STEP.with(db, runId, step)],
        );
      let hasStarted = false;
      // The claim has marked the call as in doubt. Until it starts, it is known not to have been sent.
      const endingOfFault = (error: unknown): CallEnding => {
        const fault = storageFaultOf(error);
        if (fault) return { kind: 'stalled', fault, hasStarted };
        if (hasStarted) throw error;
        if (controller.signal.aborted) return { kind: 'not_started' };
        log.error(
          { err: error, run_id: runId, step },
          'a call could not be started, and will be tried again',
        );
        return { kind: 'not_started', hasFailed: true };
      };
      const prepared = await this.#prepare(claimed, controller.signal).catch(endingOfFault);
      if ('kind' in prepared) return commit(prepared);

      const { lease } = prepared;
      let recorded: WorkspaceState | undefined;
      try {
        if (controller.signal.aborted) return await commit({ kind: 'not_started' });
        const cutShort = endingOnAbort(controller, claimed.tool.timeout_ms, () => hasStarted);
        const around = {
          ...prepared,
          blobs: store.blobs,
          deltas,
          plugins,
          meter: meterOfStep(store, this.live, ref),
          controller,
          onStart: () => (hasStarted = true),
          onReceived: cutShort.cancel,
        };
        const calling = plugins.reduce(
          (call, plugin) => () => plugin.aroundToolCall?.(claimed, call) ?? call(),
          () => makeCall(claimed, around).catch(endingOfFault),
        )();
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

  claim(change: RunChange, request: ClaimRequest): Promise<ClaimedToolStep | ToolVerdict> {
    const { vault, plugins } = this;
    return claimToolStep(change, { config: this.live.current, vault, plugins }, request);
  }

  commit(change: RunChange, claimed: ClaimedToolStep, ending: CallEnding): Promise<ToolVerdict | Retry> {
    return commitToolStep(
      change,
      { deltas: this.deltas, plugins: this.plugins, vault: this.vault, log: this.log },
      claimed,
      ending,
    );
  }

  async #prepare(claimed: ClaimedToolStep, signal: AbortSignal) {
    const { vault, workspaces } = this;
    const { config, threadId, workspace: state, environment, tool } = claimed;
    if (tool.workspace === 'runs_code' && !(await workspaces.hasRoom())) throw diskFull();
    const secrets = config.secrets.with(await vault.open(claimed.tenant));
    const lease = claimed.usesWorkspace
      ? await workspaces.lease(threadId, { state, environment, signal })
      : undefined;
    return { secrets, lease };
  }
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
