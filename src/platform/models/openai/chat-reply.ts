import { z } from 'zod';
import type { ModelSpec } from '../../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import type { ModelReply, ToolCall } from '../../../domain/transcript.js';
import type { StreamReader } from '../attempt.js';
import type { ProviderSettings } from '../settings.js';
import { errorInStream } from './client.js';
import { readBilledUsd, readChatUsage } from './usage.js';

// Servers leave out any field that they like, and add their own.
const CallDelta = z.looseObject({
  index: z.number().nullish(),
  id: z.string().nullish(),
  type: z.unknown().optional(),
  function: z.object({ name: z.string().nullish(), arguments: z.unknown().optional() }).nullish(),
});

/** Mistral's reasoning models send a list of these in place of a string. */
const ContentChunk = z.looseObject({ type: z.string(), text: z.string().nullish() });

const Delta = z.looseObject({
  role: z.unknown().optional(),
  content: z.union([z.string(), z.array(ContentChunk)]).nullish(),
  tool_calls: z.array(CallDelta).nullish(),
});

const Chunk = z.looseObject({
  choices: z.array(z.object({ delta: Delta.nullish(), finish_reason: z.string().nullish() })).nullish(),
});

/** Mistral's, vLLM's and DeepSeek's words for a reply that the server gave up on. */
const GAVE_UP = ['error', 'abort', 'aborted', 'insufficient_system_resource'];

/** Puts a reply together from its chunks, and drops nothing that they hold. */
export class ChatReplyBuilder implements StreamReader {
  #text = '';
  readonly #calls: ToolCall[] = [];
  readonly #callByIndex = new Map<number, ToolCall>();
  readonly #extra: JsonObject = {};
  readonly #envelope: JsonObject = {};
  #stop: ModelReply['stop'] | undefined;
  hasStarted = false;

  constructor(
    private readonly model: ModelSpec,
    private readonly settings: Pick<ProviderSettings, 'require_finish_reason' | 'reports_cost'>,
  ) {}

  add(chunk: unknown): string {
    const { choices, ...envelope } = Chunk.parse(chunk);
    const { delta, finish_reason } = choices?.[0] ?? {};
    for (const [key, value] of Object.entries({ ...envelope, finish_reason })) {
      if (value !== null && value !== undefined && value !== '') this.#envelope[key] = value;
    }
    const { role: _role, content, tool_calls: calls, ...extra } = delta ?? {};
    const text = this.#addContent(content ?? '');
    for (const call of calls ?? []) this.#addToCall(call);
    appendFields(this.#extra, extra);
    this.hasStarted ||= [content?.length, calls?.length, ...Object.values(extra)].some(Boolean);

    if (this.#groq.error) throw errorInStream({ message: this.#groq.error });
    if (finish_reason?.includes('MALFORMED_FUNCTION_CALL')) {
      this.hasStarted = true;
      throw errorInStream({ code: 'tool_use_failed', message: 'The call was malformed.' });
    }
    if (finish_reason) this.#stop = toStop(finish_reason);
    return text;
  }

  close(): void {
    if (!this.settings.require_finish_reason && this.hasStarted) this.#stop ??= 'end';
  }

  build(): ModelReply {
    const { refusal } = this.#extra;
    const stop = this.#stop ?? 'cut_off';
    const billed = this.settings.reports_cost ? readBilledUsd(this.#envelope.usage) : undefined;
    return {
      provider: this.model.provider,
      model: this.model.id,
      text: this.#text || (typeof refusal === 'string' ? refusal : ''),
      calls: this.#calls,
      stop: refusal && stop !== 'cut_off' ? 'refusal' : stop,
      usage: readChatUsage(this.#envelope.usage ?? this.#groq.usage),
      ...(billed !== undefined && { billed_usd: billed }),
      ...(Object.keys(this.#extra).length > 0 && { extra: this.#extra }),
      envelope: this.#envelope,
    };
  }

  get #groq(): JsonObject {
    return isJsonObject(this.#envelope.x_groq) ? this.#envelope.x_groq : {};
  }

  /** Chunks other than text, such as thinking, are kept as `extra.content`. */
  #addContent(content: string | z.infer<typeof ContentChunk>[]): string {
    let text = '';
    for (const chunk of typeof content === 'string' ? [{ type: 'text', text: content }] : content) {
      if (chunk.type === 'text') text += chunk.text ?? '';
      else appendFields(this.#extra, { content: [chunk] });
    }
    this.#text += text;
    return text;
  }

  #addToCall({ index, id, type: _type, function: fn, ...extra }: z.infer<typeof CallDelta>): void {
    // Some servers send no index, or 0 for every call, so a new id outranks it.
    let call = typeof index === 'number' ? this.#callByIndex.get(index) : this.#calls.at(-1);
    if (id && call?.id && call.id !== id) call = this.#calls.find((earlier) => earlier.id === id);
    if (!call) this.#calls.push((call = { id: '', name: '', arguments: '' }));
    if (typeof index === 'number') this.#callByIndex.set(index, call);

    call.id ||= id ?? '';
    // Some repeat the whole name in each chunk.
    if (fn?.name && fn.name !== call.name) call.name += fn.name;
    const piece = fn?.arguments ?? '';
    call.arguments += typeof piece === 'string' ? piece : JSON.stringify(piece);
    if (Object.keys(extra).length > 0) appendFields((call.extra ??= {}), extra);
  }
}

function toStop(finishReason: string): ModelReply['stop'] {
  if (GAVE_UP.includes(finishReason)) return 'cut_off';
  if (finishReason.startsWith('content_filter')) return 'refusal';
  return finishReason === 'length' || finishReason === 'model_length' ? 'length' : 'end';
}

/** The kinds of list item that are streamed in pieces, each with the field that grows. */
const GROWING_FIELD = new Map<unknown, string>([
  // OpenRouter's `reasoning_details`. A signature holds only for the whole text.
  ['reasoning.text', 'text'],
  ['reasoning.summary', 'summary'],
  // Mistral's content chunks.
  ['thinking', 'thinking'],
  ['text', 'text'],
]);

/** Adds one chunk's share of the fields that we do not know. */
function appendFields(target: JsonObject, pieces: JsonObject): void {
  for (const [key, piece] of Object.entries(pieces)) {
    if (piece === null || piece === undefined || key === '__proto__') continue;
    target[key] = append(Object.hasOwn(target, key) ? target[key] : undefined, piece);
  }
}

function append(sofar: unknown, piece: unknown): unknown {
  if (typeof sofar === 'string' && typeof piece === 'string') return sofar + piece;
  if (Array.isArray(piece)) {
    const list: unknown[] = Array.isArray(sofar) ? sofar : [];
    for (const item of piece) appendItem(list, item);
    return list;
  }
  if (!isJsonObject(sofar) || !isJsonObject(piece)) return piece;
  appendFields(sofar, piece);
  return sofar;
}

function appendItem(list: unknown[], item: unknown): void {
  const last = list.at(-1);
  const field = isJsonObject(item) && GROWING_FIELD.get(item.type);
  if (!field || !isJsonObject(last) || !continues(last, item)) return void list.push(item);
  for (const [key, piece] of Object.entries(item)) {
    if (key === field) appendFields(last, { [key]: piece });
    else if (piece && key !== '__proto__') last[key] = piece;
  }
}

function continues(last: JsonObject, item: JsonObject): boolean {
  const isOther = (key: string) => Boolean(last[key] && item[key]) && last[key] !== item[key];
  return last.type === item.type && last.index === item.index && !isOther('id') && !isOther('signature');
}
