import type { ModelVerdict } from '../../../domain/control.js';
import { nameInConfig } from '../../../domain/definition.js';
import type { RecordedMessage, RecordedModelStep } from '../../../domain/recording.js';
import type { TranscriptEntry } from '../../../domain/transcript.js';
import {
  type ClaimedModelStep,
  NOTICES,
  addMessage,
  definitionOf,
  deniedFor,
  failRun,
  findStep,
  hookRequestOfModel,
  markMessagesRead,
  modeOf,
  remember,
  saveDefinition,
  writeStep,
} from '../../../kernel/index.js';
import type { ModelResult } from '../../../platform/models/provider.js';
import type { RunChange } from '../../../platform/store/store.js';
import { pack, unpack } from '../../../platform/store/tables.js';
import { settingsOfModel, viewMessage } from '../export.js';
import { ENDING, RecordingEnded, type Rerun } from './rerun.js';
import { compareAgent, inRecordedWords } from './wording.js';

const NO_USAGE = { fresh_input: 0, cached_input: 0, cache_write: 0, output: 0 };

/** A run's model calls, each claimed and committed by the service's own code, and answered from the recording. */
export class RecordedModelSteps {
  readonly #left: RecordedModelStep[];
  /** The latest turn: its step as recorded, and today. */
  turn = { recorded: 0, now: 0 };
  /** The hash of the run's definition, once that is in the recorded words. */
  #reworded: string | undefined;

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
        await this.#takeRecordedWords(change);
        await this.#applyOutsideEvents(change, recorded);
        return rerun.stage.modelSteps.claim(change, step);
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

  /** The definition changes once more if the run has to be given the tools of a server. */
  async #takeRecordedWords(change: RunChange): Promise<void> {
    const { db, run } = change;
    if (run.definition_hash === this.#reworded) return;
    const definition = inRecordedWords(this.rerun, await definitionOf(db, run));
    this.#reworded = await saveDefinition(db, run.tenant, definition);
    change.update({ definition_hash: this.#reworded });
    if (!this.rerun.recorded.stated) remember(change, { neverClears: true });
  }

  /** Swaps in the recorded summary. Its notices are put as today's, by whose text the kernel knows them. */
  async #takeCompaction(change: RunChange, step: number, { compacted }: RecordedModelStep): Promise<void> {
    if (!compacted) return;
    const messages = this.rerun.recorded.steps.flatMap((each) =>
      each.kind === 'model' ? each.messages : [],
    );
    const texts = new Map(messages.map((message) => [message.text, textToday(message)]));
    const entries = compacted.map((entry): TranscriptEntry =>
      entry.role === 'user' ? { ...entry, text: texts.get(entry.text) ?? entry.text } : entry,
    );
    await writeStep(change, { step }, { compacted: pack(entries) });
  }

  /** Applies what came from outside the run: a switch to a fallback model, and messages. */
  async #applyOutsideEvents(change: RunChange, recorded: RecordedModelStep | undefined): Promise<void> {
    if (!recorded || recorded.purpose === 'judge') return;
    const isFallback = recorded.name !== this.rerun.recorded.model && !recorded.reused;
    remember(change, { fallback: isFallback ? { model: recorded.name, since: change.now } : undefined });
    const sent = recorded.messages.filter(({ kind }) => kind === 'input' || kind === 'notice');
    // The recorded notices take the place of those that today's run has queued in its own words.
    if (sent.some(({ kind }) => kind === 'notice'))
      await change.db
        .deleteFrom('messages')
        .where((eb) => eb.and({ run_id: change.run.id, kind: 'notice' }))
        .where('step', 'is', null)
        .execute();
    await deliver(change, sent);
  }

  /** A compaction that only clears or cuts results, and a judge that cannot be afforded, are steps with no call. */
  async #passCallFree(step: number, recorded: RecordedModelStep | undefined): Promise<void> {
    await this.rerun.change(async (change) => {
      const row = await findStep(change.db, change.run.id, step);
      if (row?.kind !== 'model' || row.status !== 'completed' || row.epoch > 0) return;
      this.#requirePurpose(recorded, row.purpose);
      this.#left.pop();
      this.rerun.trial.compared++;
      await takeRecordedMessages(change, step, recorded.messages);
      await this.#takeCompaction(change, step, recorded);
    });
  }

  #requirePurpose(recorded: RecordedModelStep | undefined, purpose: string): asserts recorded {
    const { compare, recorded: run } = this.rerun;
    if (!recorded && run.is_cut_short) throw new RecordingEnded();
    if (!recorded) throw compare.differ(ENDING, describeEnding(run), 'another model call');
    compare.same({ step: recorded.step, what: 'request', part: 'purpose' }, recorded.purpose, purpose);
  }

  async #answer(claimed: ClaimedModelStep, recorded: RecordedModelStep | undefined) {
    const { rerun } = this;
    const { step } = claimed.claim;
    this.#requirePurpose(recorded, claimed.purpose);
    if (!recorded.reused) await this.#compareRequest(claimed, recorded);
    this.#left.pop();
    rerun.trial.compared++;
    if (claimed.purpose === 'turn') this.turn = { recorded: recorded.step, now: step };
    if (recorded.status !== 'completed' && recorded.status !== 'failed') throw new RecordingEnded();

    const { reply, error } = recorded;
    await rerun.change(async (change) => {
      await takeRecordedMessages(change, step, recorded.messages);
      // A message that came while the model was answering kept the run from ending.
      if (reply?.calls.length === 0 && claimed.purpose === 'turn')
        await deliver(change, this.next?.messages.filter(({ kind }) => kind === 'input') ?? []);
    });
    const failure = { code: 'provider_unavailable', message: '', ...error, isTransient: false };
    const isAnswered = reply && reply.stop !== 'cut_off' && error?.code !== 'denied_by_middleware';
    if (!isAnswered && claimed.purpose === 'turn')
      return rerun.change((change) => Promise.resolve(failRun(change, failure)));
    const verdict = await this.#commit(
      claimed,
      isAnswered
        ? { ok: true, reply: recorded.reused ? { ...reply, usage: NO_USAGE } : reply }
        : { ok: false, failure, partial: null },
    );
    await rerun.change(async (change) => {
      await this.#takeCompaction(change, step, recorded);
      if (recorded.reused) await markReused(change, step, claimed.purpose === 'turn');
    });
    return verdict;
  }

  #commit(claimed: ClaimedModelStep, result: ModelResult) {
    const ended = { ...claimed, result, wasAborted: false, retryForMs: 0 };
    return this.rerun.change((change) => this.rerun.stage.modelSteps.commit(change, ended));
  }

  async #compareRequest(claimed: ClaimedModelStep, recorded: RecordedModelStep): Promise<void> {
    const { rerun } = this;
    const { compare, stage } = rerun;
    const at = (part: string) => ({ step: recorded.step, what: 'request' as const, part });
    if (claimed.purpose === 'turn') {
      const offered = new Set(claimed.call.prompt.tools.map(({ name }) => name));
      const tools = claimed.definition.tools.filter(
        ({ name, isUnlisted }) => isUnlisted ?? offered.has(name),
      );
      const mode = await rerun.change((change) => Promise.resolve(modeOf(change)));
      compareAgent(rerun, {
        recorded,
        definition: { ...claimed.definition, tools },
        model: claimed.model,
        mode,
      });
    } else {
      compare.same(at('model'), rerun.recorded.models[recorded.name], settingsOfModel(claimed.model));
    }

    const rows = await stage.store.db
      .selectFrom('messages')
      .selectAll()
      .where((eb) => eb.and({ run_id: rerun.id, step: claimed.claim.step }))
      .orderBy('position')
      .execute();
    const isCompared = ({ kind }: RecordedMessage) => kind !== 'wrap_up' || this.#comparesWrapUp(claimed);
    const [before, now] = [recorded.messages, rows.map(viewMessage)].map((all) =>
      gist(all.filter(isCompared)),
    );
    compare.same(at('messages'), before, now);

    const denial = await stage.live.current.hooks
      .beforeModel(hookRequestOfModel(claimed, rerun.trial.recording.context))
      .then(() => undefined, deniedFor);
    if (denial !== undefined && recorded.error?.code !== 'denied_by_middleware')
      throw compare.differ({ ...at('middleware'), what: 'verdict' }, 'allow', `deny: ${denial}`);
  }

  /** In version 0.1, a `soft_turns` that nobody had set did not follow `max_turns`. */
  #comparesWrapUp({ definition }: ClaimedModelStep): boolean {
    const { recorded, stage, trial, parent } = this.rerun;
    const agent = stage.live.current.agents.get(nameInConfig(definition));
    const given = parent ? undefined : trial.recording.overrides.budget;
    return Boolean(recorded.stated ?? given?.soft_turns ?? agent?.budget?.soft_turns);
  }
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

/**
 * The messages as comparable text, without their order of arrival. Perdure's own count only by their kind. What a
 * status says is compared with the agent, and `carry_on` only takes back a `wrap_up`, which may be another run's.
 */
function gist(messages: RecordedMessage[]): string {
  const texts = messages
    .filter(({ kind }) => kind !== 'status' && kind !== 'carry_on')
    .map(({ kind, text }) => (kind === 'input' ? text : `[Perdure: ${kind}]`));
  return [...new Set(texts)].sort().join('\n');
}

/** The kernel finds by their text which of its fixed notices a model has had. */
function textToday({ kind, text }: RecordedMessage): string {
  return kind === 'input' || kind === 'notice' || kind === 'status' ? text : NOTICES[kind];
}

/** Adds the messages, except those that are already queued or were read by an earlier attempt. */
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

/** Swaps in the recorded messages and statuses, so that prompts keep their size and compact at the same point. */
async function takeRecordedMessages(
  change: RunChange,
  step: number,
  messages: RecordedMessage[],
): Promise<void> {
  await change.db
    .deleteFrom('messages')
    .where((eb) => eb.and({ run_id: change.run.id, step }))
    .execute();
  if (messages.length === 0) return;
  for (const message of messages) await addMessage(change, message.kind, textToday(message), message.images);
  await markMessagesRead(change, step);
}

/** A replay is not charged for a step that it reuses, in money or in turns. */
async function markReused(change: RunChange, step: number, isTurn: boolean): Promise<void> {
  await writeStep(change, { step }, { reused: 1 });
  if (isTurn) change.update({ turns: change.run.turns - 1 });
}
