// What a person who is not in the console is shown of an approval, and what they may choose.
import { z } from 'zod';
import type { Approval, Decision } from '../../domain/approval.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { viewApproval } from '../../kernel/index.js';
import type { ApprovalRow } from '../../platform/store/tables.js';
import { asText, visible } from '../../sdk/client/format.js';

/** No edit and no standing grant: those are for the console. */
export const ChoiceName = z.enum(['approve', 'deny', 'answer', 'done', 'retry', 'abandon']);
export type ChoiceName = z.infer<typeof ChoiceName>;

export const Choice = z.object({
  decision: ChoiceName,
  label: z.string(),
  tone: z.enum(['primary', 'danger']).optional(),
  confirm: z.string().optional().describe('What it does, if the person is to confirm that'),
});
export type Choice = z.infer<typeof Choice>;

/** Words of the service's own, or text or values that anybody may have written. */
export type Part = { label: string } & ({ text: string; isCode?: boolean } | { values: JsonObject });

const DENY: Choice = { decision: 'deny', label: 'Deny', tone: 'danger' };

/** `isWhole` says whether all of the call is shown. If it is not, a call can only be denied. */
export function choicesOf({ kind, calls, already_made }: Approval, isWhole: boolean): Choice[] {
  if (!isWhole) return kind === 'tool_call' ? [DENY] : [];
  if (kind === 'question') return [{ decision: 'answer', label: 'Send the answer', tone: 'primary' }];
  if (kind === 'unknown_outcome')
    return [
      { decision: 'done', label: 'It took effect', confirm: 'The agent is told that the call worked.' },
      {
        decision: 'retry',
        label: 'Send it again',
        confirm: 'The call is sent once more. If it did take effect, it may then take effect twice.',
      },
      {
        decision: 'abandon',
        label: 'Give it up',
        confirm: 'The agent is told that the call may or may not have worked.',
      },
    ];
  if (already_made)
    return [
      { decision: 'done', label: 'Use its result', tone: 'primary' },
      { decision: 'approve', label: 'Make it again', confirm: 'The same call is made a second time.' },
      DENY,
    ];
  const confirm = calls ? 'All of these calls are made as shown.' : 'The call is made as shown.';
  return [{ decision: 'approve', label: 'Approve', tone: 'primary', confirm }, DENY];
}

/** A choice as a decision. `text` is the answer to a question, and otherwise the reason. Throws a `Refusal`. */
export function decisionOf(
  approval: Approval,
  { choice, text, isWhole }: { choice: ChoiceName; text?: string | null; isWhole: boolean },
): Decision {
  if (!isWhole && choice !== 'deny')
    throw new Refusal('forbidden', 'This is too long to be shown here in full. Decide it in the console.');
  const words = text?.trim() || undefined;
  if (choice !== 'answer') return { decision: choice, reason: words };
  if (!words && approval.kind === 'question') throw new Refusal('invalid_request', 'Write an answer first.');
  return { decision: choice, answer: words ?? '' };
}

/** What led to the call. It may be cut short. */
export function backgroundOf({ kind, agent, task, said, why }: Approval): Part[] {
  return textParts([
    ['Task', task],
    [`What ${agent} said`, said],
    ['Why you are asked', kind === 'question' ? null : why],
  ]);
}

/** What is being decided. Nothing is approved unless all of it is shown. */
export function substanceOf(approval: Approval): Part[] {
  const { kind, calls, edited_arguments } = approval;
  if (kind === 'question') return textParts([['Question', asText(approval.arguments.question)]]);
  // The preview and the diff are of the call as the model made it.
  if (edited_arguments)
    return [{ label: 'Arguments, as edited', values: edited_arguments }, ...shownBy(approval)];
  return (calls ?? [approval]).flatMap((call, index) => [
    { label: calls ? `Call ${index + 1}: ${visible(call.tool)}` : 'Arguments', values: call.arguments },
    ...shownBy(call),
    ...textParts([['The tool’s preview', call.preview]]),
    ...textParts([['Changes', call.diff]], true),
  ]);
}

function shownBy({ shown }: Pick<Approval, 'shown'>): Part[] {
  return shown ? [{ label: 'Bound values, which the model did not choose', values: shown }] : [];
}

function textParts(entries: [label: string, text: string | null][], isCode = false): Part[] {
  return entries.flatMap(([label, text]) => (text ? [{ label, text: visible(text), isCode }] : []));
}

/** A stored decision stands, so it is shown as made even before a worker has taken it. */
export function standingOf(row: ApprovalRow): Approval {
  if (row.status !== 'pending') return viewApproval(row);
  if (row.decision !== null) return viewApproval({ ...row, status: 'decided' });
  const hasExpired = row.expires_at !== null && row.expires_at <= Date.now();
  return viewApproval(hasExpired ? { ...row, status: 'expired' } : row);
}
