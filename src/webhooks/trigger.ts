import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import { charsetOf, decodeText } from '../domain/decode.js';
import type { JsonObject } from '../domain/json.js';
import { Refusal } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import type { Services } from '../runs/services.js';
import { submitRun } from '../runs/submit.js';
import { faultOf, fill, fillIn, firstScope, type Scope } from '../strategies/pipeline/values.js';
import type { TriggerSettings } from './settings.js';
import { signerOf } from './signature.js';
import { checkValue } from '../checks/checks.js';

export interface SignedRequest {
  headers: Record<string, string | string[] | undefined>;
  body: Buffer;
}

const sha256 = (bytes: Buffer | string) => createHash('sha256').update(bytes).digest();

/** Returns the run of this delivery, whether or not it is new; or null if `when` does not hold. */
export async function receive(
  services: Services,
  name: string,
  request: SignedRequest,
): Promise<string | null> {
  const { config, vault, store } = services;
  const trigger = config.file.triggers.get(name);
  const secret = trigger && config.secrets.with(await vault.open(trigger.tenant)).get(trigger.secret);
  const deliveryId = trigger && secret && (await verify(trigger, secret, request));
  // The same for both, so that names cannot be guessed.
  if (!deliveryId)
    throw new Refusal('unauthorized', 'There is no such trigger, or the signature is wrong or too old.');

  const { agent, tenant, when, budget } = trigger;
  // A caller's own keys cannot have a space in front.
  const key = ` trigger ${name} ${sha256(deliveryId).toString('hex')}`;
  const earlier = store.db
    .selectFrom('run_requests')
    .select('run_id')
    .where((eb) => eb.and({ tenant, idempotency_key: key }));
  const repeated = await earlier.executeTakeFirst();
  if (repeated) return repeated.run_id;
  const scope = {
    ...firstScope({ input: '', earlier: '', context: {} }),
    body: textOf(request),
  };
  const fits = async (schema: JsonObject, value: unknown) => {
    const fit = await checkValue(schema, value, tenant);
    if (!fit.ok && fit.isUndecided) throw Refusal.ofFields(fit.errors);
    return fit.ok;
  };
  if (when && (await faultOf(when, scope, fits)) !== undefined) return null;
  const caller = {
    tenant,
    key: `trigger:${name}`,
    keyId: `trigger:${name}`,
    roles: [],
    isStanding: true as const,
  };
  return submitRun(
    services,
    caller,
    { agent, budget, metadata: { trigger: name }, ...taskOf(trigger, scope) },
    key,
  );
}

/** The delivery's id, if its signature holds. */
async function verify(
  { scheme }: TriggerSettings,
  secret: string,
  { headers, body }: SignedRequest,
): Promise<string | undefined> {
  if (scheme === 'github') {
    const expected = `sha256=${createHmac('sha256', secret).update(body).digest('hex')}`;
    // GitHub does not sign its delivery id, so a replayed request could bring any.
    return timingSafeEqual(sha256(expected), sha256(String(headers['x-hub-signature-256'])))
      ? expected
      : undefined;
  }
  const signer = await signerOf(secret);
  try {
    signer.verify(body, headers as Record<string, string>, { jsonParse: false });
    return String(headers['webhook-id']);
  } catch {
    return undefined;
  }
}

function textOf({ headers, body }: SignedRequest): string {
  try {
    return decodeText(body, 'The body', charsetOf(headers['content-type']));
  } catch (error) {
    throw new Refusal('unreadable_request', messageOf(error));
  }
}

function taskOf(trigger: TriggerSettings, scope: Scope): { input: string; context: JsonObject } {
  try {
    const input = fillIn(trigger.input, scope);
    if (!input.trim()) throw new Error('it is empty');
    return { input, context: fill(trigger.context, scope) as JsonObject };
  } catch (error) {
    throw Refusal.ofField('body', messageOf(error));
  }
}
