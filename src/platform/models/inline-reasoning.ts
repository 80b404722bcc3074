// Some servers leave a model's reasoning in its text, between tags. It is no part of the answer.
import type { ModelReply } from '../../domain/transcript.js';

const CLOSINGS = new Map([
  ...['think', 'thinking', 'thought', 'reasoning'].map((tag) => [`<${tag}>`, `</${tag}>`] as const),
  ['[THINK]', '[/THINK]'],
]);
/** A chat template may write the opening tag itself, so that the reply has only the closing one. */
const LONE_CLOSING = /<\/think>(?=\r?\n\r?\n)|^<\/think>/m;

/** Reasoning that is never closed has no answer after it. */
function afterReasoning(text: string): string {
  const start = text.trimStart();
  for (const [opening, closing] of CLOSINGS) {
    if (!start.startsWith(opening)) continue;
    const end = start.indexOf(closing);
    return end < 0 ? '' : start.slice(end + closing.length).trimStart();
  }
  const lone = LONE_CLOSING.exec(text);
  const before = text.slice(0, lone?.index);
  const isQuoted = before.includes('<think>') || before.split('```').length % 2 === 0;
  return lone && !isQuoted ? text.slice(lone.index + lone[0].length).trimStart() : text;
}

/** A reply with tool calls is no answer, and keeps its reasoning: some models need it back with the results. */
export function withoutReasoning(reply: ModelReply): ModelReply {
  const text = reply.calls.length > 0 ? reply.text : afterReasoning(reply.text);
  if (text === reply.text) return reply;
  const inline_reasoning = reply.text.slice(0, reply.text.length - text.length);
  return { ...reply, text, envelope: { ...reply.envelope, inline_reasoning } };
}

/** Passes on streamed text, once it is known not to be within an opening tag. Call it with `isLast` at the end. */
export function skipReasoning(): (chunk: string, isLast?: boolean) => string {
  let held: string | undefined = '';
  let isWithin = false;
  return (chunk, isLast = false) => {
    if (held === undefined) return chunk;
    held += chunk;
    // Only the end of a tag can change anything, and long reasoning must not be searched again for each word.
    if (isWithin && !/[>\]]/.test(chunk)) return '';
    const start = held.trimStart();
    if (!isLast && [...CLOSINGS.keys()].some((opening) => opening.startsWith(start))) return '';
    const closing = [...CLOSINGS].find(([opening]) => start.startsWith(opening))?.[1];
    isWithin = closing !== undefined && !start.includes(closing);
    const text = closing ? afterReasoning(held) : held;
    if (text !== '') held = undefined;
    return text;
  };
}
