import type { JsonObject } from '../../../domain/json.js';
import type { CallResult, Image, ModelReply, ToolCall } from '../../../domain/transcript.js';
import type { ModelCall } from '../provider.js';
import { CallWriter, GO_ON, NO_OUTPUT, NO_TEXT, isOwnReply, isPaused } from '../replay.js';
import { identifyClaude, prefixDigests } from './claude.js';
import { Layout, type Piece, textOf } from './reply.js';

type Content = Extract<Piece, { kind: 'text' }> | { kind: 'image'; image: Image };
type CallPart = { kind: 'call'; id: string; name: string; input: JsonObject; fields?: JsonObject };
type ResultPart = { kind: 'result'; id: string; isError: boolean; content: Content[] };
export type Part = Content | CallPart | ResultPart | Extract<Piece, { kind: 'thinking' | 'other' }>;

export interface Message {
  role: 'user' | 'assistant';
  parts: Part[];
}

const LEGAL_ID = /^[\w-]{1,64}$/;

/**
 * The transcript in the form that Messages and Converse both demand: roles alternate, no text is blank,
 * ids are unique, and the results of a turn open the next message in call order.
 */
export function toConversation(protocol: Layout['protocol'], call: ModelCall): Message[] {
  const { model, prompt } = call;
  const digests = prefixDigests(call);
  const writer = new CallWriter();
  const messages: Message[] = [];
  let isResuming = false;

  for (const [turn, entry] of prompt.transcript.entries()) {
    if (entry.role === 'user') {
      append(messages, 'user', contentOf(entry, textPart(NO_TEXT)));
      continue;
    }
    const { reply, results } = entry;
    const isOwn = isOwnReply(reply, model);
    const calls = reply.calls.map((made) => toCallPart(made, isOwn, writer));
    const answers = calls.map(({ id }, index) => toResult(id, results[index]));
    // Calls are refused in a request that has no tools.
    if (calls.length > 0 && prompt.tools.length === 0) {
      append(messages, 'assistant', [...nonBlank(reply.text), ...calls.map(narrateCall)]);
      append(messages, 'user', answers.flatMap(narrateResult));
      continue;
    }

    const layout = isOwn ? Layout.safeParse(reply.extra).data : undefined;
    // Thinking must open its message, so it cannot be joined to an unrelated reply.
    const opensMessage: boolean = messages.at(-1)?.role === 'user' || isResuming;
    const isValidHere: boolean =
      layout?.protocol === protocol && layout.prefix === digests[turn] && opensMessage;
    const pieces = (isValidHere ? (layout?.pieces ?? []) : []).filter((piece) => isAccepted(piece, model.id));
    const goesOn = isPaused(reply) && prompt.transcript[turn + 1]?.role !== 'user';
    const parts = arrange(reply, calls, pieces, reply.stop === 'end' || goesOn);
    append(messages, 'assistant', parts);
    append(messages, 'user', answers);

    // Only the provider's own unfinished work may end a request: newer models refuse a prefilled reply.
    isResuming = goesOn && parts.at(-1)?.kind === 'other';
    if (goesOn && !isResuming) append(messages, 'user', [textPart(GO_ON)]);
  }
  return messages;
}

export function append(messages: Message[], role: Message['role'], parts: Part[]): void {
  const last = messages.at(-1);
  if (last?.role === role) last.parts.push(...parts);
  else if (parts.length > 0) messages.push({ role, parts: [...parts] });
}

/** True in a tool loop whose first reply has no thinking, as when another model began it. */
export function beganUnthinking(messages: Message[]): boolean {
  const asked = messages.findLastIndex(({ role, parts }) => role === 'user' && parts[0]?.kind !== 'result');
  const opening = messages[asked + 1];
  return opening !== undefined && opening.parts[0]?.kind !== 'thinking';
}

/**
 * The messages to mark for the cache: where this request ends, and where the last one did. The
 * provider looks back only 20 blocks from a marker, and one turn can add more than that.
 */
export function cacheBoundaries(messages: Message[]): Message[] {
  return messages.filter(({ role }) => role === 'user').slice(-2);
}

/** A copy with U+FFFD for each lone surrogate, which both providers refuse as invalid JSON. */
export function wellFormed<T extends object>(value: T): T {
  // `stringify` escapes a surrogate only if it is alone.
  const json = JSON.stringify(value).replace(/\\\\|\\ud[89a-f]\w\w/g, (escape) =>
    escape === '\\\\' ? escape : '\ufffd',
  );
  return JSON.parse(json) as T;
}

export function textPart(text: string): Content & { kind: 'text' } {
  return { kind: 'text', text: text.toWellFormed() };
}

export function nonBlank(text: string): (Content & { kind: 'text' })[] {
  // Beyond `\s`, the providers count the separator controls and U+0085 as white space.
  return /[^\s\p{Cc}]/u.test(text) ? [textPart(text)] : [];
}

function isAccepted(piece: Piece, modelId: string): boolean {
  if (piece.kind !== 'thinking') return true;
  // Claude refuses thinking that was cut before its signature, and DeepSeek R1 on Bedrock refuses any.
  return identifyClaude(modelId) ? piece.isSigned : !modelId.includes('deepseek.r1');
}

/** The reply's blocks as they came if it is whole, and else only its opening thinking, text and calls. */
function arrange(reply: ModelReply, calls: CallPart[], pieces: Piece[], isFinished: boolean): Part[] {
  const isWhole =
    isFinished &&
    textOf(pieces) === reply.text &&
    pieces.filter(({ kind }) => kind === 'call').length === calls.length;
  const unplaced = [...calls];
  const parts: Part[] = isWhole
    ? pieces.flatMap((piece): Part[] => {
        if (piece.kind === 'call') return unplaced.splice(0, 1);
        return piece.kind === 'text' ? nonBlank(piece.text).map((text) => ({ ...piece, ...text })) : [piece];
      })
    : [...openingThinking(pieces), ...nonBlank(reply.text), ...calls];
  // A message can neither be empty nor end in thinking.
  return [undefined, 'thinking'].includes(parts.at(-1)?.kind) ? [...parts, textPart(NO_TEXT)] : parts;
}

function openingThinking([first, ...rest]: Piece[]): Part[] {
  return first?.kind === 'thinking' ? [first, ...openingThinking(rest)] : [];
}

function toCallPart(call: ToolCall, isOwn: boolean, writer: CallWriter): CallPart {
  const { id, name, arguments: json } = writer.write(call, isOwn && LEGAL_ID.test(call.id));
  const input = wellFormed(JSON.parse(json) as JsonObject);
  return { kind: 'call', id, name, input, fields: isOwn ? call.extra : undefined };
}

function toResult(id: string, result: CallResult = { text: '', isError: false }): ResultPart {
  // Claude refuses an image in a result that is marked as an error, so that one says it in words.
  if (result.isError && result.images?.length) {
    return toResult(id, { ...result, isError: false, text: `Error: ${result.text}` });
  }
  return { kind: 'result', id, isError: result.isError, content: contentOf(result, textPart(NO_OUTPUT)) };
}

function contentOf({ text, images = [] }: { text: string; images?: Image[] }, ifEmpty: Content): Content[] {
  const content = [...nonBlank(text), ...images.map((image): Content => ({ kind: 'image', image }))];
  return content.length > 0 ? content : [ifEmpty];
}

function narrateCall({ id, name, input }: CallPart): Content {
  return textPart(`[Call ${id}: ${name} ${JSON.stringify(input)}]`);
}

function narrateResult({ id, isError, content }: ResultPart): Content[] {
  return [textPart(`[${isError ? 'Error from' : 'Result of'} call ${id}]`), ...content];
}
