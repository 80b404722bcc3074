import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { Refusal } from '../../domain/refusal.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { Decisions, LiveConfig, Vault, WAIT_FOR_WORKER_MS, findApproval } from '../../kernel/index.js';
import { describeNetworkError } from '../../platform/net/dispatcher.js';
import { Log } from '../../platform/service/log.js';
import { Store } from '../../platform/store/store.js';
import type { ApprovalRow } from '../../platform/store/tables.js';
import { outcomeOf } from '../../sdk/client/format.js';
import { decisionOf, standingOf } from '../shared/approval-sheet.js';
import { approverNamed } from '../shared/named-approver.js';
import { escapeForSlack } from '../webhooks/deliver.js';
import type { SignedRequest } from '../webhooks/trigger.js';
import { fitsInMessage } from './blocks.js';
import { type Click, isSignedBySlack, readClick } from './interaction.js';
import { SlackMessages } from './messages.js';
import { type Slack, slackSettings } from './settings.js';
import { tellClicker } from './web-api.js';

/** Slack shows an error unless it is answered within 3 s. */
const ACKNOWLEDGE_WITHIN_MS = 2000;

/** Turns a press of a button into the decision of the key that the person stands for. */
@Injectable()
export class SlackClicks {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly decisions: Decisions,
    private readonly messages: SlackMessages,
    private readonly log: Log,
  ) {}

  /** Resolves when Slack is to be answered: once the decision is stored or refused, or else just in time. */
  async receive(request: SignedRequest): Promise<void> {
    const inTime = sleep(ACKNOWLEDGE_WITHIN_MS, undefined, { ref: false });
    const config = this.live.current;
    const slack = slackSettings.of(config);
    const secret =
      slack && config.secrets.with(await this.vault.open(DEFAULT_TENANT)).get(slack.signing_secret);
    if (!slack || !secret || !isSignedBySlack(request, secret))
      throw new Refusal('unauthorized', 'Slack is not set up, or the signature is wrong or too old.');
    const click = readClick(request.body);
    if (!click) return;
    const recorded = this.#record(slack, click);
    void this.#followUp(slack, click, recorded);
    await Promise.race([recorded.catch(() => undefined), inTime]);
  }

  async #record({ channels }: Slack, { user, choice, text, message }: Click): Promise<ApprovalRow> {
    const { db } = this.store;
    const channel = channels.get(message.channel);
    if (channel?.id !== message.channel_id)
      throw new Refusal('forbidden', 'Approvals are no longer decided in this channel. Use the console.');
    const row = await findApproval(db, channel.tenant, message.approval_id).catch((error: unknown) => {
      throw error instanceof Refusal ? new Refusal('not_found', 'This approval no longer exists.') : error;
    });
    // If the reply to a post was lost, the message was posted twice, and this is the first that is heard of it.
    await this.messages.track(row, message);

    const approval = standingOf(row);
    if (approval.status !== 'pending') throw new Refusal('approval_closed', 'It has ended.');
    const name = channel.users.get(user.id);
    if (!name)
      throw new Refusal(
        'forbidden',
        `You are not an approver here. The operator can add your member id, ${user.id}, under slack.channels.${message.channel}.users.`,
      );
    const caller = await approverNamed(db, row, name);
    const decision = decisionOf(approval, { choice, text, isWhole: fitsInMessage(approval) });
    const actor = user.username ? `${user.username} (Slack ${user.id})` : `Slack ${user.id}`;
    return this.decisions.record(caller, {
      approvalId: row.id,
      decision: { ...decision, actor },
      via: 'slack',
    });
  }

  /** The updated message shows that a decision was taken. In any other case the person is told. It never rejects. */
  async #followUp(slack: Slack, click: Click, recorded: Promise<ApprovalRow>): Promise<void> {
    try {
      const words = await recorded
        .then((row) => this.decisions.awaitWorker(row, WAIT_FOR_WORKER_MS))
        .then(
          ({ status }) => status === 'pending' && 'Your decision is stored, and waits for a worker.',
          (error: unknown) => this.#explain(slack, click, error),
        );
      if (words) await tellClicker(slack.api_url, click.responseUrl, escapeForSlack(words));
    } catch (error) {
      const fields = { approval_id: click.message.approval_id, cause: describeNetworkError(error) };
      this.log.warn(fields, 'could not tell a Slack user what came of their click');
    }
  }

  async #explain({ channels }: Slack, { user, message }: Click, error: unknown): Promise<string> {
    const { approval_id } = message;
    if (!(error instanceof Refusal)) {
      this.log.error({ err: error, approval_id }, 'a decision from Slack failed');
      return 'Something went wrong, and your decision may not have been stored. Try again, or use the console.';
    }
    this.log.info(
      { approval_id, slack_user: user.id, cause: error.message },
      'refused a decision from Slack',
    );
    const channel = channels.get(message.channel);
    if (error.code !== 'approval_closed' || !channel) return `Nothing was decided. ${error.message}`;
    const approval = standingOf(await findApproval(this.store.db, channel.tenant, approval_id));
    // It is still pending only if its run is being cancelled.
    const outcome = outcomeOf(approval) ?? outcomeOf({ ...approval, status: 'cancelled' });
    return `This had already ended, so your click changed nothing. ${outcome}`;
  }
}
