import { settledLines } from '../../context/status.js';
import type { ModelVerdict } from '../../domain/control.js';
import type { AgentDefinition, ModelSpec } from '../../domain/definition.js';
import type { RecordedMessage, RecordedModelStep } from '../../domain/recording.js';
import { deniedFor } from '../../middleware/hooks.js';
import type { ModelResult } from '../../models/provider.js';
import { findStep } from '../../runs/journal.js';
import { addMessage, markMessagesRead } from '../../runs/messages.js';
import { type ClaimedModelStep, claimModelStep } from '../../runs/model-claim.js';
import { commitModelStep } from '../../runs/model-commit.js';
import { hookRequestOfModel } from '../../runs/hook-requests.js';
import { doom } from '../../runs/progress.js';
import { remember } from '../../runs/recovery.js';
import type { RunChange } from '../../store/run-change.js';
import { pack, unpack } from '../../store/stored.js';
import { offeredBy, settingsOfModel } from '../request.js';
import { viewMessage } from '../steps.js';
import { RanOut } from './difference.js';
import type { Rerun } from './rerun.js';

const NO_USAGE = { fresh_input: 0, cached_input: 0, cache_write: 0, output: 0 };

/** A run's model calls, each claimed and committed by the service's own code, and answered from the recording. */
export class ModelSteps {
  readonly #left: RecordedModelStep[];
  /** The latest turn: its step as recorded, and today. */
  turn = { recorded: 0, now: 0 };

  constructor(private readonly rerun: Rerun) {
    this.#left = rerun.recorded.steps.filter((step) => step.kind === 'model').reverse();
  }

  get next(): RecordedModelStep | undefined {
    return this.#left.at(-1);
  }

  async ask(step: number): Promise<ModelVerdict> {
    const { rerun, next: recorded } = this;
    await rerun.apply(recorded?.preceded_by ?? []);
    for (const refusals = [...(recorded?.refusals ?? [])]; ;) {
      const claimed = await rerun.change(async (change) => {
        await this.#setScene(change, recorded);
        return claimModelStep(change, rerun.services, step);
      });
      if (claimed.kind === 'unbriefed') {
        const briefing = { position: claimed.position, lines: [] };
        await rerun.change((change) => Promise.resolve(remember(change, { briefing })));
      } else if ('run' in claimed) {
        await rerun.equip(claimed.run);
      } else if (claimed.kind !== 'claimed') {
        await this.#passCallFree(step, recorded);
        return claimed;
      } else {
        const refusal = claimed.purpose === 'turn' && refusals.shift();
        const failure = refusal && { ...refusal, isTransient: false };
        const verdict = await (failure
          ? this.#commit(claimed, { ok: false, failure, partial: null })
          : this.#answer(claimed, recorded));
        if (verdict.kind !== 'retry') return verdict;
      }
    }
  }

  /** What came from outside: an outage that moved the run to a fallback, and messages. */
  async #setScene(change: RunChange, recorded: RecordedModelStep | undefined): Promise<void> {
    if (!recorded || recorded.purpose === 'judge') return;
    const isFallback = recorded.name !== this.rerun.recorded.model && !recorded.reused;
    remember(change, { fallback: isFallback ? { model: recorded.name, since: change.now } : undefined });
    await deliver(
      change,
      recorded.messages.filter(({ kind }) => kind === 'input' || kind === 'notice'),
    );
  }

  /** A compaction that only cuts results, and a judge that cannot be afforded, are steps with no call. */
  async #passCallFree(step: number, recorded: RecordedModelStep | undefined): Promise<void> {
    await this.rerun.change(async (change) => {
      const row = await findStep(change.db, change.run.id, step);
      if (row?.kind !== 'model' || row.status !== 'completed' || row.epoch > 0) return;
      this.#requirePurpose(recorded, row.purpose);
      this.#left.pop();
      await takeRecordedMessages(change, step, recorded);
      await takeRecordedSummary(change, step, recorded);
    });
  }

  #requirePurpose(recorded: RecordedModelStep | undefined, purpose: string): asserts recorded {
    const { compare, recorded: run } = this.rerun;
    if (!recorded && run.is_cut_short) throw new RanOut();
    const place = { step: recorded?.step ?? null, what: 'request' as const, part: 'purpose' };
    if (!recorded)
      throw compare.differ(
        { ...place, what: 'outcome', part: 'ending' },
        describeEnding(run),
        'another model call',
      );
    compare.same(place, recorded.purpose, purpose);
  }

  async #answer(claimed: ClaimedModelStep, recorded: RecordedModelStep | undefined) {
    const { rerun } = this;
    const { step } = claimed.claim;
    this.#requirePurpose(recorded, claimed.purpose);
    if (!recorded.reused) await this.#compareRequest(claimed, recorded);
    this.#left.pop();
    rerun.trial.compared++;
    if (claimed.purpose === 'turn') this.turn = { recorded: recorded.step, now: step };
    if (recorded.status !== 'completed' && recorded.status !== 'failed') throw new RanOut();

    const { reply, error } = recorded;
    await rerun.change(async (change) => {
      await takeRecordedMessages(change, step, recorded);
      // One that came while the model was answering kept the run from ending.
      if (reply?.calls.length === 0 && claimed.purpose === 'turn')
        await deliver(change, this.next?.messages.filter(({ kind }) => kind === 'input') ?? []);
    });
    const failure = { code: 'provider_unavailable', message: '', ...error, isTransient: false };
    const isAnswered = reply && reply.stop !== 'cut_off' && error?.code !== 'denied_by_middleware';
    if (!isAnswered && claimed.purpose === 'turn')
      return rerun.change((change) => Promise.resolve(doom(change, failure)));
    const verdict = await this.#commit(
      claimed,
      isAnswered
        ? { ok: true, reply: recorded.reused ? { ...reply, usage: NO_USAGE } : reply }
        : { ok: false, failure, partial: null },
    );
    await rerun.change(async (change) => {
      await takeRecordedSummary(change, step, recorded);
      if (recorded.reused) await markReused(change, step, claimed.purpose === 'turn');
    });
    return verdict;
  }

  #commit(claimed: ClaimedModelStep, result: ModelResult) {
    const ended = { ...claimed, result, wasAborted: false, retryForMs: 0 };
    return this.rerun.change((change) => commitModelStep(this.rerun.services, change, ended));
  }

  async #compareRequest(claimed: ClaimedModelStep, recorded: RecordedModelStep): Promise<void> {
    const { rerun } = this;
    const { compare, services } = rerun;
    const at = (part: string) => ({ step: recorded.step, what: 'request' as const, part });
    if (claimed.purpose === 'turn') {
      const offered = new Set(claimed.call.prompt.tools.map(({ name }) => name));
      const tools = claimed.definition.tools.filter(({ name }) => offered.has(name));
      compareAgent(rerun, recorded, { ...claimed.definition, tools }, claimed.model);
    } else {
      compare.same(at('model'), rerun.recorded.models[recorded.name], settingsOfModel(claimed.model));
    }

    const rows = await services.store.db
      .selectFrom('messages')
      .selectAll()
      .where((eb) => eb.and({ run_id: rerun.id, step: claimed.claim.step }))
      .orderBy('position')
      .execute();
    const [before, now] = [gist(recorded.messages), gist(rows.map(viewMessage))];
    compare.same(at('messages'), before, now);

    const denial = await services.config.hooks
      .beforeModel(hookRequestOfModel(claimed, rerun.trial.recording.context))
      .then(() => undefined, deniedFor);
    if (denial !== undefined && recorded.error?.code !== 'denied_by_middleware')
      throw compare.differ({ ...at('middleware'), what: 'verdict' }, 'allow', `deny: ${denial}`);
  }
}

/** What every turn's request begins with. */
export function compareAgent(
  { compare, recorded: run }: Rerun,
  { step, name, without_tools }: Pick<RecordedModelStep, 'step' | 'name' | 'without_tools'>,
  definition: AgentDefinition,
  model: ModelSpec,
): void {
  const at = (part: string) => ({ step, what: 'request' as const, part });
  compare.same(at('model'), run.models[name], settingsOfModel(model));
  compare.same(at('instructions'), run.instructions, definition.instructions);
  const [before, now] = [
    run.tools.filter((tool) => !without_tools.includes(tool.name)),
    offeredBy(definition),
  ];
  const namesOf = (tools: { name: string }[]) => tools.map((tool) => tool.name).join('\n');
  compare.same(at('tools'), namesOf(before), namesOf(now));
  before.forEach((tool, index) => compare.same(at(`the tool ${tool.name}`), tool, now[index]));
}

export function describeEnding({
  status,
  error,
}: {
  status: string;
  error: { code: string } | null;
}): string {
  return error ? `failed (${error.code})` : status;
}

/** Without the clock, the money that is left, what was recalled, and the order in which things arrived. */
function gist(messages: RecordedMessage[]): string {
  const texts = messages.flatMap(({ kind, text }) => (kind === 'status' ? settledLines(text) : [text]));
  return [...new Set(texts)].sort().join('\n');
}

/** Those that are not waiting for the model already, or read by an earlier attempt at its step. */
async function deliver(change: RunChange, messages: RecordedMessage[]): Promise<void> {
  if (messages.length === 0) return;
  const open = change.db
    .selectFrom('steps')
    .select('step')
    .where('run_id', '=', change.run.id)
    .where('status', '=', 'pending');
  const present = await change.db
    .selectFrom('messages')
    .select('text')
    .where('run_id', '=', change.run.id)
    .where((eb) => eb('step', 'is', null).or('step', 'in', open))
    .execute();
  const known = new Set(present.map(({ text }) => unpack(text)));
  for (const { kind, text, images } of messages)
    if (!known.has(text)) await addMessage(change, kind, text, images);
}

/** Statuses included, so that later prompts have the recorded size and are compacted at the same point. */
async function takeRecordedMessages(
  change: RunChange,
  step: number,
  { messages }: RecordedModelStep,
): Promise<void> {
  await change.db
    .deleteFrom('messages')
    .where((eb) => eb.and({ run_id: change.run.id, step }))
    .execute();
  if (messages.length === 0) return;
  for (const { kind, text, images } of messages) await addMessage(change, kind, text, images);
  await markMessagesRead(change, step);
}

async function takeRecordedSummary(
  change: RunChange,
  step: number,
  { compacted }: RecordedModelStep,
): Promise<void> {
  if (!compacted) return;
  await change.db
    .updateTable('steps')
    .set({ compacted: pack(compacted) })
    .where((eb) => eb.and({ run_id: change.run.id, step }))
    .execute();
}

/** A replay is not charged for a step that it reuses, in money or in turns. */
async function markReused(change: RunChange, step: number, isTurn: boolean): Promise<void> {
  await change.db
    .updateTable('steps')
    .set({ reused: 1 })
    .where((eb) => eb.and({ run_id: change.run.id, step }))
    .execute();
  if (isTurn) change.update({ turns: change.run.turns - 1 });
}
