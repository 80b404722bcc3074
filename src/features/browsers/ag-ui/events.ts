// Writes an answer as the events of one AG-UI run.
import { z } from 'zod';
import { type Ask, type Call, type Ending, type Update, describeOutcome } from '../answer.js';
import type { PastMessage } from '../chat.js';
import { type AgUiInput, AnswerPayload, ApprovalPayload } from './request.js';

type AgUiEvent = { type: string } & Record<string, unknown>;
type Ids = Pick<AgUiInput, 'threadId' | 'runId'>;

/** With no `answer`, the chat is empty. `past` takes the place of the page's messages. */
export async function* eventsOf(
  { threadId, runId }: Ids,
  answer?: { runId: string; updates: AsyncIterable<Update>; past?: PastMessage[] },
): AsyncGenerator<AgUiEvent> {
  const metadata = answer && { perdure: { run_id: answer.runId } };
  yield { type: 'RUN_STARTED', threadId, runId, protocolVersion: '1.0', metadata };
  if (!answer) {
    yield { type: 'RUN_FINISHED', threadId, runId, outcome: { type: 'success' } };
    return;
  }
  if (answer.past) {
    const messages = answer.past.map(({ id, role, text }) => ({ id, role, content: text }));
    yield { type: 'MESSAGES_SNAPSHOT', messages };
  }
  const writer = new EventWriter({ threadId, runId });
  for await (const update of answer.updates) yield* writer.write(update);
}

class EventWriter {
  #openText?: string;
  /** The message that new calls belong to. */
  #turnId?: string;

  constructor(private readonly ids: Ids) {}

  *write(update: Update): Generator<AgUiEvent> {
    if (this.#openText && (update.kind !== 'text' || update.id !== this.#openText)) {
      yield { type: 'TEXT_MESSAGE_END', messageId: this.#openText };
      this.#openText = undefined;
    }
    switch (update.kind) {
      case 'turn':
        this.#turnId = update.id;
        return;
      case 'text':
        if (!this.#openText) yield { type: 'TEXT_MESSAGE_START', messageId: update.id, role: 'assistant' };
        this.#openText = update.id;
        yield { type: 'TEXT_MESSAGE_CONTENT', messageId: update.id, delta: update.delta };
        return;
      case 'retracted':
        yield { type: 'CUSTOM', name: 'perdure.retracted', value: { messageId: update.id } };
        return;
      case 'call':
        yield* this.#call(update.call);
        return;
      case 'result': {
        const { id, status, output } = update;
        const content = output ?? describeOutcome(status);
        yield {
          type: 'TOOL_CALL_RESULT',
          messageId: `${id}-result`,
          toolCallId: id,
          content,
          role: 'tool',
        };
        return;
      }
      case 'waiting':
        yield { type: 'CUSTOM', name: 'perdure.waiting', value: { waiting_for: update.reasons } };
        return;
      default:
        yield* this.#end(update);
    }
  }

  *#call({ id: toolCallId, tool, input }: Call): Generator<AgUiEvent> {
    yield { type: 'TOOL_CALL_START', toolCallId, toolCallName: tool, parentMessageId: this.#turnId };
    yield { type: 'TOOL_CALL_ARGS', toolCallId, delta: JSON.stringify(input) };
    yield { type: 'TOOL_CALL_END', toolCallId };
  }

  *#end(ending: Ending): Generator<AgUiEvent> {
    const finished = { type: 'RUN_FINISHED', ...this.ids };
    switch (ending.kind) {
      case 'asking':
        for (const call of ending.asks.flatMap(({ calls }) => calls)) if (call.isNew) yield* this.#call(call);
        yield {
          ...finished,
          outcome: { type: 'interrupt', interrupts: ending.asks.map(interruptOf) },
        };
        return;
      case 'completed':
        yield { ...finished, outcome: { type: 'success' }, result: ending.output ?? undefined };
        return;
      case 'cancelled':
        yield { ...finished, outcome: { type: 'cancelled' } };
        return;
      case 'failed':
        yield { type: 'RUN_ERROR', code: ending.error.code, message: ending.error.message };
        return;
    }
  }
}

function interruptOf({ id, question, calls, expiresAt }: Ask): object {
  const isGate = question === undefined;
  return {
    id,
    reason: isGate ? 'tool_call' : 'input_required',
    message: question ?? `Allow ${calls.map(({ tool }) => tool).join(', ')}?`,
    toolCallId: calls[0]?.id,
    responseSchema: z.toJSONSchema(isGate ? ApprovalPayload.omit({ editedArgs: true }) : AnswerPayload),
    expiresAt: expiresAt ?? undefined,
    // One decision covers all the calls of a batch.
    metadata: { perdure: { tool_call_ids: calls.map((call) => call.id) } },
  };
}
