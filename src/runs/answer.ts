import type { RunError } from '../domain/control.js';
import { type JsonObject, parseJson } from '../domain/json.js';
import { type Checked, Refusal, describeFields } from '../domain/refusal.js';
import { cutMiddle, messageOf } from '../domain/text.js';
import type { ModelReply } from '../domain/transcript.js';
import type { RunChange } from '../store/run-change.js';
import type { Fit } from '../domain/json-schema.js';
import { InexactNumber } from '../domain/numbers.js';
import { checkValue, requireValidSchema } from '../checks/checks.js';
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
  {
    reply,
    model,
    call,
    allowance,
    answer: output,
  }: ClaimedModelStep & { reply: ModelReply; answer?: Checked<unknown> },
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

  if (!output) return {};
  if (output.ok) return { output };
  const faults = describeFields(output.errors).join('; ');
  if (countSlip(change, 'invalid_output') >= MAX_TRIES)
    return fail('output_invalid', `${MAX_TRIES} answers in a row did not fit output_schema: ${faults}`);
  return {
    notice: `[Perdure] That answer does not fit the schema: ${cutMiddle(faults, MAX_ERROR_CHARS)}\nReply with the corrected JSON and nothing else.`,
  };
}

/** Throws a `Refusal` unless the schema, if there is one, can be checked against. */
export async function requireOutputSchema(schema: JsonObject | undefined, tenant: string): Promise<void> {
  if (!schema) return;
  await requireValidSchema(schema, tenant).catch((error: unknown) => {
    throw Refusal.ofField('output_schema', messageOf(error));
  });
}

/** The first value in a final text that fits the schema, or else what is wrong with the likeliest. */
export async function readOutput(
  text: string,
  schema: JsonObject,
  tenant?: string,
): Promise<Checked<unknown>> {
  let first: Checked<unknown> | undefined;
  for (const candidate of jsonIn(text)) {
    const checked: Fit = candidate.ok ? await checkValue(schema, candidate.value, tenant) : candidate;
    // A part of the answer must not pass for it only because the whole could not be read or checked.
    if (checked.ok || checked.isUndecided || !candidate.ok) return checked.ok ? checked : (first ?? checked);
    first ??= checked;
  }
  return first ?? { ok: false, errors: [{ field: '', message: 'it holds no valid JSON' }] };
}

/** The JSON in a final text, which a model may have put in a fence or among some words. There the longest is meant, and not a "[1]". */
export function jsonIn(text: string): Checked<unknown>[] {
  const fenced = text
    .split('```')
    .filter((_, index) => index % 2 === 1)
    .map((block) => block.replace(/^[a-z]*\s/i, ''));
  const candidates = [text, ...fenced.reverse(), ...bracketed(text).sort((a, b) => b.length - a.length)];
  return [...new Set(candidates.slice(0, MAX_CANDIDATES).map((each) => each.trim()))].flatMap(
    (candidate): Checked<unknown>[] => {
      try {
        return [{ ok: true, value: parseJson(candidate) }];
      } catch (error) {
        return error instanceof InexactNumber
          ? [{ ok: false, errors: [{ field: '', message: error.message }] }]
          : [];
      }
    },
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
