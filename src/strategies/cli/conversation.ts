import type { ToolSpec } from '../../domain/definition.js';
import { type ModelReply, type TranscriptEntry, readArguments } from '../../domain/transcript.js';
import { pack } from '../../store/stored.js';
import { asOffered } from '../../tools/portable-schema.js';
import { type Calls, MAX_CALLS_A_SESSION } from './calls.js';
import { SERVER, type WireCall, type WireReply, type WireRequest } from './dialect.js';
import { type Answered, ModelCalls, Paused } from './model-calls.js';
import type { Session } from './session.js';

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

  /** A CLI that asks its model has finished its calls, so this is where a restart can take up from. */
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
    if (this.calls.handedOver >= MAX_CALLS_A_SESSION) throw new Paused();

    const own = [...ownToolsOf(this.session), ...(dialect.harmless ?? [])];
    const theirs = request.tools.filter(({ name }) => own.includes(name));
    // A request with no tools is an errand of the CLI's, such as a summary.
    const ours = request.tools.length > 0 ? servedToolsOf(this.session).map(asOffered) : [];
    const instructions = [request.instructions, step.definition.instructions].filter(Boolean).join('\n\n');
    const answered = await this.#model.make(
      { instructions, tools: [...theirs, ...ours], transcript },
      this.told,
      workspace,
    );
    if (!answered) return undefined;

    const { reply } = answered;
    const id = `${this.session.id.slice(0, 12)}_${answered.step}`;
    const calls = reply.calls.map((call, index): WireCall => {
      const read = readArguments(call);
      const isTheirs = theirs.some(({ name }) => name === call.name);
      const isServed = !isTheirs && ours.some(({ name }) => name === call.name);
      // Under its own name, the CLI might have such a tool after all.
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
