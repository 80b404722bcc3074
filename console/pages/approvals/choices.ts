import type { Approval, Decision } from '../../../src/sdk/client/index.js';
import type { Asking } from './draft.js';

/** What a card shows at its foot: its buttons, the confirmation of a grant, or a form. */
export type Mode = 'choosing' | 'granting' | Asking;

export type Choice = { name: string; key?: string; tone?: string } & ({ sends: Decision } | { opens: Mode });

/** A card's buttons. A form has its own. */
export function choicesOf({ kind, calls, already_made }: Approval, mode: Mode): Choice[] {
  if (mode === 'granting')
    return [
      { name: 'Back', opens: 'choosing' },
      { name: 'Allow without asking', sends: { decision: 'approve', for_rest_of_run: true }, tone: 'danger' },
    ];
  if (mode !== 'choosing') return [];
  if (kind === 'unknown_outcome')
    return [
      { name: 'It took effect', opens: 'done' },
      { name: 'Send it again', opens: 'retry' },
      { name: 'Give it up', opens: 'abandon' },
    ];
  const approving: Choice[] = already_made
    ? [
        { name: 'Use its result', sends: { decision: 'done' }, tone: 'primary' },
        { name: 'Make it again', sends: { decision: 'approve' } },
      ]
    : [{ name: 'Approve', sends: { decision: 'approve' }, key: 'a', tone: 'primary' }];
  return [
    ...approving,
    ...(calls ? [] : [{ name: 'Edit', opens: 'edit', key: 'e' } as const]),
    { name: 'Deny', opens: 'deny', key: 'd' },
    { name: 'Approve for the rest of the run', opens: 'granting', tone: 'quiet' },
  ];
}
