import type OpenAI from 'openai';
import type { JsonObject } from '../../../domain/json.js';
import type { Image, ModelReply, TranscriptEntry } from '../../../domain/transcript.js';
import { identifyClaude } from '../blocks/claude.js';
import { toWireTool } from '../blocks/schemas.js';
import type { ModelCall } from '../provider.js';
import { CallWriter, GO_ON, type WireCall, isOwnReply, isPaused } from '../replay.js';
import type { ProviderSettings } from '../settings.js';
import { dataUrl, effortFields, messageText, paramsOf, resultText, toOutputFormat } from './wire.js';

export function buildChatRequest(
  settings: ProviderSettings,
  call: ModelCall,
): OpenAI.ChatCompletionCreateParamsStreaming {
  const { model, prompt } = call;
  const tools = prompt.tools.map(toWireTool).map(({ name, description, schema }) => ({
    type: 'function' as const,
    function: { name, description, parameters: schema },
  }));
  const format = toOutputFormat(prompt.outputSchema);
  return {
    ...paramsOf(settings, model),
    model: model.id,
    messages: toMessages(settings, call),
    ...(tools.length > 0 && { tools }),
    ...(format && { response_format: { type: 'json_schema', json_schema: format } }),
    ...effortFields(settings.effort_field, model),
    [settings.max_tokens_field]: call.maxOutputTokens,
    stream: true,
    ...(settings.stream_usage && { stream_options: { include_usage: true } }),
  };
}

type Message = OpenAI.ChatCompletionMessageParam;
type Part = OpenAI.ChatCompletionContentPart;

/** Google's documented stand-in, for a call that Gemini did not make. */
const UNSIGNED = { extra_content: { google: { thought_signature: 'skip_thought_signature_validator' } } };

function toMessages(settings: ProviderSettings, call: ModelCall): Message[] {
  const { instructions, transcript } = call.prompt;
  const writer = new CallWriter();
  const captioned = (text: string, images: Image[]): Part[] => [
    { type: 'text', text },
    ...images.map((image): Part => ({ type: 'image_url', image_url: { url: dataUrl(image, call) } })),
  ];

  const entries = settings.alternate_roles ? withStatusesJoined(transcript) : transcript;
  const turns = entries.flatMap((entry): Message[] => {
    if (entry.role === 'user') {
      const text = messageText(entry.text);
      return [{ role: 'user', content: entry.images?.length ? captioned(text, entry.images) : text }];
    }
    const { reply, results } = entry;
    const isOwn = isOwnReply(reply, call.model);
    const calls = reply.calls.map((each) => writer.write(each, isOwn));
    const messages = [toAssistant(reply, calls, isOwn && settings.send_reasoning !== 'never', settings)];
    const pictures: Part[] = [];
    for (const [index, { id, name }] of calls.entries()) {
      messages.push({ role: 'tool', tool_call_id: id, content: resultText(results[index]) });
      const images = results[index]?.images ?? [];
      if (images.length > 0) pictures.push(...captioned(`Part of the result of ${name} (${id}):`, images));
    }
    // A tool message can hold only text.
    if (pictures.length > 0) messages.push({ role: 'user', content: pictures });
    if (isPaused(reply)) messages.push({ role: 'user', content: GO_ON });
    return messages;
  });

  const system: Message[] = instructions ? [{ role: 'system', content: instructions.toWellFormed() }] : [];
  const messages = [...system, ...(settings.alternate_roles ? alternate(turns) : turns)];
  const sent = settings.send_reasoning === 'always' ? messages.map(withReasoning) : messages;
  const isCached = settings.cache_control && settings.prompt_cache && identifyClaude(call.model.id);
  return isCached ? withCacheMarkers(sent) : sent;
}

/** Claude caches only up to a marker. These are on the instructions, and where this request and the last one end. */
function withCacheMarkers(messages: Message[]): Message[] {
  const endOfLast = messages.findLastIndex(({ role }) => role === 'assistant') - 1;
  return messages.map((message, index) => {
    const { role, content } = message;
    const isBoundary = role === 'system' || index === endOfLast || index === messages.length - 1;
    if (!isBoundary || role === 'assistant' || !content) return message;
    const parts: object[] = typeof content === 'string' ? [{ type: 'text', text: content }] : content;
    const marked = parts.with(-1, { ...parts.at(-1), cache_control: { type: 'ephemeral' } });
    return { ...message, content: marked } as Message;
  });
}

function toAssistant(
  reply: ModelReply,
  calls: WireCall[],
  sendsExtra: boolean,
  settings: ProviderSettings,
): Message {
  // `output` is from Responses, if the provider's type has been changed since.
  const { content: thoughts, output: _output, ...extra }: JsonObject = (sendsExtra && reply.extra) || {};
  const text = reply.text.trim() || calls.length === 0 ? messageText(reply.text) : null;
  const content = Array.isArray(thoughts) ? thoughts.concat(text ? [{ type: 'text', text }] : []) : text;
  const toolCalls = calls.map(({ id, ...fn }, index) => ({
    // Of parallel calls, only the first is signed.
    ...(settings.thought_signatures && index === 0 && UNSIGNED),
    ...(sendsExtra && reply.calls[index]?.extra),
    id,
    type: 'function' as const,
    function: fn,
  }));
  return { ...extra, role: 'assistant', content, ...(calls.length > 0 && { tool_calls: toolCalls }) };
}

/**
 * Adds each status to the input or the result before it. After a filler, a small model takes the task for done
 * and answers the status. The two are first sent together, so no prefix that is cached changes.
 */
function withStatusesJoined(transcript: TranscriptEntry[]): TranscriptEntry[] {
  const joined: TranscriptEntry[] = [];
  for (const entry of transcript) {
    const before = joined.at(-1);
    const both = before && entry.role === 'user' && entry.isStatus && appendTo(before, entry.text);
    if (both) joined[joined.length - 1] = both;
    else joined.push(entry);
  }
  return joined;
}

/** Returns nothing if the entry ends with the model's own text. */
function appendTo(entry: TranscriptEntry, text: string): TranscriptEntry | undefined {
  if (entry.role === 'user') return { ...entry, text: `${entry.text}\n\n${text}` };
  const last = entry.results.at(-1);
  return last && { ...entry, results: entry.results.with(-1, { ...last, text: `${last.text}\n\n${text}` }) };
}

/** Puts a filler between messages that may not meet. Merging them would change a prefix that is cached. */
function alternate(messages: Message[]): Message[] {
  return messages.flatMap((message, index): Message[] => {
    const before = messages[index - 1]?.role;
    if (message.role === 'user' && (before === 'user' || before === 'tool')) {
      return [{ role: 'assistant', content: 'Noted.' }, message];
    }
    const isSecondReply = message.role === 'assistant' && before === 'assistant';
    return isSecondReply ? [{ role: 'user', content: GO_ON }, message] : [message];
  });
}

/** DeepSeek refuses a reply without reasoning, even another model's. Some of its models refuse "" too. */
function withReasoning(message: Message & { reasoning_content?: unknown }): typeof message {
  const isLacking = message.role === 'assistant' && !message.reasoning_content;
  return isLacking ? { ...message, reasoning_content: ' ' } : message;
}
