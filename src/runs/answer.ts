import type { RunError } from '../domain/control.js';
import { type JsonObject, parseJson } from '../domain/json.js';
import { type Checked, describeFields } from '../domain/refusal.js';
import { cutMiddle } from '../domain/text.js';
import type { ModelReply } from '../domain/transcript.js';
import type { RunChange } from '../store/run-change.js';
import { checkValue } from '../domain/json-schema.js';
import type { ClaimedModelStep } from './model-claim.js';
import { countSlip, remember } from './recovery.js';

const MAX_TRIES = 3;
const MAX_CANDIDATES = 5;
const MAX_PAUSES = 10;
const MAX_ERROR_CHARS = 2000;

interface Judgement {
  /** The run fails with it. */
  error?: RunError;
  /** The model reads it, and has another turn. */
  notice?: string;
  output?: { value: unknown };
}

/** Nobody is watching, so a refusal, half an answer or one of the wrong shape must not pass for a completed run. */
export function judgeReply(
  change: RunChange,
  { reply, model, call, allowance, definition }: ClaimedModelStep & { reply: ModelReply },
): Judgement {
  const fail = (code: string, message: string) => ({
    error: { code, message: cutMiddle(message, MAX_ERROR_CHARS) },
  });
  if (reply.stop === 'refusal')
    return fail('model_refused', reply.text || 'The provider’s filter stopped the reply.');
  if (reply.calls.length > 0) {
    remember(change, { slips: undefined });
    return {};
  }
  if (reply.stop === 'pause') {
    return countSlip(change, 'paused') < MAX_PAUSES
      ? {}
      : fail('no_answer', `The model paused ${MAX_PAUSES} times in a row without finishing its turn.`);
  }
  if (reply.stop === 'length') {
    // A cap that the budget lowered is the budget's affair: the next call pauses or fails on it.
    if (allowance.outputTokens < call.outputTokens || countSlip(change, 'truncated') < MAX_TRIES) {
      return {
        notice:
          '[Perdure] Your last reply was cut off at the output limit and was not delivered. Give the whole of it again, more briefly.',
      };
    }
    return fail(
      'output_truncated',
      `${MAX_TRIES} answers in a row were cut off at ${call.outputTokens} tokens. Raise max_output_tokens of "${model.name}" and replay.`,
    );
  }

  if (!definition.output_schema) return {};
  const output = readOutput(reply.text, definition.output_schema);
  if (output.ok) return { output };
  const faults = describeFields(output.errors).join('; ');
  if (countSlip(change, 'invalid_output') >= MAX_TRIES)
    return fail('output_invalid', `${MAX_TRIES} answers in a row did not fit output_schema: ${faults}`);
  return {
    notice: `[Perdure] That answer does not fit the schema: ${cutMiddle(faults, MAX_ERROR_CHARS)}\nReply with the corrected JSON and nothing else.`,
  };
}

/** The JSON in a final text, which a model may have put in a fence or among some words. There the longest is meant, and not a "[1]". */
export function readOutput(text: string, schema: JsonObject): Checked<unknown> {
  const fenced = text
    .split('```')
    .filter((_, index) => index % 2 === 1)
    .map((block) => block.replace(/^[a-z]*\s/i, ''));
  const checked = [text, ...fenced.reverse(), ...bracketed(text).sort((a, b) => b.length - a.length)]
    .slice(0, MAX_CANDIDATES)
    .flatMap((candidate) => {
      try {
        return [checkValue(schema, parseJson(candidate))];
      } catch {
        return [];
      }
    });
  return (
    checked.find(({ ok }) => ok) ??
    checked[0] ?? { ok: false, errors: [{ field: '', message: 'it holds no valid JSON' }] }
  );
}

/** Each outermost stretch in balanced brackets. */
function bracketed(text: string): string[] {
  const found: string[] = [];
  let [depth, start, isQuoted] = [0, 0, false];
  for (let at = 0; at < text.length; at++) {
    const char = text.charAt(at);
    if (isQuoted) {
      if (char === '\\') at += 1;
      else isQuoted = char !== '"';
    } else if ('{['.includes(char)) {
      if (depth++ === 0) start = at;
    } else if (depth > 0) {
      isQuoted = char === '"';
      if ('}]'.includes(char) && --depth === 0) found.push(text.slice(start, at + 1));
    }
  }
  return found;
}
