import type { RunError } from '../../domain/control.js';
import { type Checked, describeFields } from '../../domain/refusal.js';
import { cutMiddle } from '../../domain/text.js';
import type { ModelReply } from '../../domain/transcript.js';
import type { RunChange } from '../../platform/store/store.js';
import { countMistake, remember } from '../journal/progress.js';
import type { ClaimedModelStep } from './claim.js';

const MAX_TRIES = 3;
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
    reservation,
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
    return countMistake(change, 'paused') < MAX_PAUSES
      ? {}
      : fail('no_answer', `The model paused ${MAX_PAUSES} times in a row without finishing its turn.`);
  }
  if (reply.stop === 'length') {
    // A cap that the budget lowered is the budget's affair: the next call pauses or fails on it.
    if (reservation.outputTokens < call.outputTokens || countMistake(change, 'truncated') < MAX_TRIES) {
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
  if (countMistake(change, 'invalid_output') >= MAX_TRIES)
    return fail('output_invalid', `${MAX_TRIES} answers in a row did not fit output_schema: ${faults}`);
  return {
    notice: `[Perdure] That answer does not fit the schema: ${cutMiddle(faults, MAX_ERROR_CHARS)}\nReply with the corrected JSON and nothing else.`,
  };
}
