import { type FittedImage, fitImage, storeImages } from '../../context/images.js';
import type { JsonObject } from '../../domain/json.js';
import { END_USER } from '../../domain/memory.js';
import { Refusal } from '../../domain/refusal.js';
import type { TranscriptEntry } from '../../domain/transcript.js';
import type { Upload } from '../../domain/workspace.js';
import { GO_ON, NO_TEXT } from '../../models/replay.js';
import type { Submitted } from '../../runs/submit.js';
import { Attachments } from '../attachments.js';
import type { Exchange } from '../exchange.js';
import { withoutAsides } from './asides.js';
import type { ChatMessage, ChatRequest } from './request.js';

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
  const [earlier, task]: [Turn[], Turn[]] = [[], []];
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
    ...{ agent, thread_id, context: contextOf(request), budget, metadata: metadata ?? undefined },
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
  const text = [
    ...(content ?? []).flatMap((part) =>
      part.type === 'text' ? part.text : part.type === 'refusal' ? part.refusal : [],
    ),
    ...(tool_calls ?? []).flatMap(({ function: fn }) =>
      fn ? `[Called ${fn.name} with ${fn.arguments}]` : [],
    ),
  ].join('\n');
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

async function transcriptOf(
  { services }: Exchange,
  agent: string,
  turns: Turn[],
): Promise<TranscriptEntry[]> {
  // Front ends open with a greeting, and some providers refuse a transcript that does.
  const entries: TranscriptEntry[] = turns[0]?.isReply ? [{ role: 'user', text: NO_TEXT }] : [];
  for (const { isReply, text, images } of turns) {
    entries.push(
      isReply
        ? {
            role: 'assistant',
            reply: { provider: 'perdure', model: agent, text, calls: [], stop: 'end' },
            results: [],
          }
        : {
            role: 'user',
            text,
            ...(images.length > 0 && { images: await storeImages(services.store.blobs, images) }),
          },
    );
  }
  return entries;
}
