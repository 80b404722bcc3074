import { z } from 'zod';
import type { ModelSpec } from '../../domain/definition.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import type { TokenUsage } from '../../domain/money.js';
import type { ModelReply, ToolCall } from '../../domain/transcript.js';

// Servers leave out any field that they like, and add their own.
const CallDelta = z.looseObject({
  index: z.number().nullish(),
  id: z.string().nullish(),
  type: z.unknown().optional(),
  function: z.object({ name: z.string().nullish(), arguments: z.unknown().optional() }).nullish(),
});

const Delta = z.looseObject({
  role: z.unknown().optional(),
  content: z.string().nullish(),
  tool_calls: z.array(CallDelta).nullish(),
});

export const Chunk = z.looseObject({
  choices: z.array(z.object({ delta: Delta.nullish(), finish_reason: z.string().nullish() })).nullish(),
});

const Count = z.int().min(0);

const Usage = z.object({
  prompt_tokens: Count.min(1),
  completion_tokens: Count,
  total_tokens: Count.nullish(),
  prompt_tokens_details: z
    .object({ cached_tokens: Count.nullish(), cache_write_tokens: Count.nullish() })
    .nullish(),
});

/** Puts a reply together from its chunks, and drops nothing that they hold. */
export class ReplyBuilder {
  #text = '';
  readonly #calls: ToolCall[] = [];
  readonly #callByIndex = new Map<number, ToolCall>();
  readonly #extra: JsonObject = {};
  readonly #envelope: JsonObject = {};
  #hasOutput = false;

  constructor(private readonly model: ModelSpec) {}

  get hasOutput(): boolean {
    return this.#hasOutput;
  }

  /** Returns the chunk's new text. */
  add({ choices, ...envelope }: z.infer<typeof Chunk>): string {
    const { delta, finish_reason } = choices?.[0] ?? {};
    for (const [key, value] of Object.entries({ ...envelope, finish_reason })) {
      if (value !== null && value !== undefined && value !== '') this.#envelope[key] = value;
    }
    const { role: _role, content, tool_calls: calls, ...extra } = delta ?? {};
    this.#text += content ?? '';
    for (const call of calls ?? []) this.#addToCall(call);
    appendFields(this.#extra, extra);
    this.#hasOutput ||= [content, calls?.length, ...Object.values(extra)].some(Boolean);
    return content ?? '';
  }

  build(): ModelReply {
    const { refusal } = this.#extra;
    return {
      provider: this.model.provider,
      model: this.model.id,
      text: this.#text || (typeof refusal === 'string' ? refusal : ''),
      calls: this.#calls,
      stop: refusal ? 'refusal' : toStop(this.#envelope.finish_reason),
      usage: toUsage(this.#envelope.usage),
      ...(Object.keys(this.#extra).length > 0 && { extra: this.#extra }),
      envelope: this.#envelope,
    };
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

function appendFields(target: JsonObject, pieces: JsonObject): void {
  for (const [key, piece] of Object.entries(pieces)) {
    const sofar = Object.hasOwn(target, key) ? target[key] : undefined;
    if (typeof sofar === 'string' && typeof piece === 'string') target[key] = sofar + piece;
    else if (Array.isArray(sofar) && Array.isArray(piece)) sofar.push(...(piece as unknown[]));
    else if (isJsonObject(sofar) && isJsonObject(piece)) appendFields(sofar, piece);
    else if (piece !== null && piece !== undefined) target[key] = piece;
  }
}

function toStop(finishReason: unknown): ModelReply['stop'] {
  if (finishReason === undefined || finishReason === 'error') return 'cut_off';
  if (finishReason === 'content_filter') return 'refusal';
  return finishReason === 'length' ? 'length' : 'end';
}

function toUsage(reported: unknown): TokenUsage | undefined {
  const { data } = Usage.safeParse(reported);
  if (!data) return undefined;
  const cached = Math.min(data.prompt_tokens_details?.cached_tokens ?? 0, data.prompt_tokens);
  const written = Math.min(data.prompt_tokens_details?.cache_write_tokens ?? 0, data.prompt_tokens - cached);
  return {
    fresh_input: data.prompt_tokens - cached - written,
    cached_input: cached,
    cache_write: written,
    // Some servers count reasoning only in the total, and bill it as output.
    output: Math.max(data.completion_tokens, (data.total_tokens ?? 0) - data.prompt_tokens),
  };
}
