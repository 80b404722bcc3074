// An approval as a Slack message. Whatever a model or a user wrote goes into the `text` elements of rich text, in
// which Slack reads no markup, mention or link.
import type { Approval } from '../../domain/approval.js';
import { cutMiddle } from '../../domain/text.js';
import { headlineOf, oneLine, outcomeOf, visible } from '../../sdk/client/format.js';
import { type Choice, type Part, backgroundOf, choicesOf, substanceOf } from '../shared/approval-sheet.js';
import { escapeForSlack } from '../webhooks/deliver.js';

// Slack takes 50 blocks, and refuses a message at a size that it does not document, of about 13,000 characters.
const MAX_SUBSTANCE_BYTES = 6000;
const MAX_SUBSTANCE_PARTS = 30;
const MAX_BACKGROUND_CHARS = 600;
/** The limit that Slack documents for a block's text, and for what can be typed into a field. */
const MAX_TEXT_CHARS = 3000;

/** The `block_id` and the `action_id` of the field for a reason or an answer. */
export const TEXT_FIELD = 'text';

export interface Placement {
  /** The channel's name in the config. */
  channel: string;
  consoleUrl: string | null;
  /** Leaves out all that is long, for when Slack has refused the whole message. */
  isBrief?: boolean;
}

const plain = (text: string) => ({ type: 'plain_text', text });
const words = (text: string) => ({ type: 'text', text: text.toWellFormed() });
const bold = (text: string) => ({ ...words(text), style: { bold: true } });
const line = (...elements: object[]) => ({ type: 'rich_text_section', elements });
const richText = (...elements: object[]) => ({ type: 'rich_text', elements });

/** Values are shown as JSON, in which no text can pass for another argument. */
function textOf(part: Part): string {
  return 'text' in part ? part.text : visible(JSON.stringify(part.values, null, 2));
}

function blockOf(part: Part, maxChars = Infinity): object {
  const type = 'text' in part && !part.isCode ? 'rich_text_quote' : 'rich_text_preformatted';
  return richText(line(bold(part.label)), { type, elements: [words(cutMiddle(textOf(part), maxChars))] });
}

/** Whether a message has room for all that is being decided. */
export function fitsInMessage(approval: Approval): boolean {
  const parts = substanceOf(approval);
  return (
    parts.length <= MAX_SUBSTANCE_PARTS &&
    parts.every((part) => textOf(part).length <= MAX_TEXT_CHARS) &&
    Buffer.byteLength(JSON.stringify(parts.map((part) => blockOf(part)))) <= MAX_SUBSTANCE_BYTES
  );
}

/** The fields that `chat.postMessage` and `chat.update` share. */
export function messageOf(approval: Approval, { channel, consoleUrl, isBrief = false }: Placement): object {
  const headline = oneLine(visible(headlineOf(approval)), 200);
  const outcome = outcomeOf(approval);
  const isWhole = !isBrief && fitsInMessage(approval);
  const blocks = [
    richText(line(bold(headline), words(` · asked by ${approval.agent}`))),
    ...(isBrief ? [] : backgroundOf(approval).map((part) => blockOf(part, MAX_BACKGROUND_CHARS))),
    ...(isWhole ? substanceOf(approval).map((part) => blockOf(part)) : []),
    ...(outcome ? endingOf(approval, outcome) : controlsOf(approval, channel, isWhole)),
    ...footerOf(approval, consoleUrl),
  ];
  // `text` is for notifications. `chat.update` would look for names and addresses in it, but for `parse`.
  const text = [`${approval.agent}:`, headline, outcome].filter(Boolean).join(' ');
  return { text: escapeForSlack(text), parse: 'none', blocks };
}

function endingOf({ answer, reason, via }: Approval, outcome: string): object[] {
  const text = via === 'late_result' ? null : (answer ?? reason);
  const label = answer === null ? 'Reason' : 'Answer';
  const said = text ? [blockOf({ label, text: visible(text) }, MAX_BACKGROUND_CHARS)] : [];
  return [{ type: 'divider' }, richText(line(bold(outcome))), ...said];
}

function controlsOf(approval: Approval, channel: string, isWhole: boolean): object[] {
  const notice = richText(line(bold('This is too long to be shown here in full. Decide it in the console.')));
  const choices = choicesOf(approval, isWhole);
  if (choices.length === 0) return [notice];
  const isQuestion = approval.kind === 'question';
  const field = {
    type: 'input',
    block_id: TEXT_FIELD,
    optional: !isQuestion,
    label: plain(isQuestion ? 'Your answer' : 'Reason'),
    element: { type: 'plain_text_input', action_id: TEXT_FIELD, multiline: isQuestion },
  };
  const buttons = choices.map((choice) => buttonOf(choice, approval, channel));
  return [...(isWhole ? [] : [notice]), field, { type: 'actions', elements: buttons }];
}

function buttonOf({ decision, label, tone, confirm }: Choice, approval: Approval, channel: string): object {
  return {
    type: 'button',
    action_id: decision,
    value: `${channel} ${approval.id}`,
    text: plain(label),
    style: tone,
    // Messages move when one above them is updated, so a click may land on another than was aimed at.
    confirm: confirm && {
      title: plain(`${label}?`),
      text: plain([confirm, reminderOf(approval)].filter(Boolean).join('\n')),
      confirm: plain(label),
      deny: plain('Back'),
    },
  };
}

/** The call, if the dialog has room for all of it and Slack could read nothing into it. */
function reminderOf({ tool, calls, arguments: values, shown }: Approval): string | undefined {
  const text = visible(`${tool} ${JSON.stringify(values)}${shown ? ` with ${JSON.stringify(shown)}` : ''}`);
  return calls || text.length > 200 || /[&<>]|:\w+:/.test(text) ? undefined : text;
}

function footerOf({ status, approvers, expires_at }: Approval, consoleUrl: string | null): object[] {
  const notes: object[] = [];
  if (status === 'pending' && approvers) notes.push(words(`For ${oneLine(approvers.join(', '), 300)}. `));
  if (status === 'pending' && expires_at) {
    const timestamp = Math.floor(Date.parse(expires_at) / 1000);
    const date = { type: 'date', timestamp, format: '{date_short_pretty} at {time}', fallback: expires_at };
    notes.push(words('It expires '), date, words('. '));
  }
  if (consoleUrl) notes.push({ type: 'link', url: consoleUrl, text: 'Open it in the console' });
  return notes.length > 0 ? [richText(line(...notes))] : [];
}
