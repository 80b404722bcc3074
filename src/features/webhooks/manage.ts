import { Injectable } from '@nestjs/common';
import { type Page, pageOf } from '../../domain/page.js';
import { Refusal } from '../../domain/refusal.js';
import { idOf, newId, timestamp } from '../../domain/scalars.js';
import type { Delivery, DeliveryQuery, NewWebhook, Webhook } from '../../domain/webhook.js';
import { type Caller, LiveConfig, Vault, audit, isOperator } from '../../kernel/index.js';
import { Egress, EgressRefused } from '../../platform/net/egress.js';
import { Store } from '../../platform/store/store.js';
import { type Db, type DeliveryRow, type WebhookRow, pack, unpack } from '../../platform/store/tables.js';
import { approvingKeysNamed } from '../shared/named-approver.js';
import { siteSettings } from '../shared/settings.js';
import { whyNoLinks } from './settings.js';
import { newSigningSecret } from './signature.js';

const MAX_WEBHOOKS = 20;

/** Keeps the webhooks that tenants make through the API. */
@Injectable()
export class Webhooks {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
  ) {}

  async create(by: Caller, { url: href, ...subscription }: NewWebhook): Promise<Webhook> {
    const { tenant } = by;
    const url = new URL(href);
    await this.#checkLinks(tenant, subscription);
    // The address is checked again at each delivery. A name that does not resolve now may do so later.
    await Egress.forCallers(siteSettings.of(this.live.current).outbound)
      .route(url)
      .catch((error: unknown) => {
        if (error instanceof EgressRefused)
          throw Refusal.ofField(
            'url',
            `${url.host} is a loopback or private address that the config's "outbound" does not list`,
          );
      });
    const id = newId('whk');
    const secret = newSigningSecret();
    return this.store.transact(async (tx) => {
      await tx.lockName(`webhooks ${tenant}`);
      if ((await listWebhooks(tx.db, tenant)).data.length >= MAX_WEBHOOKS)
        throw new Refusal('invalid_request', `A tenant may have ${MAX_WEBHOOKS} webhooks.`);
      const row = {
        id,
        tenant,
        created_at: Date.now(),
        ...(await this.vault.seal(tx, tenant, id, JSON.stringify({ url: href, secret }))),
        settings: pack({ origin: url.origin, ...subscription }),
      };
      await tx.db.insertInto('webhooks').values(row).execute();
      const data = { id, origin: url.origin, links_for: subscription.links_for };
      await audit(tx.db, { tenant, type: 'webhook.created', by, data });
      return { ...viewWebhook(row), secret };
    });
  }

  /** The keys are looked up again for each delivery. This only catches a mistake early. */
  async #checkLinks(tenant: string, subscription: Omit<NewWebhook, 'url'>): Promise<void> {
    const fault = whyNoLinks(this.live.current, subscription);
    if (fault) throw Refusal.ofField('links_for', fault);
    for (const name of subscription.links_for ?? [])
      await approvingKeysNamed(this.store.db, tenant, name).catch((error: unknown) => {
        throw error instanceof Refusal ? Refusal.ofField('links_for', error.message) : error;
      });
  }

  delete(by: Caller, id: string): Promise<void> {
    const { tenant } = by;
    return this.store.transact(async ({ db }) => {
      const deleted =
        idOf('whk').safeParse(id).success &&
        (await db
          .deleteFrom('webhooks')
          .where((eb) => eb.and({ id, tenant }))
          .returning('id')
          .executeTakeFirst());
      if (!deleted) throw new Refusal('not_found', `There is no webhook "${id}".`);
      await audit(db, { tenant, type: 'webhook.deleted', by, data: { id } });
    });
  }

  /** Sends a delivery again at once, with a fresh set of retries. */
  async redeliver(caller: Caller, id: string): Promise<Delivery> {
    const row =
      idOf('msg').safeParse(id).success &&
      (await deliveriesFor(this.store.db, caller).where('id', '=', id).executeTakeFirst());
    if (!row) throw new Refusal('not_found', `There is no delivery "${id}".`);
    return this.store.changeRun(row.run_id, async (change) => {
      const again = await change.db
        .updateTable('deliveries')
        .set((eb) => ({ status: 'pending', round: eb('round', '+', 1) }))
        .where('id', '=', id)
        .returningAll()
        .executeTakeFirstOrThrow();
      await change.tellWorkflow({ kind: 'deliver', delivery: { id, round: again.round } });
      return viewDelivery(again);
    });
  }
}

export async function listWebhooks(db: Db, tenant: string): Promise<Page<Webhook>> {
  const rows = await db
    .selectFrom('webhooks')
    .selectAll()
    .where('tenant', '=', tenant)
    .orderBy('id')
    .execute();
  return { data: rows.map(viewWebhook), next_cursor: null };
}

function viewWebhook({ id, settings, created_at }: WebhookRow): Webhook {
  return { id, ...unpack(settings), created_at: timestamp(created_at) };
}

/** A tenant sees those of its own webhooks. The operator sees them all, the config's too. */
function deliveriesFor(db: Db, caller: Caller) {
  const all = db
    .selectFrom('deliveries')
    .select(['id', 'webhook', 'run_id', 'type', 'status', 'round', 'attempts', 'created_at']);
  return isOperator(caller) ? all : all.where('tenant', '=', caller.tenant).where('webhook', 'like', 'whk%');
}

/** Newest first. */
export async function listDeliveries(db: Db, caller: Caller, filter: DeliveryQuery): Promise<Page<Delivery>> {
  let query = deliveriesFor(db, caller);
  for (const column of ['webhook', 'run_id', 'status'] as const) {
    const wanted = filter[column];
    if (wanted !== undefined) query = query.where(column, '=', wanted);
  }
  if (filter.cursor) query = query.where('id', '<', filter.cursor);
  const rows = await query
    .orderBy('id', 'desc')
    .limit(filter.limit + 1)
    .execute();
  return pageOf(rows.map(viewDelivery), filter.limit, ({ id }) => id);
}

function viewDelivery(row: Omit<DeliveryRow, 'tenant' | 'body' | 'links'>): Delivery {
  const { id, webhook, run_id, type, status, attempts, created_at } = row;
  return { id, webhook, run_id, type, status, attempts: unpack(attempts), created_at: timestamp(created_at) };
}
