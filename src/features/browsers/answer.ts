// Turns a run's events into what a chat shows of them, for either protocol. It always reads from the run's first
// event and leaves out what the page already holds, so a first request, a reload and a continuation are all one case.
import type { Approval } from '../../domain/approval.js';
import type { RunError } from '../../domain/control.js';
import type { TypedEvent } from '../../domain/event.js';
import type { JsonObject } from '../../domain/json.js';
import type { StepStatus } from '../../domain/step.js';
import type { WaitReason } from '../../domain/wait.js';
import {
  TOKEN_HAS_ENDED,
  findRun,
  findStep,
  followEvents,
  hasRole,
  hasTokenEnded,
  showError,
  viewApproval,
} from '../../kernel/index.js';
import { type RunRow, type StepRow, unpack } from '../../platform/store/tables.js';
import type { Exchange } from '../protocols/exchange.js';
import { Draft } from '../protocols/standing.js';
import { askedOf, openApprovalsOf } from './chat.js';

/** What a page holds of an answer, by the ids that it was sent. */
export interface Held {
  /** The length of each text. */
  texts: Map<string, number>;
  calls: Set<string>;
  results: Set<string>;
}

export const nothingHeld = (): Held => ({ texts: new Map(), calls: new Set(), results: new Set() });

export interface Call {
  id: string;
  tool: string;
  /** It is empty if the caller may not see it. */
  input: JsonObject;
}

/** A question, or calls that wait for one decision. */
export interface Ask {
  id: string;
  question?: string;
  calls: (Call & { isNew: boolean })[];
  expiresAt: string | null;
}

export type Ending =
  | { kind: 'asking'; asks: Ask[] }
  | { kind: 'completed'; output: unknown }
  | { kind: 'failed'; error: RunError }
  | { kind: 'cancelled' };

export type Update =
  /** What follows belongs to another reply of the model, whose text has this id. */
  | { kind: 'turn'; id: string }
  | { kind: 'text'; id: string; delta: string }
  /** This text was cut off or replaced, and is no part of the answer. */
  | { kind: 'retracted'; id: string }
  | { kind: 'call'; call: Call }
  /** `output` is null if the caller may not see it. */
  | { kind: 'result'; id: string; status: StepStatus; output: string | null }
  | { kind: 'waiting'; reasons: WaitReason[] }
  | Ending;

export const callIdOf = (runId: string, step: number) => `${runId}-${step}`;

/** What a page is told of a call that has no result for it to see. */
export function describeOutcome(status: StepStatus): string {
  return status === 'completed'
    ? 'Done.'
    : status === 'failed'
      ? 'The call failed.'
      : `The call was ${status}.`;
}

/** Yields updates up to and including an `Ending`. It throws if the page hangs up or the service stops. */
export async function* followAnswer(exchange: Exchange, runId: string, held: Held): AsyncGenerator<Update> {
  const { store, caller, signal } = exchange;
  const run = await findRun(store.db, caller.tenant, runId);
  const answer = new Answer(exchange, run, await Draft.of(exchange, runId), held);
  for await (const batch of followEvents(store, run, 0, signal)) {
    if (await hasTokenEnded(store.db, caller)) {
      yield { kind: 'failed', error: { code: 'unauthorized', message: TOKEN_HAS_ENDED } };
      return;
    }
    for (const event of batch as unknown as TypedEvent[]) yield* answer.take(event);
    if (answer.hasEnded) return;
    const isCaughtUp = (batch.at(-1)?.id ?? 0) >= run.last_event_id;
    if (isCaughtUp) yield* answer.reportWaits();
    if (answer.hasEnded) return;
  }
  // A stream that ended cleanly would pass for a whole answer.
  throw new Error(`The events of ${runId} stopped before its answer did.`);
}

class Answer {
  hasEnded = false;
  /** The latest turn. Its text is not shown if a later attempt has taken its place. */
  #turn?: { id: string; step: number; text: string; isStale: boolean };
  /** The newest turn that the page knows of. */
  #shownTurnId?: string;
  /** Calls of sub-agents that the page was asked about. Their results are not among this run's events. */
  readonly #callsBelow = new Map<string, { runId: string; step: number }>();
  #reasons: WaitReason[] = [];
  #shownReasons = '';
  #mayBeAsking = false;
  readonly #seesTools: boolean;

  constructor(
    private readonly exchange: Exchange,
    private readonly run: RunRow,
    private readonly draft: Draft,
    private readonly held: Held,
  ) {
    this.#seesTools = exchange.caller.token?.show_tools ?? hasRole(exchange.caller, 'read');
  }

  async *take({ type, data }: TypedEvent): AsyncGenerator<Update> {
    switch (type) {
      case 'model.started':
        // Summaries and the risk judge are model calls too, and no part of the answer.
        if (data.purpose === 'turn') yield* this.#beginTurn(data.step, data.attempt);
        return;
      case 'model.delta':
        if (data.step === this.#turn?.step) yield* this.#write(data.text);
        return;
      case 'model.completed':
        if (data.step === this.#turn?.step) yield* this.#endTurn();
        return;
      case 'tool.started':
      case 'tool.completed':
        if (type === 'tool.completed') yield* this.#settleCallsBelow();
        yield* this.#showCall(this.run.id, data.step, { withResult: type === 'tool.completed' });
        return;
      case 'approval.requested':
      case 'approval.decided':
      case 'approval.expired':
      case 'approval.cancelled':
        return this.#noteApproval(data);
      case 'run.waiting':
      case 'run.resumed':
        this.#reasons = type === 'run.waiting' ? data.waiting_for : [];
        this.#mayBeAsking = this.#reasons.includes('approval');
        return;
      case 'run.completed':
        yield* this.#showOutput(data.output);
        yield* this.#end({ kind: 'completed', output: data.output });
        return;
      case 'run.failed':
        yield* this.#end({ kind: 'failed', error: showError(this.exchange.caller, data.error) });
        return;
      case 'run.cancelled':
        yield* this.#end({ kind: 'cancelled' });
        return;
      default:
    }
  }

  /** Ends the stream if the run waits for this caller. A wait for anything else keeps it open. */
  async *reportWaits(): AsyncGenerator<Update> {
    const open = this.#mayBeAsking ? await openApprovalsOf(this.exchange, this.run.id) : [];
    const asked = await askedOf(this.exchange, open);
    if (asked.length > 0) {
      yield* this.#end({ kind: 'asking', asks: asked.map((row) => this.#askOf(viewApproval(row))) });
      return;
    }
    // An approval that has its decision waits only for a worker to apply it.
    yield* this.#showReasons(this.#reasons.filter((reason) => reason !== 'approval' || open.length > 0));
  }

  *#showReasons(reasons: WaitReason[]): Generator<Update> {
    if (reasons.join() !== this.#shownReasons) yield { kind: 'waiting', reasons };
    this.#shownReasons = reasons.join();
  }

  async *#end(ending: Ending): AsyncGenerator<Update> {
    this.hasEnded = true;
    yield* this.#settleCallsBelow();
    yield* this.#showReasons([]);
    yield ending;
  }

  async *#beginTurn(step: number, attempt: number): AsyncGenerator<Update> {
    if (this.#turn?.step === step) yield* this.#retract(this.#turn.id);
    const row = await findStep(this.exchange.store.db, this.run.id, step);
    const isStale = row !== undefined && row.epoch > attempt;
    this.#turn = { id: `${this.run.id}-${step}-${attempt}`, step, text: '', isStale };
  }

  /** The stored reply is the truth. Middleware may have answered or rewritten it without streaming that. */
  async *#endTurn(): AsyncGenerator<Update> {
    const turn = this.#turn;
    const row = turn && (await findStep(this.exchange.store.db, this.run.id, turn.step));
    const whole = unpack(row?.reply ?? null)?.text;
    if (!turn || whole === undefined || (!turn.isStale && whole.trim() === turn.text.trim())) return;
    if (turn.isStale || !whole.startsWith(turn.text)) {
      yield* this.#retract(turn.id);
      this.#turn = { id: `${turn.id}-whole`, step: turn.step, text: '', isStale: false };
    }
    yield* this.#write(whole.slice(this.#turn?.text.length));
  }

  /** Covers a value of a schema, a strategy's output, and an answer that a replay has reused. */
  *#showOutput(output: unknown): Generator<Update> {
    if (this.draft.isProse && this.#turn?.text) return;
    this.#turn = { id: `${this.run.id}-output`, step: 0, text: this.draft.textOf(output), isStale: false };
    yield* this.#showText();
  }

  *#write(text: string): Generator<Update> {
    if (!this.#turn || this.#turn.isStale || !this.draft.isProse) return;
    this.#turn.text += text;
    yield* this.#showText();
  }

  *#showText(): Generator<Update> {
    if (!this.#turn) return;
    const { id, text } = this.#turn;
    const delta = text.slice(this.held.texts.get(id) ?? 0);
    if (!delta) return;
    yield* this.#showTurn();
    this.held.texts.set(id, text.length);
    yield { kind: 'text', id, delta };
  }

  *#showTurn(): Generator<Update> {
    if (!this.#turn || this.#turn.id === this.#shownTurnId) return;
    this.#shownTurnId = this.#turn.id;
    yield { kind: 'turn', id: this.#turn.id };
  }

  *#retract(id: string): Generator<Update> {
    if (this.held.texts.delete(id)) yield { kind: 'retracted', id };
  }

  async *#showCall(runId: string, step: number, { withResult = false }): AsyncGenerator<Update> {
    const id = callIdOf(runId, step);
    const { calls, results } = this.held;
    if (calls.has(id) && (!withResult || results.has(id))) return;
    const row = await findStep(this.exchange.store.db, runId, step);
    if (!row) return;
    if (!calls.has(id)) {
      calls.add(id);
      yield* this.#showTurn();
      // As in the list of steps, a token is not shown what a strategy gave its own calls.
      const isHidden = this.exchange.caller.token && row.call_key !== null && row.caller_step === null;
      const input = (this.#seesTools && !isHidden && unpack(row.arguments ?? row.asked)) || {};
      yield { kind: 'call', call: { id, tool: unpack(row.name), input } };
    }
    if (!withResult || isOpen(row)) return;
    results.add(id);
    yield { kind: 'result', id, status: row.status, output: this.#seesTools ? unpack(row.result) : null };
  }

  #noteApproval(approval: Approval): void {
    this.#mayBeAsking = true;
    if (approval.run_id === this.run.id) return;
    for (const { step } of approval.calls ?? [approval]) {
      const id = callIdOf(approval.run_id, step);
      if (this.held.calls.has(id)) this.#callsBelow.set(id, { runId: approval.run_id, step });
    }
  }

  async *#settleCallsBelow(): AsyncGenerator<Update> {
    for (const { runId, step } of this.#callsBelow.values())
      yield* this.#showCall(runId, step, { withResult: true });
  }

  #askOf(approval: Approval): Ask {
    const question = approval.kind === 'question' ? String(approval.arguments.question) : undefined;
    const calls = (approval.calls ?? [approval]).map(({ step, tool, arguments: args }) => {
      const id = callIdOf(approval.run_id, step);
      const input = question === undefined ? (this.#seesTools ? args : {}) : { question };
      return { id, tool, input, isNew: !this.held.calls.has(id) };
    });
    return { id: approval.id, question, calls, expiresAt: approval.expires_at };
  }
}

function isOpen({ status }: StepRow): boolean {
  return status === 'pending' || status === 'running';
}
