// Rehearsals that do a stored run's task again from its start, as a backtest's do.
import type { ModelVerdict, Outcome } from '../../domain/control.js';
import { isDirected } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import type { RehearsalTerms } from '../../domain/rehearsal.js';
import { hasEnded } from '../../domain/run.js';
import { AFTER_EVERY_STEP } from '../../domain/step.js';
import type { RunChange, Store, Transaction } from '../../platform/store/store.js';
import { type Db, type RunRow, pack, unpack } from '../../platform/store/tables.js';
import type { ToolSteps } from '../calls/tool-steps.js';
import type { Config, LiveConfig } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { addMessage, messagesOf } from '../journal/messages.js';
import { openingCalls } from '../journal/opening.js';
import { recoveryOf, remember } from '../journal/progress.js';
import { findStep } from '../journal/steps.js';
import { type Admission, type Unready, admit } from '../lifecycle/admission.js';
import { createRun } from '../lifecycle/create.js';
import type { Finalizer } from '../lifecycle/finalize.js';
import type { Freezer, Frozen } from '../lifecycle/freeze.js';
import { reuseStep } from '../model/reuse.js';
import { ceilingOf, keptWithin } from '../money/ceiling.js';
import { configFor } from '../rehearsal/terms.js';
import { type Caller, mayLoosenTerms } from '../tenants/caller.js';
import type { Vault } from '../tenants/vault.js';
import { beginningOf, createThread } from '../threads/lifecycle.js';
import { narrowedMode } from './replay.js';

/** About how long one transaction of reused steps goes on. On SQLite, it holds up every other. */
const STRETCH_MS = 10;

/** How a rehearsal's agent departs from its original's. `config` may be a candidate's. */
export interface Departure {
  config: Config;
  agent?: string;
  model?: string;
  instructions?: string;
}

export class Rehearsals {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly freezer: Freezer,
    private readonly admission: Admission,
    private readonly toolSteps: ToolSteps,
    private readonly finalizer: Finalizer,
  ) {}

  /** What a rehearsal of this run would be. Throws a `Refusal` that says why there can be none. */
  async freeze(caller: Caller, original: RunRow, departure: Departure): Promise<Frozen> {
    const { db } = this.store;
    const { config, agent = original.agent } = departure;
    const { tenant } = original;
    const changes = await requireRehearsable(db, original);
    const request = await db
      .selectFrom('run_requests')
      .select(['overrides', 'context'])
      .where('run_id', '=', original.id)
      .executeTakeFirstOrThrow();
    const asked = unpack(request.overrides);
    // A run that was topped up would otherwise run out where its original went on.
    const budget = changes.includes('budget.changed') ? unpack(original.budget) : (asked.budget ?? {});
    const ceiling = mayLoosenTerms(caller) ? {} : ((await ceilingOf(db, config, tenant, agent)) ?? {});
    const overrides = {
      ...asked,
      model: departure.model ?? asked.model,
      instructions: [asked.instructions, departure.instructions].filter(Boolean).join('\n\n') || undefined,
      budget: { ...keptWithin(budget, ceiling), on_exceeded: 'fail' as const },
    };
    const context = unpack(request.context);
    return this.freezer.freeze({ tenant, by: caller, agent, overrides, context }, config);
  }

  /** Stores a rehearsal with its original's input, files, state and earlier transcript. `advance` then starts it. */
  async create(
    tx: Transaction,
    original: RunRow,
    { frozen, terms, purseId }: { frozen: Frozen; terms: RehearsalTerms; purseId: string },
  ): Promise<string> {
    const { db } = tx;
    const mode = await narrowedMode(db, original);
    const beginning = { ...(await beginningOf(db, original)), mode, workspace: undefined, isRehearsal: true };
    const thread = await createThread(db, original.tenant, beginning);
    const clockShiftMs = (original.started_at ?? original.created_at) - Date.now();
    const change = await createRun(tx, this.live.current, {
      ...frozen,
      thread,
      metadata: unpack(original.metadata),
      submitters: [],
      rehearsal: { ...terms, isFromStart: true, clockShiftMs },
      originalId: original.id,
      purseId,
    });
    const files = pack({ tree: unpack(original.base_workspace).tree, volatile: [] });
    const previous_run_id = thread.hasInherited ? thread.id : null;
    change.update({ in_line: 0, previous_run_id, base_workspace: files, workspace: files });
    await db
      .updateTable('threads')
      .set({ latest_run_id: change.run.id })
      .where('id', '=', thread.id)
      .execute();
    await copyFirstMessages(change, original, frozen);
    await keepBriefing(change, original, frozen);
    return change.run.id;
  }

  /**
   * Takes a rehearsal through the steps that it can reuse, which are no calls and need no workflow. Then it ends the
   * run, or gives it a workflow that goes on from there. It is safe to call again, and in several processes at once.
   */
  async advance(runId: string): Promise<void> {
    for (let isStuck = false, isSlow = false; ;) {
      let tries = 0;
      const next = await this.store.changeRun(runId, (change) => {
        // A user's hook or schema starts the transaction again, so each step then gets one of its own.
        isSlow ||= tries++ > 0;
        return this.#takeSteps(change, { until: isSlow ? 0 : performance.now() + STRETCH_MS, isStuck });
      });
      if (next === 'left') return;
      if (next === 'more') continue;
      if ('status' in next) return this.finalizer.finalize(runId, next);
      await this.admission.makeReady(next);
      isStuck = true;
    }
  }

  /** With `isStuck`, the run has had its one try at getting ready without a workflow. */
  async #takeSteps(
    change: RunChange,
    { until, isStuck }: { until: number; isStuck: boolean },
  ): Promise<Outcome | Unready | 'more' | 'left'> {
    const { db, run } = change;
    if (hasEnded(run) || recoveryOf(change).hasWorkflow) return 'left';
    const config = await configFor(db, run, this.live.current);
    const definition = await definitionOf(db, run);
    // Only a pool's own workers can reach its tools.
    if (isDirected(definition) || definition.pool) return handOver(change);
    const unadmitted = await admit(change, config);
    if (unadmitted?.kind === 'stopped') return unadmitted.outcome;
    if (unadmitted) return 'run' in unadmitted && !isStuck ? unadmitted : handOver(change);
    if (run.answer_step !== null) return { status: 'completed', step: run.answer_step };

    do {
      const verdict =
        (await openingCalls(change)) ??
        (await reuseStep(change, { config, vault: this.vault }, run.first_step));
      if (verdict?.kind === 'stopped') return verdict.outcome;
      if (verdict?.kind === 'answer') return { status: 'completed', step: verdict.step };
      if (!verdict || !('nextStep' in verdict) || !(await this.#settle(change, verdict)))
        return handOver(change);
      change.update({ first_step: verdict.nextStep });
    } while (performance.now() < until);
    return 'more';
  }

  /** Returns whether the turn is over, with no call that must really be made and no risk judge to hear. */
  async #settle(change: RunChange, verdict: Extract<ModelVerdict, { nextStep: number }>): Promise<boolean> {
    if (verdict.kind === 'unfinished') return !(await findStep(change.db, change.run.id, verdict.nextStep));
    for (const { step } of verdict.calls)
      if ((await this.toolSteps.claim(change, { step, onlySettles: true })).kind !== 'done') return false;
    return true;
  }
}

async function handOver(change: RunChange): Promise<'left'> {
  remember(change, { hasWorkflow: true });
  await change.tellWorkflow({ kind: 'start' });
  return 'left';
}

/** Returns the kinds of change that someone made to the run while it was live. */
async function requireRehearsable(db: Db, run: RunRow): Promise<string[]> {
  if (run.root_run_id !== null) throw new Refusal('sub_agent', `It is a sub-agent of ${run.root_run_id}.`);
  if (run.rehearsal !== null) throw new Refusal('invalid_request', 'It is a rehearsal itself.');
  if (!hasEnded(run)) throw new Refusal('run_live', `It is still ${run.status}.`);
  if (run.in_line || run.started_at === null)
    throw new Refusal('run_not_started', 'It ended before it began.');
  const events = await db
    .selectFrom('events')
    .select('type')
    .where('run_id', '=', run.id)
    .where('type', 'in', ['budget.changed', 'mode.changed'])
    .execute();
  const changes = events.map(({ type }) => type);
  if (changes.includes('mode.changed'))
    throw new Refusal('invalid_request', 'Its mode was changed while it ran.');
  return changes;
}

/** The task, with what the original was told beside it. A directed run has no turns to time later messages by. */
async function copyFirstMessages(change: RunChange, original: RunRow, { definition }: Frozen): Promise<void> {
  const messages = await messagesOf(change.db, original.id);
  const firstReader = messages[0]?.step;
  for (const { kind, step, text, images } of messages) {
    const isFirst = step === firstReader || isDirected(definition);
    if (isFirst && (kind === 'input' || kind === 'notice'))
      await addMessage(change, kind, unpack(text), unpack(images) ?? []);
  }
}

/** Today's memory may hold what the original went on to learn, so the rehearsal is reminded of what the original was. */
async function keepBriefing(change: RunChange, original: RunRow, { definition }: Frozen): Promise<void> {
  const briefing = unpack(original.recovery)?.briefing;
  const before = await definitionOf(change.db, original);
  const sourcesOf = ({ memory, skills, opening }: typeof definition) =>
    pack([memory, skills?.unlisted && skills.tree, opening]);
  if (briefing && sourcesOf(before) === sourcesOf(definition))
    remember(change, { briefing: { position: AFTER_EVERY_STEP, lines: briefing.lines } });
}
