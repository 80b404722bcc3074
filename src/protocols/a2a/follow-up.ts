import type { Message } from '@a2a-js/sdk';
import { UnsupportedOperationError } from '@a2a-js/sdk/errors';
import { z } from 'zod';
import { parseOrRefuse } from '../../api/validation.js';
import { Decision } from '../../domain/approval.js';
import { BudgetChange } from '../../domain/budget.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { Refusal } from '../../domain/refusal.js';
import { hasEnded } from '../../domain/run.js';
import { knownNames } from '../../domain/text.js';
import { changeBudget, sendMessage } from '../../runs/steer.js';
import { requireRole } from '../../tenants/caller.js';
import { decideForClient } from '../decisions.js';
import type { Exchange } from '../exchange.js';
import { type Standing, standingOf } from '../standing.js';
import { textOf } from './start.js';
import { findTask } from './task.js';

const TopUp = z.strictObject({ budget: BudgetChange });

/** A message to a task that exists: a decision, a top-up, the answer to its question, or else words for its model. */
export async function continueTask(
  exchange: Exchange,
  { taskId, contextId, parts }: Message,
): Promise<string> {
  const { services, caller } = exchange;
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
  } else {
    // Words never approve a call: the sender may well be a model.
    await (order
      ? changeBudget(services, caller, taskId, parseOrRefuse(TopUp, order).budget)
      : sendMessage(services, caller, taskId, text));
  }
  return taskId;
}

/** It must name its approval, or a message that is sent twice would decide the next one too. */
async function decideFor(
  exchange: Exchange,
  { approvals }: Standing,
  { approval_id, ...body }: JsonObject,
): Promise<void> {
  requireRole(exchange.caller, 'approve');
  const approval = approvals.find(({ id }) => id === approval_id);
  if (!approval)
    throw Refusal.ofField(
      'approval_id',
      `expected one of this task's pending approvals ${knownNames(approvals.map(({ id }) => id))}`,
    );
  await decideForClient(exchange, { approvalId: approval.id, decision: parseOrRefuse(Decision, body) });
}
