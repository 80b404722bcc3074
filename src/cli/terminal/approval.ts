import { asText, headlineOf, visible } from '../../sdk/client/format.js';
import type { Approval } from '../../sdk/client/index.js';
import { type Style, note, showPatch } from './output.js';

/** Shows an approval in full, since nobody should approve what they were not shown. */
export function showApproval(approval: Approval, show = note): void {
  // Further lines are indented, so that none can pass for a field of its own.
  const field = (name: string, value: unknown, style?: Style) =>
    show(`  ${visible(`${name}: ${asText(value)}`).replaceAll('\n', '\n    ')}`, style);
  const isPending = approval.status === 'pending';
  show(headlineOf(approval) + (isPending ? '' : ` (${approval.decision ?? approval.status})`), 'yellow');
  for (const call of approval.calls ?? [approval]) {
    if (approval.calls) show(`  ${call.tool}`, 'bold');
    for (const [name, value] of Object.entries(call.arguments)) field(name, value);
    for (const [name, value] of Object.entries(call.shown ?? {})) field(`${name} (bound)`, value);
    if (call.preview) field('Preview', call.preview, 'cyan');
    if (call.diff) showPatch(call.diff, show);
  }
  if (approval.task) field(`Task of ${approval.agent}`, approval.task, 'dim');
  if (approval.said) field('It said', approval.said, 'dim');
  if (approval.kind !== 'question') field('Why', approval.why, 'dim');
}
