// What Slack sends when somebody presses a button.
import { createHmac, timingSafeEqual } from 'node:crypto';
import { z } from 'zod';
import { Refusal } from '../../domain/refusal.js';
import { digest } from '../../kernel/index.js';
import { ChoiceName } from '../shared/approval-sheet.js';
import type { SignedRequest } from '../webhooks/trigger.js';
import { TEXT_FIELD } from './blocks.js';

const MAX_AGE_S = 300;

const Typed = z.object({ value: z.string().max(10_000).nullish() });

const BlockActions = z.object({
  type: z.literal('block_actions'),
  user: z.object({ id: z.string().max(64), username: z.string().max(128).optional() }),
  container: z.object({ channel_id: z.string(), message_ts: z.string() }),
  response_url: z.url(),
  actions: z.tuple([z.object({ action_id: ChoiceName, value: z.string().regex(/^[\w-]+ apr_\w+$/) })]),
  state: z
    .object({ values: z.object({ [TEXT_FIELD]: z.object({ [TEXT_FIELD]: Typed }).optional() }) })
    .optional(),
});

export interface Click {
  user: { id: string; username?: string };
  choice: ChoiceName;
  /** What the person had typed into the message's field. */
  text: string | null | undefined;
  message: { approval_id: string; channel: string; channel_id: string; ts: string };
  responseUrl: string;
}

/** Checks Slack's `v0` signature, which covers the time and the very bytes of the body. */
export function isSignedBySlack({ headers, body }: SignedRequest, secret: string): boolean {
  const time = String(headers['x-slack-request-timestamp']);
  const isRecent = Math.abs(Date.now() / 1000 - Number(time)) <= MAX_AGE_S;
  const expected = `v0=${createHmac('sha256', secret).update(`v0:${time}:`).update(body).digest('hex')}`;
  const given = String(headers['x-slack-signature']);
  return isRecent && timingSafeEqual(Buffer.from(digest(expected)), Buffer.from(digest(given)));
}

/** The body is a form, with JSON in its field `payload`. Returns nothing for any other interaction than ours. */
export function readClick(body: Buffer): Click | undefined {
  let payload: unknown;
  try {
    payload = JSON.parse(new URLSearchParams(body.toString()).get('payload') ?? '');
  } catch {
    throw new Refusal('unreadable_request', 'The body must be a form with JSON in its field "payload".');
  }
  const parsed = BlockActions.safeParse(payload).data;
  if (!parsed) return undefined;
  const { user, container, actions, state, response_url } = parsed;
  const [channel = '', approval_id = ''] = actions[0].value.split(' ');
  return {
    user,
    choice: actions[0].action_id,
    text: state?.values[TEXT_FIELD]?.[TEXT_FIELD].value,
    message: { approval_id, channel, channel_id: container.channel_id, ts: container.message_ts },
    responseUrl: response_url,
  };
}
