import type { Config } from '../config/config.js';
import type { Emitted } from '../domain/event.js';
import { newId } from '../domain/scalars.js';
import { WebhookEvent } from '../domain/webhook.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import { type Notified, bodyOf } from './body.js';

const isNotified = (event: Emitted): event is Notified =>
  (WebhookEvent.options as string[]).includes(event.type);

/** In the transaction of the events themselves, so that none is lost. A root has its sub-agents' approvals and shortfalls too. */
export async function queueDeliveries(change: RunChange, { file }: Config): Promise<void> {
  const { db, run, now } = change;
  const events = run.parent_run_id === null ? (change.events as Emitted[]).filter(isNotified) : [];
  if (events.length === 0) return;
  const own = await db
    .selectFrom('webhooks')
    .select(['id', 'settings'])
    .where('tenant', '=', run.tenant)
    .execute();
  const webhooks = [
    ...[...file.webhooks].filter(([, { tenants }]) => tenants?.includes(run.tenant) ?? true),
    ...own.map(({ id, settings }) => [id, unpack(settings)] as const),
  ];
  for (const event of events) {
    for (const [webhook, { events: wanted, agents, format }] of webhooks) {
      if (!wanted.includes(event.type) || agents?.includes(run.agent) === false) continue;
      const delivery = { id: newId('msg'), round: 1 };
      const body = JSON.stringify(bodyOf(format, event, { run, now, publicUrl: file.public_url }));
      await db
        .insertInto('deliveries')
        .values({
          ...delivery,
          ...change.owner,
          webhook,
          type: event.type,
          status: 'pending',
          created_at: now,
          attempts: pack([]),
          body,
        })
        .execute();
      await change.tellWorkflow({ kind: 'deliver', delivery });
    }
  }
}
