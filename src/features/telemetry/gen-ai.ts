// Attributes as OpenTelemetry's conventions for generative AI name them.
import type { Attributes } from '@opentelemetry/api';
import { nanosToUsd, promptTokens } from '../../domain/money.js';
import { cutMiddle } from '../../domain/text.js';
import type { ModelReply, TranscriptEntry } from '../../domain/transcript.js';
import type { ClaimedModelStep } from '../../kernel/index.js';
import { costOfReply } from '../../platform/models/cost.js';

const MAX_PART_CHARS = 16_000;
const MAX_ENTRIES = 20;

const PROVIDER_NAMES: Record<string, string> = {
  'openai-responses': 'openai',
  azure: 'azure.ai.openai',
  bedrock: 'aws.bedrock',
  gemini: 'gcp.gemini',
  mistral: 'mistral_ai',
};

export const cut = (text: string) => cutMiddle(text, MAX_PART_CHARS);

export function ofModelCall(
  { model, reservation, purpose }: ClaimedModelStep,
  providerType: string,
): Attributes {
  return {
    'gen_ai.operation.name': 'chat',
    'gen_ai.provider.name': PROVIDER_NAMES[providerType] ?? providerType,
    'gen_ai.request.model': model.id,
    'gen_ai.request.max_tokens': reservation.outputTokens,
    'perdure.step.purpose': purpose,
  };
}

export function ofReply({ model }: ClaimedModelStep, reply: ModelReply): Attributes {
  const { usage } = reply;
  const nanos = costOfReply(reply, model);
  return {
    'gen_ai.response.finish_reasons': [finishReasonOf(reply)],
    ...(usage && {
      'gen_ai.usage.input_tokens': promptTokens(usage),
      'gen_ai.usage.output_tokens': usage.output,
      'gen_ai.usage.cache_read.input_tokens': usage.cached_input,
      'gen_ai.usage.cache_creation.input_tokens': usage.cache_write,
      'perdure.cost_usd': nanos === undefined ? undefined : nanosToUsd(nanos),
    }),
  };
}

/** Only the latest entries, or a long run's spans would grow with the square of its turns. */
export function ofContent({ call: { prompt } }: ClaimedModelStep, reply: ModelReply | null): Attributes {
  return {
    'gen_ai.system_instructions': JSON.stringify([textPart(prompt.instructions)]),
    'gen_ai.input.messages': JSON.stringify(prompt.transcript.slice(-MAX_ENTRIES).flatMap(messagesOf)),
    ...(reply && {
      'gen_ai.output.messages': JSON.stringify([
        { ...messageOf(reply), finish_reason: finishReasonOf(reply) },
      ]),
    }),
  };
}

function finishReasonOf({ stop, calls }: ModelReply): string {
  if (stop === 'end') return calls.length > 0 ? 'tool_call' : 'stop';
  return { refusal: 'content_filter', cut_off: 'error', length: 'length', pause: 'pause' }[stop];
}

const textPart = (text: string) => ({ type: 'text', content: cut(text) });

function messageOf({ text, calls }: ModelReply) {
  const parts = calls.map(({ id, name, arguments: args }) => ({
    type: 'tool_call',
    id,
    name,
    arguments: cut(args),
  }));
  return { role: 'assistant', parts: [...(text ? [textPart(text)] : []), ...parts] };
}

function messagesOf(entry: TranscriptEntry): object[] {
  if (entry.role === 'user') return [{ role: 'user', parts: [textPart(entry.text)] }];
  const parts = entry.results.map(({ text }, index) => ({
    type: 'tool_call_response',
    id: entry.reply.calls[index]?.id,
    response: cut(text),
  }));
  return [messageOf(entry.reply), ...(parts.length > 0 ? [{ role: 'tool', parts }] : [])];
}
