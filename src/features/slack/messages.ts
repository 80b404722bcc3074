import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { backoffMs } from '../../domain/backoff.js';
import type { Emitted } from '../../domain/event.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { LiveConfig, Vault, findApproval, viewApproval } from '../../kernel/index.js';
import { Log } from '../../platform/service/log.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type ApprovalRow, type DeliveryRow, type Tables, unpack } from '../../platform/store/tables.js';
import { publicUrlOf } from '../shared/settings.js';
import { type Carrier, Deliveries, type Sent, queueDelivery } from '../webhooks/deliver.js';
import { messageOf } from './blocks.js';
import { type Slack, slackSettings } from './settings.js';
import { type Reply, callSlack } from './web-api.js';

const CARRIER = 'slack';
/** With the waits below, this is about a day. */
const MAX_ATTEMPTS = 300;
const WAITS = { firstMs: 1000, longestMs: 300_000 };

const ENDINGS = ['approval.decided', 'approval.expired', 'approval.cancelled'] as const;
const REFUSED_FOR_ITS_BLOCKS = new Set(['invalid_blocks', 'msg_blocks_too_long', 'msg_too_long']);
/** No later attempt could update the message. */
const BEYOND_UPDATING = new Set(['message_not_found', 'cant_update_message', 'edit_window_closed']);
/** What the operator can do about an error. The delivery goes on being tried meanwhile. */
const CURES = new Map([
  ['not_in_channel', 'invite the app to the channel'],
  ['channel_not_found', 'check the channel’s id, and invite the app to it'],
  ['is_archived', 'the channel has been archived'],
  ['invalid_auth', 'check slack.bot_token'],
  ['token_revoked', 'install the app again, and set slack.bot_token'],
  ['account_inactive', 'install the app again, and set slack.bot_token'],
  ['missing_scope', 'give the app the scope chat:write'],
]);

/** The body of a delivery. With `ts` it updates that message, and otherwise it posts one. */
const Errand = z.object({
  approval_id: z.string(),
  channel: z.string(),
  channel_id: z.string(),
  ts: z.string().optional(),
});
type Errand = z.infer<typeof Errand>;
export type Posted = Omit<Tables['slack_messages'], 'tenant' | 'run_id'>;

/**
 * Posts a message for each approval, and updates it when the approval ends. Both are deliveries, so they outlast a
 * crash and an outage. A message is made as it is sent, from the approval as it then is.
 */
@Injectable()
export class SlackMessages implements Carrier {
  /** Until when Slack has asked this process to wait, for each method and channel. */
  readonly #heldUntil = new Map<string, number>();

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly log: Log,
    deliveries: Deliveries,
  ) {
    deliveries.addCarrier(CARRIER, this);
    store.listen({ beforeCommit: (change) => this.#queue(change) });
  }

  /** A root run also has its sub-agents' events. */
  async #queue(change: RunChange): Promise<void> {
    const { db, run } = change;
    const slack = slackSettings.of(this.live.current);
    if (!slack || run.parent_run_id !== null) return;
    for (const event of change.events as Emitted[]) {
      if (event.type === 'approval.requested') {
        for (const [channel, { id, tenant, agents }] of slack.channels)
          if (tenant === run.tenant && agents?.includes(run.agent) !== false)
            await queueErrand(change, event.type, { approval_id: event.data.id, channel, channel_id: id });
      } else if (isEnding(event)) {
        const posted = db
          .selectFrom('slack_messages')
          .select(['approval_id', 'channel', 'channel_id', 'ts'])
          .where((eb) => eb.and({ run_id: run.id, approval_id: event.data.id }));
        for (const message of await posted.execute()) await queueErrand(change, event.type, message);
      }
    }
  }

  /**
   * Notes a message that has buttons, so that it is updated when its approval ends, or now if that has. It holds the
   * run's lock, as the end of an approval does, so one of the two sees the other.
   */
  async track({ tenant, run_id }: ApprovalRow, message: Posted): Promise<void> {
    await this.store.changeRun(run_id, async ({ root, db }) => {
      const noted = await db
        .insertInto('slack_messages')
        .values({ ...root.owner, ...message })
        .onConflict((conflict) => conflict.doNothing())
        .executeTakeFirst();
      const { status } = await findApproval(db, tenant, message.approval_id);
      if (noted.numInsertedOrUpdatedRows !== 0n && status !== 'pending')
        await queueErrand(root, `approval.${status}`, message);
    });
  }

  waitMsAfter(attempt: number): number | undefined {
    return attempt < MAX_ATTEMPTS ? backoffMs(attempt, WAITS) : undefined;
  }

  async send(delivery: DeliveryRow): Promise<Sent> {
    const errand = Errand.parse(JSON.parse(delivery.body));
    const slack = slackSettings.of(this.live.current);
    const channel = slack?.channels.get(errand.channel);
    // A message that is there is updated even so, or its buttons would stay.
    if (!slack || (!errand.ts && channel?.tenant !== delivery.tenant))
      return { status: null, error: 'The channel has been removed from the config.', isFinal: true };
    // A channel's id may have been corrected since this was queued.
    if (!errand.ts && channel) errand.channel_id = channel.id;

    const row = await findApproval(this.store.db, delivery.tenant, errand.approval_id);
    const lane = errand.ts ? 'updates' : errand.channel_id;
    const heldMs = (this.#heldUntil.get(lane) ?? 0) - Date.now();
    if (heldMs > 0) return { status: null, error: 'Slack has asked for a wait.', retryAfterMs: heldMs };

    let reply = await this.#write(slack, errand, row, false);
    if (REFUSED_FOR_ITS_BLOCKS.has(reply.error ?? '')) reply = await this.#write(slack, errand, row, true);
    const { status, error, ts, retryAfterMs } = reply;
    if (retryAfterMs) this.#heldUntil.set(lane, Date.now() + retryAfterMs);
    if (error === null) {
      if (!errand.ts && ts && row.status === 'pending') await this.track(row, { ...errand, ts });
      return { status, error };
    }
    const cure = CURES.get(error);
    const cause = cure ? `${error}: ${cure}` : error;
    if (cure && unpack(delivery.attempts).length === 0)
      this.log.warn({ channel: errand.channel, delivery: delivery.id, cause }, 'Slack refused a message');
    return { status, error: cause, retryAfterMs, isFinal: BEYOND_UPDATING.has(error) };
  }

  async #write(
    slack: Slack,
    { channel, channel_id, ts }: Errand,
    row: ApprovalRow,
    isBrief: boolean,
  ): Promise<Reply> {
    const config = this.live.current;
    // The operator's vault is used, or a tenant could choose the workspace that the messages go to.
    const token = config.secrets.with(await this.vault.open(DEFAULT_TENANT)).get(slack.bot_token);
    const app = { apiUrl: slack.api_url, token };
    const consoleUrl = publicUrlOf(config, `#/approvals/${row.id}`);
    const message = {
      channel: channel_id,
      ...messageOf(viewApproval(row), { channel, consoleUrl, isBrief }),
    };
    return ts
      ? callSlack(app, 'chat.update', { ...message, ts })
      : callSlack(app, 'chat.postMessage', {
          ...message,
          mrkdwn: false,
          unfurl_links: false,
          unfurl_media: false,
        });
  }
}

function isEnding(event: Emitted): event is Extract<Emitted, { type: (typeof ENDINGS)[number] }> {
  return (ENDINGS as readonly string[]).includes(event.type);
}

function queueErrand(root: RunChange, type: DeliveryRow['type'], body: Errand): Promise<void> {
  return queueDelivery(root, { webhook: `${CARRIER}:${body.channel}`, type, body });
}
