import type { ModelVerdict, Parked, StepRef, Stopped } from '../../domain/control.js';
import { MAX_TIMER_MS } from '../../domain/scalars.js';
import { loadImages } from '../../platform/models/images.js';
import type { ModelResult, Provider } from '../../platform/models/provider.js';
import type { Log } from '../../platform/service/log.js';
import { StorageFault, storageFaultOf } from '../../platform/store/faults.js';
import type { RunChange, Store } from '../../platform/store/store.js';
import type { LiveConfig } from '../config/config.js';
import { Denied } from '../config/hooks.js';
import { Attempts, type BeforeTakeover, type IsCurrent, type Retry } from '../journal/attempt.js';
import type { DeltaWriter } from '../journal/deltas.js';
import { contextOf } from '../journal/runs.js';
import type { Admission } from '../lifecycle/admission.js';
import { configFor } from '../rehearsal/terms.js';
import type { Vault } from '../tenants/vault.js';
import { type Briefer, brief } from './briefing.js';
import {
  type ClaimedModelStep,
  type InnerModelCall,
  claimInnerModelCall,
  claimModelStep,
  countCrash,
  hookRequestOfModel,
  readsOfModelClaim,
} from './claim.js';
import { type EndedAttempt, commitModelStep, readsOfModelCommit } from './commit.js';

/** How a feature takes part in model steps. */
export interface ModelPlugin {
  briefer?: Briefer;
  /** Watches a call. It must make it exactly once, and return its result. */
  aroundModelCall?(claimed: ClaimedModelStep, call: () => Promise<ModelResult>): Promise<ModelResult>;
}

/** Makes a run's calls to its model. */
export class ModelSteps {
  readonly #attempts: Attempts;

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly deltas: DeltaWriter,
    private readonly admission: Admission,
    private readonly plugins: readonly ModelPlugin[],
    private readonly log: Log,
  ) {
    this.#attempts = new Attempts(store, log);
  }

  /** One attempt at a model step: claim and reserve, stream, commit. */
  run({ runId, step }: StepRef, signal: AbortSignal, isCurrent: IsCurrent): Promise<ModelVerdict | Retry> {
    return this.#attempts.untilHalted(runId, signal, async (controller) => {
      const claimed = await this.#claimWhenReady({ runId, step }, controller.signal, isCurrent).catch(
        (error: unknown) => this.#giveUpOrThrow({ runId, step }, error),
      );
      if (claimed.kind !== 'claimed') return claimed;

      return (await this.attempt(claimed, controller, signal)).verdict;
    });
  }

  claim(change: RunChange, step: number, beforeTakeover?: BeforeTakeover) {
    const judging = { config: this.live.current, vault: this.vault };
    return claimModelStep(change, judging, this.#briefers, step, beforeTakeover);
  }

  claimInner(change: RunChange, call: InnerModelCall): Promise<ClaimedModelStep | Parked | Stopped> {
    return claimInnerModelCall(change, this.live.current, call);
  }

  async commit(change: RunChange, ended: EndedAttempt): Promise<ModelVerdict | Retry> {
    const { vault, deltas, log } = this;
    const config = await configFor(change.db, change.run, this.live.current);
    return commitModelStep({ config, vault, deltas, log }, change, ended);
  }

  get #briefers(): Briefer[] {
    return this.plugins.flatMap(({ briefer }) => briefer ?? []);
  }

  /** Makes a claimed call and records what came of it. `signal` ends the wait for a store that is down. */
  async attempt(
    claimed: ClaimedModelStep,
    controller: AbortController,
    signal: AbortSignal,
  ): Promise<{ result: ModelResult; verdict: ModelVerdict | Retry }> {
    const timeLimit = setTimeout(
      () => controller.abort(),
      Math.min(claimed.reservation.timeLeftMs ?? Infinity, MAX_TIMER_MS),
    );
    try {
      const provider = this.live.current.models.provider(claimed.model.provider);
      const result = await this.plugins.reduce(
        (call, plugin) => () => plugin.aroundModelCall?.(claimed, call) ?? call(),
        () => this.#callModel(provider, claimed, controller),
      )();
      const ended = {
        ...claimed,
        result,
        wasAborted: controller.signal.aborted,
        retryForMs: provider.retryForMs,
      };
      const verdict = await this.#attempts.commit(
        claimed.claim.runId,
        signal,
        (change) => this.commit(change, ended),
        readsOfModelCommit(claimed.claim),
      );
      return { result, verdict };
    } finally {
      clearTimeout(timeLimit);
      this.deltas.discard(claimed.claim);
    }
  }

  /** A claim that throws leaves no trace in the journal, so it is counted here. An outage of the store never ends a run. */
  async #giveUpOrThrow({ runId, step }: StepRef, error: unknown): Promise<Stopped> {
    const { store, log } = this;
    if (storageFaultOf(error)) throw error;
    const stopped = await store.changeRun(runId, (change) => Promise.resolve(countCrash(change, step)));
    if (!stopped) throw error;
    log.error({ err: error, run_id: runId, step }, 'a model step keeps failing, and its run is given up');
    return stopped;
  }

  /** What a step needs first is done between tries at its claim, since it cannot be done in a transaction. */
  async #claimWhenReady(
    ref: StepRef,
    signal: AbortSignal,
    isCurrent: IsCurrent,
  ): Promise<ClaimedModelStep | ModelVerdict | Retry> {
    for (;;) {
      const claimed = await this.#attempts.claim(
        ref.runId,
        { signal, isCurrent },
        (change, beforeTakeover) => this.claim(change, ref.step, beforeTakeover),
        readsOfModelClaim(ref),
      );
      if (!('run' in claimed)) return claimed;
      const held =
        claimed.kind === 'unbriefed'
          ? await brief(this.store, this.live, this.#briefers, claimed, ref, signal)
          : await this.admission.makeReady(claimed);
      if (held) return held;
    }
  }

  async #callModel(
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
    const { store, deltas } = this;
    const { hooks } = this.live.current;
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
        maxOutputTokens: claimed.reservation.outputTokens,
        likelyInputTokens,
        checksFirst: claimed.isSuspect,
        signal: controller.signal,
        imageData,
        onChunk: (text) =>
          deltas.write(claim, { type: 'model.delta', text: isStreamed ? text : '' }, () =>
            controller.abort(),
          ),
      });
      if (result.ok) {
        const reply = await hooks.afterModel(request, result.reply);
        return { ok: true, reply, isRewritten: reply !== result.reply };
      }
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
}
