import type OpenAI from 'openai';
import {
  type ModelReply,
  type ToolCall,
  type TranscriptEntry,
  readArguments,
} from '../../domain/transcript.js';
import type { ModelCall, ProviderSettings } from '../provider.js';

type Message = OpenAI.ChatCompletionMessageParam;

export function buildRequest(
  settings: ProviderSettings,
  call: ModelCall,
): OpenAI.ChatCompletionCreateParamsStreaming {
  const { model, prompt } = call;
  const system: Message[] = prompt.instructions
    ? [{ role: 'system', content: prompt.instructions.toWellFormed() }]
    : [];
  const tools = prompt.tools.map(({ name, description, parameters }) => ({
    type: 'function' as const,
    function: { name, description, parameters },
  }));
  return {
    ...model.params,
    model: model.id,
    messages: [
      ...system,
      ...prompt.transcript.flatMap((entry, turn) => toMessages(entry, turn, model.provider)),
    ],
    ...(tools.length > 0 && { tools }),
    [maxTokensField(settings)]: call.maxOutputTokens,
    stream: true,
    ...(settings.stream_usage && { stream_options: { include_usage: true } }),
  };
}

/** OpenAI's reasoning models refuse `max_tokens`. Other servers may silently ignore the newer name. */
function maxTokensField(settings: ProviderSettings): string {
  const isOpenAi = /(^|\.)(api\.openai\.com|openai\.azure\.com)$/.test(new URL(settings.base_url).hostname);
  return settings.max_tokens_field ?? (isOpenAi ? 'max_completion_tokens' : 'max_tokens');
}

function toMessages(entry: TranscriptEntry, turn: number, provider: string): Message[] {
  if (entry.role === 'user') return [{ role: 'user', content: entry.text.toWellFormed() }];
  const { reply, results } = entry;
  const isOwn = reply.provider === provider;
  const calls = reply.calls.map((call, index) => ({
    ...(isOwn && call.extra),
    id: isOwn && hasUsableId(call, reply) ? call.id : madeUpId(turn, index),
    type: 'function' as const,
    function: {
      name: call.name.replace(/[^\w-]/g, '_').slice(0, 64) || 'unnamed',
      arguments: call.arguments.trim() && readArguments(call).ok ? call.arguments.toWellFormed() : '{}',
    },
  }));
  const assistant: Message = {
    ...(isOwn && reply.extra),
    role: 'assistant',
    content: reply.text.toWellFormed() || (calls.length > 0 ? null : '(no text)'),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
  const answers = calls.map(({ id }, index): Message => {
    const { text = '', isError = false } = results[index] ?? {};
    return {
      role: 'tool',
      tool_call_id: id,
      content: (isError ? `Error: ${text}` : text || '(no output)').toWellFormed(),
    };
  });
  return [assistant, ...answers];
}

function hasUsableId(call: ToolCall, reply: ModelReply): boolean {
  return call.id !== '' && reply.calls.find(({ id }) => id === call.id) === call;
}

/** Nine alphanumerics, which the strictest provider demands, and the same in every request. */
function madeUpId(turn: number, index: number): string {
  return `c${turn.toString(36).padStart(5, '0')}${index.toString(36).padStart(3, '0')}`;
}
