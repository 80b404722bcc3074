// Works out a task's checks from what a run did, and from what people said of it.
import { isDeepStrictEqual } from 'node:util';
import { GOOD_SCORE } from '../../domain/feedback.js';
import type { JsonObject } from '../../domain/json.js';
import type { RecordedCall, Recording } from '../../domain/recording.js';
import { REDACTED } from '../../domain/redaction.js';
import { cutMiddle } from '../../domain/text.js';
import { asText, oneLine } from '../../sdk/client/format.js';
import type { Feedback } from '../../sdk/client/index.js';
import type { WrittenCheck } from './suite.js';

/** A model words a text of more words than this differently each time, so no check holds it to one. */
const MAX_CHECKED_WORDS = 3;
const MAX_QUOTED_CHARS = 2000;

export interface Derived {
  check: WrittenCheck;
  /** Why the check is there, for a comment above it. */
  why?: string;
}

/** `isChecked` says whether the calls of a tool that no approver corrected are worth a check. */
export function deriveChecks(
  { runs }: Recording,
  feedback: Feedback[],
  isChecked: (tool: string) => boolean,
): Derived[] {
  const [{ status, output }] = runs;
  const isBad =
    feedback.length > 0 && feedback.reduce((sum, { score }) => sum + score, 0) / feedback.length < GOOD_SCORE;
  const isExample = status === 'completed' && !isBad;
  const calls = runs.flatMap(({ steps }) => steps.filter((step) => step.kind === 'tool'));
  const derived = [...new Set(calls.map(({ name }) => name))].flatMap((tool) => {
    const own = calls.filter(({ name }) => name === tool);
    return own.some(correctionOf) || (isExample && isChecked(tool)) ? checksOfTool(tool, own, isExample) : [];
  });

  const answer = cutMiddle(asText(output), MAX_QUOTED_CHARS);
  const complaints = feedback.flatMap(({ score, comment }) =>
    score < GOOD_SCORE && comment ? [comment] : [],
  );
  // After a denial, the answer tells of something that a right run would not meet.
  const hasRightAnswer = isExample && !calls.some((call) => correctionOf(call) === 'denied');
  if (isBad) {
    const rubric =
      complaints.length > 0
        ? `It gives no ground for this complaint about an earlier answer: ${complaints.join('\n')}`
        : `It is clearly better than this earlier answer, which was rated bad: ${answer}`;
    derived.push({
      check: { rubric },
      why: 'The run was rated bad, so what it did is not held up as right.',
    });
  } else if (hasRightAnswer && typeof output !== 'string' && isRepeatable(output))
    derived.push({ check: { equals: output as WrittenCheck['equals'] } });
  else if (hasRightAnswer && (derived.length === 0 || feedback.length > 0))
    derived.push({ check: { rubric: `It says in substance what this answer says: ${answer}` } });
  if (derived.length === 0) derived.push({ check: { matches: '\\S' }, why: 'The run gave no answer.' });
  return derived;
}

/** The tool is to be called as it was in the end: with an approver's edits, and without what they denied. */
function checksOfTool(tool: string, calls: RecordedCall[], isExample: boolean): Derived[] {
  const made = calls.filter(
    ({ verdict, status, arguments: args }) => args && verdict !== 'invalid' && status !== 'denied',
  );
  const denied = calls.filter((call) => correctionOf(call) === 'denied');
  const whyDenied = denied[0] && `An approver denied a call${reasonOf(denied[0])}`;
  if (made.length === 0) return whyDenied ? [{ check: { not_called: tool }, why: whyDenied }] : [];

  const derived: Derived[] = [];
  for (const call of made) {
    const isEdited = correctionOf(call) === 'edited';
    const args = repeatablePartOf(call.arguments ?? {});
    const check = { called: { tool, arguments: args } };
    const isNew = !derived.some((each) => isDeepStrictEqual(each.check, check));
    if ((isEdited || isExample) && isNew && Object.keys(args).length > 0)
      derived.push({ check, why: isEdited ? `An approver edited this call${reasonOf(call)}` : undefined });
  }
  return [...derived, { check: { called: { tool, times: made.length } }, why: whyDenied }];
}

function correctionOf({ decision }: RecordedCall): 'denied' | 'edited' | undefined {
  if (decision === null || decision === 'expired') return undefined;
  if (decision.decision === 'deny') return 'denied';
  return decision.decision === 'approve' && decision.arguments ? 'edited' : undefined;
}

function reasonOf({ decision }: RecordedCall): string {
  const reason = decision === 'expired' ? undefined : decision?.reason;
  return reason ? `: ${oneLine(reason, 200)}` : '.';
}

const repeatablePartOf = (args: JsonObject) =>
  Object.fromEntries(Object.entries(args).filter(([, value]) => isRepeatable(value)));

/** Whether a right run would give exactly this value again. */
function isRepeatable(value: unknown): boolean {
  if (typeof value === 'string')
    return !value.includes(REDACTED) && value.trim().split(/\s+/).length <= MAX_CHECKED_WORDS;
  return typeof value !== 'object' || value === null || Object.values(value).every(isRepeatable);
}
