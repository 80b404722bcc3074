import { z } from 'zod';
import type { ModelSpec } from '../../../domain/definition.js';
import type { JsonObject } from '../../../domain/json.js';
import type { ModelReply } from '../../../domain/transcript.js';
import { type StreamReader, Typed, knownFrom } from '../attempt.js';
import type { KnownUsage } from '../provider.js';
import { errorInStream } from './client.js';
import { readResponsesUsage } from './usage.js';

const Text = z.string().nullish();

/** One item of a response's output, of any type. A reply keeps them all, in order, as `extra.output`. */
export const OutputItem = z.looseObject({
  type: z.string(),
  id: Text,
  // A message.
  content: z.array(z.looseObject({ text: Text, refusal: Text })).nullish(),
  phase: Text,
  // A call.
  call_id: Text,
  name: Text,
  arguments: Text,
  // Reasoning.
  summary: z.array(z.unknown()).nullish(),
  encrypted_content: Text,
});
export type OutputItem = z.infer<typeof OutputItem>;

export function ofType(type: string, items: OutputItem[]): OutputItem[] {
  return items.filter((item) => item.type === type);
}

export function textOfMessage({ content }: OutputItem): string {
  return (content ?? []).map((part) => part.text ?? part.refusal ?? '').join('');
}

/** Commentary on the way to a final answer is left out of it, or it would spoil one that must be JSON. */
export function textOfOutput(items: OutputItem[]): string {
  const messages = ofType('message', items);
  const final = messages.filter(({ phase }) => phase === 'final_answer');
  return (final.length > 0 ? final : messages).map(textOfMessage).join('');
}

const TextEvent = z.object({ delta: z.string() });
const ItemEvent = z.object({ item: OutputItem });
const Fault = z.object({ code: z.union([z.string(), z.number()]).nullish(), message: z.string().nullish() });
const ResponseEvent = z.object({
  response: z.looseObject({
    output: z.array(OutputItem).nullish(),
    error: Fault.nullish(),
    incomplete_details: z.looseObject({ reason: z.string().nullish() }).nullish(),
  }),
});

/** The codes of a failed response for which the request is to blame. */
const REJECTION = /^invalid_|image|_policy|data_residency/;

/** Deltas serve only the live text and a reply that is cut off: the finished items say it all again. */
export class ResponsesReplyBuilder implements StreamReader {
  #streamedText = '';
  #items: OutputItem[] = [];
  #envelope: JsonObject = {};
  #stop: ModelReply['stop'] = 'cut_off';
  #hasBegun = false;

  constructor(private readonly model: ModelSpec) {}

  get hasStarted(): boolean {
    return this.#hasBegun || readResponsesUsage(this.#envelope.usage) !== undefined;
  }

  add(event: unknown): string {
    const { type } = Typed.parse(event);
    this.#hasBegun ||= /^response\.(output_item\.|.*\.delta$)/.test(type);
    switch (type) {
      case 'response.output_text.delta':
      case 'response.refusal.delta': {
        const { delta } = TextEvent.parse(event);
        this.#streamedText += delta;
        return delta;
      }
      case 'response.output_item.done':
        this.#items.push(ItemEvent.parse(event).item);
        break;
      case 'response.created':
        this.#takeResponse(event);
        break;
      case 'response.completed':
      case 'response.incomplete': {
        const reason = this.#takeResponse(event).incomplete_details?.reason;
        const isWhole = type === 'response.completed' && !reason;
        this.#stop = isWhole ? 'end' : reason === 'content_filter' ? 'refusal' : 'length';
        break;
      }
      case 'response.failed':
        throw toError(this.#takeResponse(event).error ?? {});
      case 'error':
        throw toError(Fault.parse(event));
    }
    return '';
  }

  build(): ModelReply {
    const output = this.#items;
    const isRefusal = output.some(({ content }) => content?.some((part) => part.refusal));
    const isCutOff = this.#stop === 'cut_off';
    return {
      provider: this.model.provider,
      model: this.model.id,
      text: isCutOff ? this.#streamedText : textOfOutput(output) || this.#streamedText,
      calls: ofType('function_call', output).map((item) => ({
        id: item.call_id ?? '',
        name: item.name ?? '',
        arguments: item.arguments ?? '',
      })),
      stop: isRefusal && !isCutOff ? 'refusal' : this.#stop,
      usage: readResponsesUsage(this.#envelope.usage),
      ...(output.length > 0 && { extra: { output } }),
      envelope: this.#envelope,
    };
  }

  /** A failed response may carry its final usage. */
  knownUsage(isProvidersError: boolean): KnownUsage {
    return isProvidersError ? knownFrom(readResponsesUsage(this.#envelope.usage)) : {};
  }

  #takeResponse(event: unknown): z.infer<typeof ResponseEvent>['response'] {
    const { response } = ResponseEvent.parse(event);
    // It echoes the request, whose bulk is not worth storing at every step.
    const { output, instructions: _instructions, tools: _tools, text: _text, ...envelope } = response;
    this.#envelope = envelope;
    if (output?.length) this.#items = output;
    return response;
  }
}

function toError({ code, message }: z.infer<typeof Fault>): Error {
  const status_code = REJECTION.test(String(code)) ? 400 : undefined;
  return errorInStream({ code, status_code, message: message ?? 'The response failed.' });
}
