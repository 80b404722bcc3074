import { Injectable } from '@nestjs/common';
import { request } from 'undici';
import { z } from 'zod';
import { parseRetryAfter } from '../../domain/backoff.js';
import type { Activities, DeliveryRef } from '../../domain/control.js';
import type { Emitted } from '../../domain/event.js';
import type { FailureGroup } from '../../domain/failures.js';
import { nanosToUsd } from '../../domain/money.js';
import { durationMs, newId, timestamp } from '../../domain/scalars.js';
import { fillUrl, lookupFor } from '../../domain/template.js';
import { DEFAULT_TENANT } from '../../domain/tenancy.js';
import { cutMiddle } from '../../domain/text.js';
import { type Attempt, type WantedLinks, WebhookEvent } from '../../domain/webhook.js';
import { type Config, LiveConfig, Vault } from '../../kernel/index.js';
import { createDispatcher, describeNetworkError } from '../../platform/net/dispatcher.js';
import { Egress } from '../../platform/net/egress.js';
import { Chore } from '../../platform/service/chore.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type DeliveryRow, type RunRow, pack, unpack } from '../../platform/store/tables.js';
import { TemporalAccess } from '../../platform/temporal/link.js';
import { ApprovalLinks } from '../approval-links/links.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { publicUrlOf, siteSettings } from '../shared/settings.js';
import { RETRY_AFTER, webhookSettings } from './settings.js';
import { signerOf } from './signature.js';

const TIMEOUT_MS = 15_000;
const MAX_RETRY_AFTER_MS = 24 * 3_600_000;
const MAX_LOGGED_ATTEMPTS = 50;
const GONE = 410;
/** Receivers expect small bodies. Beyond this, they fetch the rest. */
const MAX_FIELD_CHARS = 16_000;
const MAX_QUOTED_CHARS = 1000;

const Credentials = z.object({ url: z.string(), secret: z.string() });

/** What came of one attempt. `error` is null if it was delivered. */
export type Sent = Omit<Attempt, 'at'> & { retryAfterMs?: number; isFinal?: boolean };

/** Sends deliveries of one kind. They are stored, retried and logged alike. */
export interface Carrier {
  send(delivery: DeliveryRow): Promise<Sent>;
  /** The wait after this attempt has failed, or nothing if it is the last. */
  waitMsAfter(attempt: number, delivery: DeliveryRow): number | undefined;
}

/** Queues a delivery for each event that a webhook wants, and sends them. */
@Injectable()
export class Deliveries implements WorkerPlugin {
  readonly activities: Partial<Activities> = { attemptDelivery: (delivery) => this.attempt(delivery) };
  readonly chores = [new Chore('deliveries', 3000, () => this.#resume())];
  /** The id of the Temporal that has been given the pending deliveries. */
  #resumedOn: string | undefined;
  readonly #carriers = new Map<string, Carrier>();
  readonly #toWebhooks: Carrier = {
    send: (delivery) => this.#send(delivery),
    waitMsAfter: (attempt, { webhook }) => {
      const waits = webhookSettings.of(this.live.current).webhooks.get(webhook)?.retry_after ?? RETRY_AFTER;
      const wait = waits[attempt - 1];
      return wait === undefined ? undefined : durationMs(wait);
    },
  };

  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly temporal: TemporalAccess,
    private readonly links: ApprovalLinks,
  ) {
    store.listen({ beforeCommit: (change) => queueDeliveries(change, live.current, notifiedIn(change)) });
  }

  /** Has another feature send the deliveries whose `webhook` is `prefix`, a colon and a name. */
  addCarrier(prefix: string, carrier: Carrier): void {
    this.#carriers.set(`${prefix}:`, carrier);
  }

  /** A Temporal that has lost its state has a new id. Starting a delivery that it already has changes nothing. */
  async #resume(): Promise<void> {
    const home = this.temporal.link.id;
    if (home === this.#resumedOn) return;
    const pending = this.store.db
      .selectFrom('deliveries')
      .select(['id', 'round', 'run_id'])
      .where('status', '=', 'pending');
    for (const { id, round, run_id } of await pending.execute())
      await this.store.changeRun(run_id, (change) =>
        change.tellWorkflow({ kind: 'deliver', delivery: { id, round } }),
      );
    this.#resumedOn = home;
  }

  /** A crash may make it send twice, under the same `webhook-id`. Returns the wait before the next attempt, if any. */
  async attempt({ id, round, attempt }: DeliveryRef & { attempt: number }): Promise<number | null> {
    const config = this.live.current;
    const row = await this.store.db
      .selectFrom('deliveries')
      .selectAll()
      .where((eb) => eb.and({ id, round, status: 'pending' }))
      .executeTakeFirst();
    if (!row) return null;
    const at = timestamp(Date.now());
    const carrier =
      this.#carriers.get(row.webhook.slice(0, row.webhook.indexOf(':') + 1)) ?? this.#toWebhooks;
    const sent = await carrier.send(row).catch((error: unknown): Sent => ({
      status: null,
      error: config.secrets.redact(describeNetworkError(error)),
    }));
    const { retryAfterMs = 0, isFinal, ...outcome } = sent;
    const wait = carrier.waitMsAfter(attempt, row);
    const status =
      outcome.error === null ? 'delivered' : isFinal || wait === undefined ? 'failed' : 'pending';
    const attempts = pack([...unpack(row.attempts), { at, ...outcome }].slice(-MAX_LOGGED_ATTEMPTS));
    await this.store.db
      .updateTable('deliveries')
      .set({ status, attempts })
      .where((eb) => eb.and({ id, round }))
      .execute();
    return status === 'pending' && wait !== undefined
      ? Math.max(1, wait, Math.min(retryAfterMs, MAX_RETRY_AFTER_MS))
      : null;
  }

  async #send(delivery: DeliveryRow): Promise<Sent> {
    const { id, tenant, webhook } = delivery;
    const target = await this.#targetOf(tenant, webhook);
    if (!target) return { status: null, error: 'The webhook has been removed.', isFinal: true };
    const body = await this.#withLinks(delivery, target.linksFor);
    const now = new Date();
    const signature = target.secret && (await signerOf(target.secret)).sign(id, now, body);
    const headers = {
      'content-type': 'application/json',
      'user-agent': 'Perdure',
      'webhook-id': id,
      'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
      ...(signature && { 'webhook-signature': signature }),
    };
    const route = target.isGuarded
      ? await Egress.forCallers(siteSettings.of(this.live.current).outbound).route(target.url)
      : undefined;
    const dispatcher = createDispatcher({ keepAlive: false, route });
    try {
      // Its body is not read, and no redirect is followed.
      const response = await request(target.url, {
        method: 'POST',
        headers,
        body,
        dispatcher,
        signal: AbortSignal.timeout(TIMEOUT_MS),
      });
      response.body.on('error', () => undefined);
      const { statusCode: status } = response;
      const retryAfterMs = parseRetryAfter(response.headers['retry-after']);
      const error = status < 300 ? null : `HTTP ${status}`;
      return { status, error, retryAfterMs, isFinal: status === GONE };
    } finally {
      await dispatcher.destroy();
    }
  }

  /** A name that has been taken off the webhook since the delivery was queued gets no link. */
  async #withLinks({ tenant, body, links }: DeliveryRow, linksFor: string[] = []): Promise<string> {
    const wanted = unpack(links);
    if (!wanted) return body;
    const names = wanted.approvers.filter((name) => linksFor.includes(name));
    const { issued, withheld } = await this.links.issue(tenant, wanted.approvalId, names);
    const stored = JSON.parse(body) as { text: string; data: object };
    if (wanted.format === 'slack') {
      const lines = issued.map(([name, url]) => `<${url}|Decide as ${name}>`);
      return JSON.stringify({ text: [stored.text, ...lines].join('\n') });
    }
    const added = { links: Object.fromEntries(issued), withheld_links: Object.fromEntries(withheld) };
    return JSON.stringify({ ...stored, data: { ...stored.data, ...added } });
  }

  async #targetOf(tenant: string, webhook: string) {
    const { store, vault } = this;
    const config = this.live.current;
    const configured = webhookSettings.of(config).webhooks.get(webhook);
    if (configured) {
      // The operator's vault is used, or a tenant could choose where the operator's webhook goes.
      const { get: secret } = config.secrets.with(await vault.open(DEFAULT_TENANT));
      const url = fillUrl(configured.url, lookupFor({ secret, context: {} }, config.secrets.env));
      return {
        url,
        secret: configured.secret && secret(configured.secret),
        linksFor: configured.links_for,
        isGuarded: false,
      };
    }
    const row = await store.db
      .selectFrom('webhooks')
      .selectAll()
      .where((eb) => eb.and({ id: webhook, tenant }))
      .executeTakeFirst();
    if (!row) return undefined;
    const opened = vault.unseal(row, row.id);
    if (!opened) throw new Error("No key in this worker's PERDURE_VAULT_KEY opens the webhook.");
    const { url, secret } = Credentials.parse(JSON.parse(opened));
    return { url: new URL(url), secret, linksFor: unpack(row.settings).links_for, isGuarded: true };
  }
}

/** A root run also has its sub-agents' events. */
function notifiedIn({ run, events }: RunChange): Notified[] {
  const isNotified = (event: Emitted): event is Extract<Emitted, { type: WebhookEvent }> =>
    (WebhookEvent.options as string[]).includes(event.type);
  return run.parent_run_id === null ? (events as Emitted[]).filter(isNotified) : [];
}

/** Queues in the events' own transaction, so none is lost. */
export async function queueDeliveries(change: RunChange, config: Config, events: Notified[]): Promise<void> {
  const { db, run } = change;
  if (events.length === 0 || run.rehearsal !== null) return;
  const own = await db
    .selectFrom('webhooks')
    .select(['id', 'settings'])
    .where('tenant', '=', run.tenant)
    .execute();
  const webhooks = [
    ...[...webhookSettings.of(config).webhooks].filter(
      ([, { tenants }]) => tenants?.includes(run.tenant) ?? true,
    ),
    ...own.map(({ id, settings }) => [id, unpack(settings)] as const),
  ];
  for (const event of events) {
    for (const [webhook, { events: wanted, agents, format, links_for: approvers }] of webhooks) {
      if (!wanted.includes(event.type) || agents?.includes(run.agent) === false) continue;
      const body = bodyOf(format, event, change, config);
      const links =
        approvers && event.type === 'approval.requested'
          ? { approvalId: event.data.id, approvers, format }
          : undefined;
      await queueDelivery(change, { webhook, type: event.type, body, links });
    }
  }
}

/** Stores one delivery, and has its workflow started once the transaction has committed. */
export async function queueDelivery(
  change: RunChange,
  { body, links, ...fields }: Pick<DeliveryRow, 'webhook' | 'type'> & { body: object; links?: WantedLinks },
): Promise<void> {
  const delivery = { id: newId('msg'), round: 1 };
  await change.db
    .insertInto('deliveries')
    .values({
      ...delivery,
      ...change.owner,
      ...fields,
      status: 'pending',
      created_at: change.now,
      attempts: pack([]),
      body: JSON.stringify(body),
      links: links ? pack(links) : null,
    })
    .execute();
  await change.tellWorkflow({ kind: 'deliver', delivery });
}

/** A spike is no event of one run. It is delivered under the latest run of its group. */
type Notified =
  | Extract<Emitted, { type: WebhookEvent }>
  | { type: 'failures.spiked'; data: { group: FailureGroup; within: string } };

function bodyOf(
  format: 'standard' | 'slack',
  event: Notified,
  { run, now }: RunChange,
  config: Config,
): object {
  const page = event.type === 'approval.requested' ? `approvals/${event.data.id}` : `runs/${run.id}`;
  const url = publicUrlOf(config, `#/${page}`);
  if (format === 'slack') return { text: slackText(event, run, url) };

  const fields = Object.entries<unknown>({ ...event.data });
  const omitted = fields
    .filter(([, value]) => (JSON.stringify(value)?.length ?? 0) > MAX_FIELD_CHARS)
    .map(([name]) => name);
  const kept = Object.fromEntries(fields.filter(([name]) => !omitted.includes(name)));
  const { id, tenant, agent, thread_id } = run;
  return {
    type: event.type,
    timestamp: timestamp(now),
    data: {
      run: {
        id,
        tenant,
        agent,
        thread_id,
        metadata: unpack(run.metadata),
        cost_usd: nanosToUsd(run.cost_nanos),
        unpriced: run.unpriced === 1,
      },
      ...(event.type === 'approval.requested' ? { approval: kept } : kept),
      omitted,
      url,
    },
  };
}

function slackText(event: Notified, run: RunRow, url: string | null): string {
  const [headline, detail] = wordsFor(event);
  const text = typeof detail === 'string' ? detail : JSON.stringify(detail);
  // In a block of code, so that a model's words can neither mention anyone nor pose as a link.
  const quoted =
    text && `\`\`\`${escapeForSlack(cutMiddle(text, MAX_QUOTED_CHARS).replaceAll('`', 'ˋ'))}\`\`\``;
  const link = url ? `<${url}|${event.type === 'approval.requested' ? 'Decide' : 'Open the run'}>` : run.id;
  return [`*${run.agent}* ${escapeForSlack(headline)}`, quoted, link].filter(Boolean).join('\n');
}

function wordsFor({ type, data }: Notified): [headline: string, detail: unknown] {
  switch (type) {
    case 'run.completed':
      return ['has finished.', data.output];
    case 'run.failed':
      return [`has failed (${data.error.code}).`, data.error.message];
    case 'run.cancelled':
      return ['was cancelled.', ''];
    case 'budget.exhausted':
      return ['has run out of budget.', data.message];
    case 'failures.spiked': {
      const { kind, code, tool, runs, message } = data.group;
      const what = kind === 'run' ? 'has failed' : 'has had a call fail';
      // The name of a tool may be a model's invention, so it is quoted too.
      const detail = tool === null ? message : `${tool}: ${message}`;
      return [`${what} in ${runs === 1 ? '1 run' : `${runs} runs`} within ${data.within} (${code}).`, detail];
    }
    case 'approval.requested':
      if (data.kind === 'question') return ['has a question.', data.arguments.question];
      return [
        data.kind === 'tool_call'
          ? `asks to use ${data.tool}.`
          : `cannot tell whether ${data.tool} took effect.`,
        data.calls ?? data.arguments,
      ];
  }
}

/** Slack reads these three characters as the start of a mention, a link or an entity. */
export const escapeForSlack = (text: string) =>
  text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
