import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { showTranscript } from '../../context/shown.js';
import { type Measured, sizeOf } from '../../context/size.js';
import type { ModelVerdict } from '../../domain/control.js';
import { promptTokens } from '../../domain/money.js';
import type { ModelReply } from '../../domain/transcript.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import type { Prompt } from '../../domain/prompt.js';
import { fallShort, hold, showShortfall } from '../../runs/admission.js';
import { fitInTree, fund, roomOf } from '../../runs/funds.js';
import { getStep, lastStepOf } from '../../runs/journal.js';
import { NOTICES, addMessage, markMessagesRead, messagesOf, turnNotice } from '../../runs/messages.js';
import { type ClaimedModelStep, claimCall, insertStep } from '../../runs/model-claim.js';
import { attemptModelCall } from '../../runs/model-step.js';
import { callOf } from '../../runs/prompt.js';
import { leaveMoneyLine } from '../../runs/money-line.js';
import { chooseModel, recoveryOf, remember } from '../../runs/recovery.js';
import { Suspended } from '../../runs/script-calls.js';
import type { RunChange } from '../../store/run-change.js';
import { pack, unpack } from '../../store/stored.js';
import type { Session } from './session.js';

const MONEY_POLL_MS = 1000;

/** The session is to end, and another to follow when that can be afforded. */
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
    const { services, signal } = session;
    let step: number | undefined;
    for (let heldSince: number | undefined; ;) {
      signal.throwIfAborted();
      const next = await session.change((change) => this.#claim(change, asked, { step, told, workspace }));
      if ('kind' in next) {
        if (next.kind !== 'out_of_budget') throw new Suspended();
        heldSince ??= Date.now();
        if (Date.now() - heldSince >= session.keepAliveMs) await this.#pauseIfShort(next.retryAfterMs);
        await sleep(Math.min(next.retryAfterMs ?? Infinity, MONEY_POLL_MS), undefined, { signal });
        continue;
      }

      const { claimed, news } = next;
      [step, heldSince] = [claimed.claim.step, undefined];
      const controller = new AbortController();
      const abort = () => controller.abort();
      signal.addEventListener('abort', abort);
      if (signal.aborted) abort();
      const { verdict, result } = await attemptModelCall(services, claimed, controller, signal).finally(() =>
        signal.removeEventListener('abort', abort),
      );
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
    const { definition, claim } = this.session.step;
    const { db, run } = change;
    const news = await newsSince(change, told);
    const model = chooseModel(change, definition, { isNewStep: step === undefined });
    const refused = recoveryOf(change).refusedTools?.[model.name] ?? [];
    const prompt: Prompt = {
      instructions: asked.instructions,
      tools: asked.tools.filter(({ name }) => !refused.includes(name)),
      transcript: [
        ...showTranscript(asked.transcript, model, recoveryOf(change).withheld?.[model.name]).transcript,
        ...news.texts.map((text) => ({ role: 'user' as const, text })),
      ],
    };
    const base = this.#extendedBy(prompt);
    const call = callOf(
      model,
      prompt,
      sizeOf(prompt),
      base?.model === model.name ? base.measured : undefined,
    );
    const fit = fitInTree(change, call);
    const allowance = await fund(change, this.session.services.config, fit);
    if ('of' in allowance) return fallShort(change, allowance);
    if ('ms' in allowance) return hold(change, allowance);

    await showShortfall(change, undefined);
    const row =
      step === undefined
        ? await insertStep(change, (await lastStepOf(db, run.id)) + 1, model.name, {
            caller_step: claim.step,
            workspace: pack(workspace),
          })
        : await getStep(change, step);
    await markMessagesRead(change, row.step);
    return {
      news,
      claimed: await claimCall(
        change,
        row,
        { definition, model, call, allowance, purpose: 'cli' },
        base && { step: base.step, entries: base.prompt.transcript.length },
      ),
    };
  }

  /** A wait that shows no shortfall is for money that is only held, or for a rate limit, and so is short. */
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
