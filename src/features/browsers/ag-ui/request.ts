// Reads AG-UI's `RunAgentInput`. The thread is the record of the conversation, so only the user's newest message counts.
import { z } from 'zod';
import type { Decision } from '../../../domain/approval.js';
import { JsonObject } from '../../../domain/json.js';
import { Refusal } from '../../../domain/refusal.js';
import { parseOrRefuse } from '../../../http/shared/dto.js';
import type { ApprovalRow } from '../../../platform/store/tables.js';
import { type Held, nothingHeld } from '../answer.js';
import { ChatId, type UserMessage } from '../chat.js';

const Part = z.object({
  type: z.string(),
  text: z.string().optional(),
  source: z
    .object({ type: z.string(), value: z.string().optional(), mimeType: z.string().optional() })
    .optional(),
  metadata: z.unknown().optional(),
});

const Message = z.object({
  id: z.string().min(1).max(256),
  role: z.string(),
  content: z.union([z.string(), z.array(Part), JsonObject]).nullish(),
  toolCalls: z.array(z.object({ id: z.string() })).nullish(),
  toolCallId: z.string().nullish(),
});

const ResumeEntry = z.object({
  interruptId: z.string(),
  status: z.enum(['resolved', 'cancelled']),
  payload: z.unknown().optional(),
});
export type ResumeEntry = z.infer<typeof ResumeEntry>;

export const AgUiInput = z.object({
  threadId: ChatId.describe('The page’s own name for the chat'),
  runId: z.string().min(1).max(256).describe('It is sent back, and is not the id of Perdure’s run'),
  messages: z.array(Message),
  resume: z.array(ResumeEntry).nullish(),
});
export type AgUiInput = z.infer<typeof AgUiInput>;

export const ApprovalPayload = z.strictObject({
  approved: z.boolean(),
  reason: z.string().max(10_000).optional(),
  editedArgs: JsonObject.optional(),
});

export const AnswerPayload = z.strictObject({ answer: z.string() });

const Named = z.object({ filename: z.string() });

export function userMessageOf({ messages }: AgUiInput): UserMessage | undefined {
  const message = messages.findLast(({ role }) => role === 'user');
  if (!message) return undefined;
  const { id, content } = message;
  if (typeof content === 'string') return { id, text: content, files: [] };
  if (!Array.isArray(content))
    throw Refusal.ofField(
      'messages',
      'expected text, or a list of parts, as the content of the user’s message',
    );
  return {
    id,
    text: content.flatMap(({ type, text = '' }) => (type === 'text' ? [text] : [])).join('\n\n'),
    files: content
      .filter(({ type }) => type !== 'text')
      .map(({ source, metadata }) => ({
        name: Named.safeParse(metadata).data?.filename,
        mediaType: source?.mimeType ?? '',
        url: `${source?.type === 'data' ? 'data:;base64,' : ''}${source?.value ?? ''}`,
      })),
  };
}

export function heldIn({ messages }: AgUiInput): Held {
  const held = nothingHeld();
  for (const { id, role, content, toolCalls, toolCallId } of messages) {
    if (role === 'assistant' && typeof content === 'string') held.texts.set(id, content.length);
    for (const call of toolCalls ?? []) held.calls.add(call.id);
    if (toolCallId) held.results.add(toolCallId);
  }
  return held;
}

export function decisionIn(entries: ResumeEntry[], { id, kind }: ApprovalRow): Decision | undefined {
  const entry = entries.find(({ interruptId }) => interruptId === id);
  if (!entry) return undefined;
  if (entry.status === 'cancelled')
    return kind === 'question'
      ? { decision: 'answer', answer: 'The user chose not to answer.' }
      : { decision: 'deny' };
  const read = <T>(payload: z.ZodType<T>) => parseOrRefuse(z.object({ payload }), entry).payload;
  if (kind === 'question') return { decision: 'answer', ...read(AnswerPayload) };
  const { approved, reason, editedArgs } = read(ApprovalPayload);
  return approved ? { decision: 'approve', reason, arguments: editedArgs } : { decision: 'deny', reason };
}
