import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { ModelVerdict } from '../../domain/control.js';
import type { ModelSpec, ToolSpec } from '../../domain/definition.js';
import { promptTokens } from '../../domain/money.js';
import type { Prompt } from '../../domain/prompt.js';
import { type ModelReply, type TranscriptEntry, readArguments } from '../../domain/transcript.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import {
  type ClaimedModelStep,
  type Measured,
  NOTICES,
  type NextCall,
  Suspended,
  addMessage,
  asOffered,
  callOf,
  leaveMoneyLine,
  messagesOf,
  recoveryOf,
  remember,
  roomOf,
  showTranscript,
  sizeOf,
  turnNotice,
} from '../../kernel/index.js';
import type { RunChange } from '../../platform/store/store.js';
import { pack, unpack } from '../../platform/store/tables.js';
import { type Calls, MAX_CALLS_PER_SESSION } from './calls.js';
import { SERVER, type WireCall, type WireReply, type WireRequest } from './dialect.js';
import type { Session } from './session.js';

const MONEY_POLL_MS = 1000;

/**
 * Stands between the CLI and the agent's model. The CLI says what is in its conversation, but each reply
 * and each result goes to the model as it was recorded: with its thinking, and with no secret.
 */
export class Conversation {
  /** The text of the latest reply. */
  answer: string | undefined;
  readonly #model: ModelCalls;
  /** Replies with calls, by the id of the first. */
  readonly #turns = new Map<string, Answered & { ids: string[] }>();
  #queue: Promise<unknown> = Promise.resolve();

  /** `told` is the position of the last message that the CLI was started with. */
  constructor(
    private readonly session: Session,
    private readonly calls: Calls,
    private told: number,
  ) {
    this.#model = new ModelCalls(session);
  }

  /** One request at a time. Returns nothing if the conversation is too long for the model. */
  reply(request: WireRequest): Promise<WireReply | undefined> {
    const replying = this.#queue.then(() => this.#reply(request));
    this.#queue = replying.catch(() => undefined);
    return replying;
  }

  /** Resolves once no model call is in flight. */
  async settled(): Promise<void> {
    await this.#queue;
  }

  /** Saves the files and results. A CLI that calls its model has finished its tool calls, so a restart is safe here. */
  async checkpoint(results: WireRequest['results']) {
    const workspace = await this.session.workspace.save();
    await this.calls.record(results, workspace);
    await this.session.change((change) => Promise.resolve(change.update({ workspace: pack(workspace) })));
    return workspace;
  }

  async #reply(request: WireRequest): Promise<WireReply | undefined> {
    const { dialect, step } = this.session;
    const workspace = await this.checkpoint(request.results);
    const transcript = await this.#transcriptOf(request);
    if (this.calls.handedOver >= MAX_CALLS_PER_SESSION) throw new Paused();

    const own = [...ownToolsOf(this.session), ...(dialect.harmless ?? [])];
    const theirs = request.tools.filter(({ name }) => own.includes(name));
    // A request with no tools is the CLI's own side task, such as a summary.
    const ours = request.tools.length > 0 ? servedToolsOf(this.session).map(asOffered) : [];
    const instructions = [request.instructions, step.definition.instructions].filter(Boolean).join('\n\n');
    const prompt = { instructions, tools: [...theirs, ...ours], transcript };
    const answered = await this.#model.make(prompt, this.told, workspace);
    if (!answered) return undefined;

    const { reply } = answered;
    const id = `${this.session.id.slice(0, 12)}_${answered.step}`;
    const calls = reply.calls.map((call, index): WireCall => {
      const read = readArguments(call);
      const isTheirs = theirs.some(({ name }) => name === call.name);
      const isServed = !isTheirs && ours.some(({ name }) => name === call.name);
      // An unknown or malformed call is renamed, since the CLI might have a tool of that name after all.
      const name = read.ok && (isTheirs || isServed) ? call.name : `no_such_tool_or_invalid_json`;
      return {
        id: `call_${id}_${index}`,
        name,
        input: read.ok ? read.value : {},
        isServed: isServed && read.ok,
      };
    });
    const ids = calls.map((call) => call.id);
    if (ids[0]) {
      this.#turns.set(ids[0], { ...answered, ids });
      this.told = answered.news.position;
    }
    this.answer = reply.text;
    for (const call of calls) if (!call.isServed) call.input = await this.#vetted(call);
    return { ...reply, id: `msg_${id}`, calls };
  }

  async #vetted(call: WireCall) {
    const { dialect } = this.session;
    const tool = dialect.own[call.name];
    const vetting = dialect.vet?.(call, (input) =>
      tool ? this.calls.permit(call.id, tool, input) : Promise.resolve({ isAllowed: false, reason: '' }),
    );
    return (await vetting) ?? call.input;
  }

  async #transcriptOf({ entries, results }: WireRequest): Promise<TranscriptEntry[]> {
    const transcript: TranscriptEntry[] = [];
    for (const entry of entries) {
      if (entry.role === 'user') {
        // It may quote files of the workspace.
        transcript.push({ role: 'user', text: this.session.redact(entry.text) });
        continue;
      }
      const turn = this.#turns.get(entry.callIds[0] ?? '');
      const recorded = [];
      for (const id of turn?.ids ?? []) recorded.push(await this.calls.resultOf(id, results.get(id)));
      const plain: ModelReply = { provider: SERVER, model: SERVER, text: entry.text, calls: [], stop: 'end' };
      transcript.push(...(turn?.news.texts ?? []).map((text) => ({ role: 'user' as const, text })), {
        role: 'assistant',
        reply: turn?.reply ?? plain,
        results: recorded,
      });
    }
    return transcript;
  }
}

/** The CLI's own tools that stand for one on the agent's list. */
export function ownToolsOf({ dialect, step }: Session): string[] {
  return Object.entries(dialect.own).flatMap(([name, { as }]) =>
    step.definition.tools.some((tool) => tool.name === as) ? [name] : [],
  );
}

/** The files are the CLI's while it runs, so no tool of ours that uses them is offered. */
export function servedToolsOf({ step }: Session): ToolSpec[] {
  return step.definition.tools.filter((tool) => !tool.workspace && !tool.isForStrategies && !tool.isUnlisted);
}

/** Ends the session. Another one starts when the run can afford it. */
export class Paused extends Error {}

export interface Answered {
  step: number;
  reply: ModelReply;
  /** The messages and notices that were put at the end of the prompt, and the position of the last. */
  news: { texts: string[]; position: number };
}

type Asked = Pick<Prompt, 'instructions' | 'tools' | 'transcript'>;

/** The model calls of one session. Each is a step that is reserved, retried and charged like a turn of our own. */
export class ModelCalls {
  #last: { step: number; prompt: Prompt; model: string; measured: Measured | undefined } | undefined;

  constructor(private readonly session: Session) {}

  /** `told` is the position of the last message that the prompt holds. Returns nothing if the prompt is too long. */
  async make(asked: Asked, told: number, workspace: WorkspaceState): Promise<Answered | undefined> {
    const { session } = this;
    const { modelSteps, signal } = session;
    let step: number | undefined;
    for (let heldSince: number | undefined; ;) {
      signal.throwIfAborted();
      const next = await session.change((change) => this.#claim(change, asked, { step, told, workspace }));
      if ('kind' in next) {
        if (next.kind !== 'parked') throw new Suspended();
        heldSince ??= Date.now();
        if (Date.now() - heldSince >= session.keepAliveMs) await this.#pauseIfShort(next.retryAfterMs);
        await sleep(Math.min(next.retryAfterMs ?? Infinity, MONEY_POLL_MS), undefined, { signal });
        continue;
      }

      const { claimed, news } = next;
      step = claimed.claim.step;
      heldSince = undefined;
      const controller = new AbortController();
      const abort = () => controller.abort();
      signal.addEventListener('abort', abort);
      if (signal.aborted) abort();
      const { verdict, result } = await modelSteps
        .attempt(claimed, controller, signal)
        .finally(() => signal.removeEventListener('abort', abort));
      if (verdict.kind === 'stopped') throw new Suspended();
      if (verdict.kind === 'retry') await sleep(verdict.afterMs, undefined, { signal });
      else if (!result.ok) return undefined;
      else return { step, news, reply: this.#noted(claimed, result.reply) };
    }
  }

  async #claim(
    change: RunChange,
    asked: Asked,
    { step, told, workspace }: { step: number | undefined; told: number; workspace: WorkspaceState },
  ): Promise<{ claimed: ClaimedModelStep; news: Answered['news'] } | ModelVerdict> {
    const { definition, claim: caller } = this.session.step;
    const news = await newsSince(change, told);
    const plan = (model: ModelSpec) => {
      const { refusedTools, withheld } = recoveryOf(change);
      const prompt: Prompt = {
        instructions: asked.instructions,
        tools: asked.tools.filter(({ name }) => !refusedTools?.[model.name]?.includes(name)),
        transcript: [
          ...showTranscript(asked.transcript, model, withheld?.[model.name]).transcript,
          ...news.texts.map((text) => ({ role: 'user' as const, text })),
        ],
      };
      const base = this.#extendedBy(prompt);
      return callOf(model, prompt, sizeOf(prompt), base?.model === model.name ? base.measured : undefined);
    };
    const extended = ({ prompt }: NextCall) => {
      const base = this.#extendedBy(prompt);
      return base && { step: base.step, entries: base.prompt.transcript.length };
    };
    const call = { caller, definition, step, workspace, plan, extended };
    const claimed = await this.session.modelSteps.claimInner(change, call);
    return claimed.kind === 'claimed' ? { claimed, news } : claimed;
  }

  /** Pauses if the budget has run out. Other waits, for reserved money or a rate limit, are short. */
  async #pauseIfShort(retryAfterMs: number | undefined): Promise<void> {
    const isShort = await this.session.change(async (change) => {
      if (change.run.shortfall === null) return false;
      await leaveMoneyLine(change);
      remember(change, { pause: { until: retryAfterMs === undefined ? null : change.now + retryAfterMs } });
      return true;
    });
    if (isShort) throw new Paused();
  }

  /** The provider's count bounds only a prompt that extends the one counted, and a CLI may rewrite its past. */
  #extendedBy({ instructions, tools, transcript }: Prompt) {
    const last = this.#last;
    const start = { instructions, tools, transcript: transcript.slice(0, last?.prompt.transcript.length) };
    return isDeepStrictEqual(start, last?.prompt) ? last : undefined;
  }

  #noted({ call: { prompt, size }, model, claim }: ClaimedModelStep, reply: ModelReply): ModelReply {
    const measured = reply.usage && { ...size, tokens: promptTokens(reply.usage) };
    this.#last = { step: claim.step, prompt, model: model.name, measured };
    return reply;
  }
}

async function newsSince(change: RunChange, told: number): Promise<Answered['news']> {
  const { db, run } = change;
  const earlier = await messagesOf(db, run.id);
  const said = earlier.map(({ text }) => ({ role: 'user' as const, text: unpack(text) }));
  const notice = turnNotice(roomOf(change).budget, run.turns, said);
  if (notice) await addMessage(change, notice, NOTICES[notice]);
  const fresh = (notice ? await messagesOf(db, run.id) : earlier).filter(({ position }) => position > told);
  return { texts: fresh.map(({ text }) => unpack(text)), position: fresh.at(-1)?.position ?? told };
}
