// Reads what `useChat` sends. The thread is the record of the conversation, so only the newest message counts.
import { z } from 'zod';
import type { Decision } from '../../../domain/approval.js';
import { Refusal } from '../../../domain/refusal.js';
import { parseOrRefuse } from '../../../http/shared/dto.js';
import type { ApprovalRow } from '../../../platform/store/tables.js';
import { type Held, callIdOf, nothingHeld } from '../answer.js';
import { ChatId, type UserMessage } from '../chat.js';

const Part = z.object({
  type: z.string(),
  text: z.string().optional(),
  providerMetadata: z.object({ perdure: z.object({ id: z.string() }).optional() }).optional(),
  url: z.string().optional(),
  mediaType: z.string().optional(),
  filename: z.string().optional(),
  toolCallId: z.string().optional(),
  state: z.string().optional(),
  output: z.unknown().optional(),
  approval: z
    .object({ id: z.string(), approved: z.boolean().optional(), reason: z.string().max(10_000).optional() })
    .optional(),
});

export const UiMessage = z.object({
  id: z.string().min(1).max(256),
  role: z.enum(['system', 'user', 'assistant']),
  parts: z.array(Part),
});
export type UiMessage = z.infer<typeof UiMessage>;

export const UiChatRequest = z.object({
  // The router takes no longer a part of a path, so a longer id could not be resumed.
  id: ChatId.max(100).describe('The page’s own name for the chat'),
  messages: z.array(UiMessage).min(1),
  trigger: z.enum(['submit-message', 'regenerate-message']).default('submit-message'),
  messageId: z.string().nullish().describe('The answer to go on with. Default: the last message'),
});
export type UiChatRequest = z.infer<typeof UiChatRequest>;

/** A message from the user, or an answer in which the user has decided something. */
export function messageAtIssue({ messages, messageId }: UiChatRequest): UiMessage {
  const message =
    messages.find(({ id, role }) => id === messageId && role === 'assistant') ?? messages.at(-1);
  if (!message || message.role === 'system')
    throw Refusal.ofField('messages', 'the last message must be the user’s, or an answer to go on with');
  return message;
}

export function userMessageOf({ id, parts }: UiMessage): UserMessage {
  return {
    id,
    text: parts.flatMap(({ type, text = '' }) => (type === 'text' ? [text] : [])).join('\n\n'),
    files: parts
      .filter(({ type }) => type === 'file')
      .map(({ filename, mediaType = '', url = '' }) => ({ name: filename, mediaType, url })),
  };
}

export function heldIn({ parts }: UiMessage): Held {
  const held = nothingHeld();
  for (const { type, text = '', providerMetadata, toolCallId, state } of parts) {
    const id = providerMetadata?.perdure?.id;
    if (type === 'text' && id) held.texts.set(id, (held.texts.get(id) ?? 0) + text.length);
    if (toolCallId) held.calls.add(toolCallId);
    if (toolCallId && state?.startsWith('output-')) held.results.add(toolCallId);
  }
  return held;
}

const AnswerText = z.string('expected the answer to the question, as text');

/** `addToolOutput` answers a question, and `addToolApprovalResponse` decides a call. */
export function decisionIn(
  { parts }: UiMessage,
  { id, kind, run_id, step }: ApprovalRow,
): Decision | undefined {
  if (kind === 'question') {
    const answered = parts.find(
      ({ toolCallId, state }) => toolCallId === callIdOf(run_id, step) && state === 'output-available',
    );
    return answered && { decision: 'answer', answer: parseOrRefuse(AnswerText, answered.output, 'output') };
  }
  const response = parts.find(
    ({ approval }) => approval?.id === id && approval.approved !== undefined,
  )?.approval;
  return response && { decision: response.approved ? 'approve' : 'deny', reason: response.reason };
}
