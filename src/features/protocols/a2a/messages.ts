// A message either starts a task or continues one.
import type { Message, Part } from '@a2a-js/sdk';
import { UnsupportedOperationError } from '@a2a-js/sdk/errors';
import { z } from 'zod';
import { Decision } from '../../../domain/approval.js';
import { BudgetChange } from '../../../domain/budget.js';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { Refusal } from '../../../domain/refusal.js';
import { Submission, hasEnded } from '../../../domain/run.js';
import { knownNames } from '../../../domain/text.js';
import type { Upload } from '../../../domain/workspace.js';
import { parseOrRefuse } from '../../../http/shared/dto.js';
import { findEarlierRun, findThread, hashOf, requireRole } from '../../../kernel/index.js';
import { imageTypeOf } from '../../../platform/models/images.js';
import { NO_TEXT } from '../../../platform/models/replay.js';
import { Attachments } from '../attachments.js';
import { type Exchange, decideForClient, usableAgents } from '../exchange.js';
import { protocolSettings } from '../settings.js';
import { type Standing, standingOf } from '../standing.js';
import { findTask } from './task.js';

const TERMS = { agent: true, context: true, budget: true, metadata: true, output_schema: true } as const;
const Metadata = z.object({ metadata: z.object({ perdure: Submission.pick(TERMS).partial().default({}) }) });

/** The same message from the same key finds the run that it started before. */
export async function startTask(
  exchange: Exchange,
  message: Message,
  request: { agent: string | undefined; metadata: object | undefined },
): Promise<string> {
  const { store, caller } = exchange;
  const metadata = { ...message.metadata, ...request.metadata };
  const terms = parseOrRefuse(Metadata, { metadata }).metadata.perdure;
  const idempotency = {
    key: `a2a ${hashOf([caller.keyId, message.messageId])}`,
    requestHash: hashOf([message, request]),
  };
  const earlier = await findEarlierRun({ db: store.db }, caller.tenant, idempotency);
  if (earlier) return earlier;

  const agent = request.agent ?? terms.agent ?? (await defaultAgent(exchange));
  const uploads = await uploadsOf(exchange, agent, message.parts);
  const input = textOf(message.parts);
  if (!input && uploads.length === 0) throw Refusal.ofField('message.parts', 'the message is blank');
  const thread_id = message.contextId || undefined;
  if (thread_id) await requireContext(exchange, thread_id);
  const submission = { ...terms, agent, input: input || NO_TEXT, thread_id, uploads };
  return exchange.submissions.submit(caller, submission, idempotency);
}

/** Many clients make up their own context ids, so the error says what to do in A2A's terms. */
async function requireContext({ store, caller }: Exchange, contextId: string): Promise<void> {
  await findThread(store.db, caller.tenant, contextId).catch((error: unknown) => {
    if (!(error instanceof Refusal)) throw error;
    const why = 'there is no such context. Leave it out to start one, and use the id in the reply';
    throw Refusal.ofField('message.contextId', why);
  });
}

/** Joins the text and data parts. Files are left out. */
function textOf(parts: Part[]): string {
  const texts = parts.flatMap(({ content }) => {
    if (content?.$case === 'text') return content.value;
    return content?.$case === 'data' ? JSON.stringify(content.value) : [];
  });
  return texts.join('\n\n').trim();
}

async function defaultAgent(exchange: Exchange): Promise<string> {
  const configured = protocolSettings.of(exchange.config).a2a.agent;
  if (configured) return configured;
  const names = (await usableAgents(exchange)).map(({ name }) => name);
  const only = names.length === 1 ? names[0] : names.find((name) => name === 'default');
  if (only) return only;
  const fix = `name the agent here, or send to /a2a/AGENT ${knownNames(names)}`;
  throw Refusal.ofField('metadata.perdure.agent', fix);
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

const TopUp = z.strictObject({ budget: BudgetChange });

/** Handles a message to an existing task: a decision, a top-up, an answer, or text for its model. */
export async function continueTask(
  exchange: Exchange,
  { taskId, contextId, parts }: Message,
): Promise<string> {
  const { steering, caller } = exchange;
  const run = await findTask(exchange, taskId);
  if (contextId && contextId !== run.thread_id)
    throw Refusal.ofField('message.contextId', `${taskId} is of another context`);
  if (hasEnded(run))
    throw new UnsupportedOperationError(
      `${taskId} has ended as "${run.status}". Send a message with only its contextId to go on.`,
    );
  if (parts.some(({ content }) => content?.$case === 'raw' || content?.$case === 'url'))
    throw Refusal.ofField('message.parts', 'only the message that starts a task can carry files');

  const data = parts.flatMap(({ content }) =>
    content?.$case === 'data' && isJsonObject(content.value) ? [content.value] : [],
  );
  const [order, ...others] = data.filter((each) => 'decision' in each || 'budget' in each);
  if (others.length > 0)
    throw Refusal.ofField('message.parts', 'a message can carry one decision or one budget');
  const standing = await standingOf(exchange, taskId);
  const text = textOf(parts);
  if (!text) throw Refusal.ofField('message.parts', 'the message is blank');
  const [sole, second] = standing.approvals;

  if (order && 'decision' in order) {
    await decideFor(exchange, standing, order);
  } else if (!order && sole?.kind === 'question' && !second) {
    await decideFor(exchange, standing, { approval_id: sole.id, decision: 'answer', answer: text });
  } else if (order) {
    await steering.changeBudget(caller, taskId, parseOrRefuse(TopUp, order).budget);
  } else {
    // Text never approves a call: the sender may well be a model.
    await steering.sendMessage(caller, taskId, text);
  }
  return taskId;
}

/** A decision must name its approval, or a message that is sent twice would decide the next one too. */
async function decideFor(exchange: Exchange, { approvals }: Standing, { approval_id, ...body }: JsonObject) {
  requireRole(exchange.caller, 'approve');
  const approval = approvals.find(({ id }) => id === approval_id);
  const known = knownNames(approvals.map(({ id }) => id));
  if (!approval)
    throw Refusal.ofField('approval_id', `expected one of this task's pending approvals ${known}`);
  await decideForClient(exchange, { approvalId: approval.id, decision: parseOrRefuse(Decision, body) });
}
