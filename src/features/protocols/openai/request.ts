// A chat request, and the submission of a run that it stands for.
import { z } from 'zod';
import { JsonObject } from '../../../domain/json.js';
import { END_USER } from '../../../domain/memory.js';
import { Refusal } from '../../../domain/refusal.js';
import { Submission } from '../../../domain/run.js';
import type { ModelReply, TranscriptEntry } from '../../../domain/transcript.js';
import type { Upload } from '../../../domain/workspace.js';
import type { Submitted } from '../../../kernel/index.js';
import { type FittedImage, fitImage, storeImages } from '../../../platform/models/images.js';
import { GO_ON, NO_TEXT } from '../../../platform/models/replay.js';
import { Attachments } from '../attachments.js';
import type { Exchange } from '../exchange.js';

const Part = z.discriminatedUnion(
  'type',
  [
    z.object({ type: z.literal('text'), text: z.string() }),
    z.object({ type: z.literal('refusal'), refusal: z.string() }),
    z.object({ type: z.literal('image_url'), image_url: z.object({ url: z.string() }) }),
    z.object({
      type: z.literal('file'),
      file: z.object({
        filename: z.string(),
        file_data: z.string('required, as there is no store of files for a file_id to name'),
      }),
    }),
  ],
  'expected a part of the type "text", "image_url" or "file"',
);

const ChatMessage = z.object({
  role: z.enum(['system', 'developer', 'user', 'assistant', 'tool', 'function']),
  content: z
    .preprocess(
      (content) => (typeof content === 'string' ? [{ type: 'text', text: content }] : content),
      z.array(Part, 'expected text, or a list of parts').nullish(),
    )
    .describe('Text, or a list of parts'),
  tool_calls: z
    .array(z.object({ function: z.object({ name: z.string(), arguments: z.string() }).optional() }))
    .nullish(),
});
type ChatMessage = z.infer<typeof ChatMessage>;

const ResponseFormat = z.discriminatedUnion('type', [
  z.object({ type: z.literal('text') }),
  z.object({ type: z.literal('json_object') }),
  z.object({ type: z.literal('json_schema'), json_schema: z.object({ schema: JsonObject.optional() }) }),
]);

const EndUser = z
  .union([z.string(), z.int()], 'expected text that names the end user')
  .nullish()
  .describe('Names the end user, whose notes are kept apart from those of others');

const OWN_TOOLS = 'an agent calls its own tools, and never one of the client’s';

/** Other fields are dropped: front ends send sampling settings unasked, and those are the agent's affair. */
export const ChatRequest = z.object({
  model: Submission.shape.agent.describe('The name of an agent'),
  messages: z.array(ChatMessage).min(1).max(10_000),
  stream: z.boolean().nullish(),
  stream_options: z.object({ include_usage: z.boolean().nullish() }).nullish(),
  response_format: ResponseFormat.nullish(),
  n: z.literal(1, 'a run has one answer, so only 1 is possible').nullish(),
  tool_choice: z.enum(['auto', 'none'], OWN_TOOLS).nullish(),
  function_call: z.enum(['auto', 'none'], OWN_TOOLS).nullish(),
  modalities: z.array(z.literal('text', 'only "text" is possible')).nullish(),
  metadata: Submission.shape.metadata.nullable(),
  user: EndUser,
  safety_identifier: EndUser,
  thread_id: Submission.shape.thread_id.describe('Continues that thread, in place of the earlier messages'),
  context: Submission.shape.context,
  budget: Submission.shape.budget,
  wait: z
    .number()
    .min(0)
    .max(86_400)
    .default(30)
    .describe('Without `stream`: for how many seconds to hold on while the run is `waiting`'),
});
export type ChatRequest = z.infer<typeof ChatRequest>;

interface Turn {
  isReply: boolean;
  text: string;
  images: FittedImage[];
  files: Upload[];
}

const isInstruction = ({ role }: ChatMessage) => role === 'system' || role === 'developer';

/** What follows the last reply is the task. What came before is the transcript that its thread starts with. */
export async function submissionOf(exchange: Exchange, request: ChatRequest): Promise<Submitted> {
  const { model: agent, messages, thread_id, budget, metadata } = request;
  if (messages.every(isInstruction)) throw Refusal.ofField('messages', 'there is no message from the user');
  const taskStart = messages.findLastIndex(({ role }) => role === 'assistant') + 1;
  const attachments = new Attachments(exchange);
  const earlier: Turn[] = [];
  const task: Turn[] = [];
  for (const [index, message] of messages.entries()) {
    if (isInstruction(message) || (thread_id !== undefined && index < taskStart)) continue;
    (index < taskStart ? earlier : task).push(await turnOf(attachments, message, `messages[${index}]`));
  }

  const input = task.map(({ text }) => text).join('\n\n');
  const images = task.flatMap((turn) => turn.images);
  if (task.length > 0 && !input.trim() && task.every((turn) => turn.images.length + turn.files.length === 0))
    throw Refusal.ofField('messages', 'the last message is blank');
  const files = [...earlier, ...task].flatMap((turn) => turn.files);
  return {
    agent,
    thread_id,
    context: contextOf(request),
    budget,
    metadata: metadata ?? undefined,
    input: input.trim() ? input : task.length > 0 ? NO_TEXT : GO_ON,
    instructions: messages.filter(isInstruction).map(textOf).join('\n\n') || undefined,
    output_schema: schemaOf(request),
    images: images.map(({ bytes }) => `data:;base64,${bytes.toString('base64')}`),
    uploads: [...new Map(files.map((file) => [file.path, file])).values()],
    earlier: await transcriptOf(exchange, agent, earlier),
  };
}

function contextOf({ context, safety_identifier, user }: ChatRequest): JsonObject | undefined {
  const endUser = [safety_identifier, user].find((name) => String(name ?? '').trim() !== '');
  return endUser === undefined ? context : { ...context, [END_USER]: context?.[END_USER] ?? endUser };
}

function schemaOf({ response_format: format }: ChatRequest): JsonObject | undefined {
  if (!format || format.type === 'text') return undefined;
  return (format.type === 'json_schema' && format.json_schema.schema) || { type: 'object' };
}

/** Calls that some other model made of the client's tools are told as text, since the agent has no such tools. */
function textOf({ role, content, tool_calls }: ChatMessage): string {
  const parts = (content ?? []).flatMap((part) =>
    part.type === 'text' ? part.text : part.type === 'refusal' ? part.refusal : [],
  );
  for (const { function: fn } of tool_calls ?? [])
    if (fn) parts.push(`[Called ${fn.name} with ${fn.arguments}]`);
  const text = parts.join('\n');
  if (role === 'tool' || role === 'function') return `[A tool returned: ${text}]`;
  return role === 'assistant' ? withoutAsides(text) : text;
}

async function turnOf(attachments: Attachments, message: ChatMessage, at: string): Promise<Turn> {
  const turn: Turn = { isReply: message.role === 'assistant', text: textOf(message), images: [], files: [] };
  for (const [index, part] of (message.content ?? []).entries()) {
    const field = `${at}.content[${index}]`;
    if (part.type === 'image_url' && !turn.isReply) {
      const image = await fitImage(await attachments.read(part.image_url.url, field));
      if (typeof image === 'string') throw Refusal.ofField(field, image);
      turn.images.push(image);
    } else if (part.type === 'file') {
      const { filename, file_data: data } = part.file;
      const bytes = await attachments.read(data.startsWith('data:') ? data : `data:;base64,${data}`, field);
      turn.files.push(await attachments.keep(filename, bytes));
    }
  }
  return turn;
}

async function transcriptOf({ store }: Exchange, agent: string, turns: Turn[]): Promise<TranscriptEntry[]> {
  // Front ends open with a greeting, and some providers refuse a transcript that does.
  const entries: TranscriptEntry[] = turns[0]?.isReply ? [{ role: 'user', text: NO_TEXT }] : [];
  for (const { isReply, text, images } of turns) {
    if (isReply) {
      const reply: ModelReply = { provider: 'perdure', model: agent, text, calls: [], stop: 'end' };
      entries.push({ role: 'assistant', reply, results: [] });
    } else {
      const stored = images.length > 0 && { images: await storeImages(store.blobs, images) };
      entries.push({ role: 'user', text, ...stored });
    }
  }
  return entries;
}

/** Starts a note from the service within a streamed reply. Front ends send such notes back with the next message. */
const MARK = '> [Perdure] ';

export function aside(line: string): string {
  return `${MARK}${line.replace(/\s+/g, ' ')}\n\n`;
}

function withoutAsides(text: string): string {
  return text
    .split('\n\n')
    .filter((paragraph) => !paragraph.startsWith(MARK))
    .join('\n\n');
}
