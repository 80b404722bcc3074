import { z } from 'zod';
import { type Approval, ApprovalKind, ApprovalStatus } from '../../domain/approval.js';
import { Timestamp } from '../../domain/scalars.js';
import { asText, headlineOf, visible } from '../../sdk/client/format.js';
import { Choice, type Part, backgroundOf, choicesOf, substanceOf } from '../shared/approval-sheet.js';

/** Nobody reads more than this on a phone. */
const MAX_SHOWN_CHARS = 100_000;

const ShownPart = z.object({
  label: z.string(),
  text: z.string().optional(),
  is_code: z.boolean().optional(),
  fields: z.array(z.object({ name: z.string(), value: z.string() })).optional(),
});

const Request = z.object({
  kind: ApprovalKind,
  headline: z.string(),
  agent: z.string(),
  approver: z.string().describe('The name of the key that the link stands for'),
  expires_at: Timestamp.nullable(),
  parts: z.array(ShownPart).describe('To be shown in this order, as text'),
  is_whole: z.boolean().describe('False if the call is too long to show. It can then only be denied'),
  choices: z.array(Choice),
  console_path: z.string().describe('Relative to the page'),
});

export const LinkView = z.object({
  status: ApprovalStatus,
  outcome: z.string().nullable().describe('How the approval ended, in a sentence'),
  request: Request.nullable().describe('Null once the approval has ended'),
});
export type LinkView = z.infer<typeof LinkView>;

export function isShownWhole(approval: Approval): boolean {
  return JSON.stringify(substanceOf(approval)).length <= MAX_SHOWN_CHARS;
}

export function viewRequest(approval: Approval, approver: string): z.infer<typeof Request> {
  const isWhole = isShownWhole(approval);
  return {
    kind: approval.kind,
    headline: visible(headlineOf(approval)),
    agent: approval.agent,
    approver,
    expires_at: approval.expires_at,
    parts: [...backgroundOf(approval), ...(isWhole ? substanceOf(approval) : [])].map(viewPart),
    is_whole: isWhole,
    choices: choicesOf(approval, isWhole),
    console_path: `./#/approvals/${approval.id}`,
  };
}

function viewPart(part: Part): z.infer<typeof ShownPart> {
  const { label } = part;
  if ('text' in part) return { label, text: part.text, is_code: part.isCode };
  const fields = Object.entries(part.values).map(([name, value]) => ({
    name: visible(name),
    value: visible(asText(value)),
  }));
  return { label, fields };
}
