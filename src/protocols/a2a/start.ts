import type { Message, Part } from '@a2a-js/sdk';
import { z } from 'zod';
import { parseOrRefuse } from '../../api/validation.js';
import { imageTypeOf } from '../../context/images.js';
import { Refusal } from '../../domain/refusal.js';
import { Submission } from '../../domain/run.js';
import { knownNames } from '../../domain/text.js';
import type { Upload } from '../../domain/workspace.js';
import { NO_TEXT } from '../../models/replay.js';
import { findEarlierRun, hashOf } from '../../runs/create.js';
import { submitRun } from '../../runs/submit.js';
import { findThread } from '../../threads/find.js';
import { usableAgents } from '../agents.js';
import { Attachments } from '../attachments.js';
import type { Exchange } from '../exchange.js';

const Terms = Submission.pick({
  agent: true,
  context: true,
  budget: true,
  metadata: true,
  output_schema: true,
}).partial();
const Metadata = z.object({ metadata: z.object({ perdure: Terms.default({}) }) });

/** The same message from the same key finds the run that it started before. */
export async function startTask(
  exchange: Exchange,
  message: Message,
  request: { agent: string | undefined; metadata: object | undefined },
): Promise<string> {
  const { services, caller } = exchange;
  const terms = parseOrRefuse(Metadata, { metadata: { ...message.metadata, ...request.metadata } }).metadata
    .perdure;
  const idempotency = {
    key: `a2a ${hashOf([caller.keyId, message.messageId])}`,
    requestHash: hashOf([message, request]),
  };
  const earlier = await findEarlierRun({ db: services.store.db }, caller.tenant, idempotency);
  if (earlier) return earlier;

  const agent = request.agent ?? terms.agent ?? (await defaultAgent(exchange));
  const uploads = await uploadsOf(exchange, agent, message.parts);
  const input = textOf(message.parts);
  if (!input && uploads.length === 0) throw Refusal.ofField('message.parts', 'the message is blank');
  const thread_id = message.contextId || undefined;
  if (thread_id) await requireContext(exchange, thread_id);
  return submitRun(
    services,
    caller,
    { ...terms, agent, input: input || NO_TEXT, thread_id, uploads },
    idempotency,
  );
}

/** Many clients make up their own ids, and need to be told so in A2A's words. */
async function requireContext({ services, caller }: Exchange, contextId: string): Promise<void> {
  await findThread(services.store.db, caller.tenant, contextId).catch((error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    throw Refusal.ofField(
      'message.contextId',
      'there is no such context. Leave it out to start one, and use the id in the reply',
    );
  });
}

/** Of all but the files. */
export function textOf(parts: Part[]): string {
  return parts
    .flatMap(({ content }) =>
      content?.$case === 'text'
        ? content.value
        : content?.$case === 'data'
          ? JSON.stringify(content.value)
          : [],
    )
    .join('\n\n')
    .trim();
}

async function defaultAgent(exchange: Exchange): Promise<string> {
  const configured = exchange.services.config.file.protocols.a2a.agent;
  if (configured) return configured;
  const names = (await usableAgents(exchange)).map(({ name }) => name);
  const only = names.length === 1 ? names[0] : names.find((name) => name === 'default');
  if (only) return only;
  throw Refusal.ofField(
    'metadata.perdure.agent',
    `name the agent here, or send to /a2a/AGENT ${knownNames(names)}`,
  );
}

async function uploadsOf(exchange: Exchange, agent: string, parts: Part[]): Promise<Upload[]> {
  const attachments = new Attachments(exchange);
  const uploads: Upload[] = [];
  for (const [index, { content, filename }] of parts.entries()) {
    if (content?.$case !== 'raw' && content?.$case !== 'url') continue;
    const bytes =
      content.$case === 'raw'
        ? content.value
        : await attachments.read(content.value, `message.parts[${index}]`);
    const isImage = Boolean(imageTypeOf(bytes)) && (await attachments.areImagesShownTo(agent));
    uploads.push({ ...(await attachments.keep(filename || `attachment-${index + 1}`, bytes)), isImage });
  }
  return uploads;
}
