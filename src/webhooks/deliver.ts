import { request } from 'undici';
import { z } from 'zod';
import type { DeliveryRef } from '../domain/control.js';
import { parseRetryAfter } from '../domain/retry-after.js';
import { durationMs, timestamp } from '../domain/scalars.js';
import { DEFAULT_TENANT } from '../domain/tenancy.js';
import type { Attempt } from '../domain/webhook.js';
import { createDispatcher, describeNetworkError } from '../net/dispatcher.js';
import { Egress } from '../net/egress.js';
import { lookupFor } from '../remote/server.js';
import type { Services } from '../runs/services.js';
import type { DeliveryRow } from '../store/integration-tables.js';
import { pack, unpack } from '../store/stored.js';
import { fillUrl } from '../tools/http-tool.js';
import { RETRY_AFTER } from './settings.js';
import { signerOf } from './signature.js';

const TIMEOUT_MS = 15_000;
const MAX_RETRY_AFTER_MS = 24 * 3_600_000;
const MAX_LOGGED_ATTEMPTS = 50;
const GONE = 410;
const Credentials = z.object({ url: z.string(), secret: z.string() });

/** A crash may make it send twice, under the same `webhook-id`. Returns the wait before the next attempt, if any. */
export async function attemptDelivery(
  services: Services,
  { id, round, attempt }: DeliveryRef & { attempt: number },
): Promise<number | null> {
  const { store, config } = services;
  const row = await store.db
    .selectFrom('deliveries')
    .selectAll()
    .where((eb) => eb.and({ id, round, status: 'pending' }))
    .executeTakeFirst();
  if (!row) return null;
  const at = timestamp(Date.now());
  const {
    retryAfterMs = 0,
    isFinal,
    ...outcome
  } = await send(services, row).catch((error: unknown): Sent => ({
    status: null,
    error: config.secrets.redact(describeNetworkError(error)),
  }));
  const wait = (config.file.webhooks.get(row.webhook)?.retry_after ?? RETRY_AFTER)[attempt - 1];
  const status = outcome.error === null ? 'delivered' : isFinal || wait === undefined ? 'failed' : 'pending';
  const attempts = pack([...unpack(row.attempts), { at, ...outcome }].slice(-MAX_LOGGED_ATTEMPTS));
  await store.db
    .updateTable('deliveries')
    .set({ status, attempts })
    .where((eb) => eb.and({ id, round }))
    .execute();
  return status === 'pending' && wait
    ? Math.max(1, durationMs(wait), Math.min(retryAfterMs, MAX_RETRY_AFTER_MS))
    : null;
}

type Sent = Omit<Attempt, 'at'> & { retryAfterMs?: number; isFinal?: boolean };

async function send(services: Services, { id, tenant, webhook, body }: DeliveryRow): Promise<Sent> {
  const target = await targetOf(services, tenant, webhook);
  if (!target) return { status: null, error: 'The webhook has been removed.', isFinal: true };
  const now = new Date();
  const signature = target.secret && (await signerOf(target.secret)).sign(id, now, body);
  const headers = {
    ...{ 'content-type': 'application/json', 'user-agent': 'Perdure' },
    ...{ 'webhook-id': id, 'webhook-timestamp': String(Math.floor(now.getTime() / 1000)) },
    ...(signature && { 'webhook-signature': signature }),
  };
  const route = target.isGuarded
    ? await Egress.forCallers(services.config.file.outbound).route(target.url)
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
    return { status, error: status < 300 ? null : `HTTP ${status}`, retryAfterMs, isFinal: status === GONE };
  } finally {
    await dispatcher.destroy();
  }
}

async function targetOf({ config, store, vault }: Services, tenant: string, webhook: string) {
  const configured = config.file.webhooks.get(webhook);
  if (configured) {
    // The operator's vault, or a tenant could choose where the operator's webhook goes.
    const { get: secret } = config.secrets.with(await vault.open(DEFAULT_TENANT));
    const url = fillUrl(configured.url, lookupFor({ secret, context: {} }, config.secrets.env));
    return { url, secret: configured.secret && secret(configured.secret), isGuarded: false };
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
  return { url: new URL(url), secret, isGuarded: true };
}
