// Writes an answer as the chunks of the AI SDK's UI message stream, as version 6 reads them.
import { type Ask, type Ending, type Update, describeOutcome } from '../answer.js';

type Chunk = { type: string } & Record<string, unknown>;

/** `withApproval` has the calls that the page holds an approval for. Only those may have the state `output-denied`. */
export async function* chunksOf(
  runId: string,
  updates: AsyncIterable<Update>,
  withApproval: ReadonlySet<string | undefined>,
): AsyncGenerator<Chunk> {
  const message = new MessageWriter(withApproval);
  yield { type: 'start', messageId: runId };
  // A page sends again by itself for as long as its last step ends in a decision, so each stream begins a new step.
  yield { type: 'start-step' };
  for await (const update of updates) yield* message.write(update);
}

class MessageWriter {
  #openText?: string;
  #isStepEmpty = true;

  constructor(private readonly withApproval: ReadonlySet<string | undefined>) {}

  *write(update: Update): Generator<Chunk> {
    if (update.kind !== 'text' || update.id !== this.#openText) yield* this.#endText();
    switch (update.kind) {
      case 'turn':
        yield* this.#nextStep();
        return;
      case 'text': {
        const { id, delta } = update;
        if (!this.#openText) yield { type: 'text-start', id, providerMetadata: { perdure: { id } } };
        this.#openText = id;
        this.#isStepEmpty = false;
        yield { type: 'text-delta', id, delta };
        return;
      }
      case 'retracted':
        // Version 6 has no chunk that takes text back, and fails on the `reset-step` of later versions.
        yield { type: 'data-retracted', id: update.id, data: { id: update.id } };
        return;
      case 'call': {
        const { id, tool, input } = update.call;
        this.#isStepEmpty = false;
        yield {
          type: 'tool-input-available',
          toolCallId: id,
          toolName: tool,
          input,
          providerExecuted: true,
        };
        return;
      }
      case 'result': {
        const { id: toolCallId, status, output } = update;
        if (status === 'completed') {
          yield { type: 'tool-output-available', toolCallId, output };
          return;
        }
        if (status === 'denied' && this.withApproval.has(toolCallId)) {
          yield { type: 'tool-output-denied', toolCallId };
          return;
        }
        yield { type: 'tool-output-error', toolCallId, errorText: output ?? describeOutcome(status) };
        return;
      }
      case 'waiting':
        yield { type: 'data-waiting', id: 'waiting', data: { waiting_for: update.reasons } };
        return;
      default:
        yield* this.#end(update);
    }
  }

  *#end(ending: Ending): Generator<Chunk> {
    if (ending.kind === 'asking') {
      // The page waits for every call of the last step, so that step has only what the page can settle.
      yield* this.#nextStep();
      for (const ask of ending.asks) yield* chunksOfAsk(ask);
    }
    yield { type: 'finish-step' };
    if (ending.kind === 'failed')
      yield { type: 'error', errorText: `${ending.error.code}: ${ending.error.message}` };
    else if (ending.kind === 'cancelled') yield { type: 'abort', reason: 'The run was cancelled.' };
    else yield { type: 'finish', finishReason: ending.kind === 'asking' ? 'tool-calls' : 'stop' };
  }

  *#nextStep(): Generator<Chunk> {
    if (this.#isStepEmpty) return;
    this.#isStepEmpty = true;
    yield { type: 'finish-step' };
    yield { type: 'start-step' };
  }

  *#endText(): Generator<Chunk> {
    if (this.#openText) yield { type: 'text-end', id: this.#openText };
    this.#openText = undefined;
  }
}

/** A question is a call that the page itself gives the output of. */
function* chunksOfAsk({ id: approvalId, question, calls }: Ask): Generator<Chunk> {
  const isGate = question === undefined;
  for (const { id: toolCallId, tool, input, isNew } of calls) {
    if (isNew)
      yield { type: 'tool-input-available', toolCallId, toolName: tool, input, providerExecuted: isGate };
    if (isGate) yield { type: 'tool-approval-request', toolCallId, approvalId };
  }
}
