import { createHash, createHmac, timingSafeEqual } from 'node:crypto';
import { Injectable } from '@nestjs/common';
import { charsetOf, decodeText } from '../../domain/decode.js';
import type { JsonObject } from '../../domain/json.js';
import { Refusal, check, describeFields } from '../../domain/refusal.js';
import { NewSignal } from '../../domain/signal.js';
import { messageOf } from '../../domain/text.js';
import { LiveConfig, Submissions, Vault } from '../../kernel/index.js';
import { checkValue } from '../../platform/checks/checks.js';
import { Store } from '../../platform/store/store.js';
import { Signals } from '../signals/signals.js';
import { type Scope, faultOf, fill, fillIn, firstScope } from '../strategies/pipeline/values.js';
import { type TriggerSettings, webhookSettings } from './settings.js';
import { signerOf } from './signature.js';

export interface SignedRequest {
  headers: Record<string, string | string[] | undefined>;
  body: Buffer;
}

const sha256 = (bytes: Buffer | string) => createHash('sha256').update(bytes).digest();

/** Starts runs and sends signals on signed requests from outside. */
@Injectable()
export class Triggers {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly vault: Vault,
    private readonly submissions: Submissions,
    private readonly signals: Signals,
  ) {}

  /** Returns the run or the signal of this delivery, whether or not it is new; or neither if `when` does not hold. */
  async receive(
    name: string,
    request: SignedRequest,
  ): Promise<{ run_id: string | null; signal_id?: string }> {
    const { vault, store } = this;
    const config = this.live.current;
    const trigger = webhookSettings.of(config).triggers.get(name);
    const secret = trigger && config.secrets.with(await vault.open(trigger.tenant)).get(trigger.secret);
    const deliveryId = trigger && secret && (await verify(trigger, secret, request));
    // Both cases get the same error, so that trigger names cannot be guessed.
    if (!deliveryId)
      throw new Refusal('unauthorized', 'There is no such trigger, or the signature is wrong or too old.');

    const { tenant, when } = trigger;
    // A caller's own keys cannot have a space in front.
    const key = ` trigger ${name} ${sha256(deliveryId).toString('hex')}`;
    const earlier = store.db
      .selectFrom('run_requests')
      .select('run_id')
      .where((eb) => eb.and({ tenant, idempotency_key: key }));
    const repeated = await earlier.executeTakeFirst();
    if (repeated) return repeated;
    const scope = { ...firstScope({ input: '', earlier: '', context: {} }), body: textOf(request) };
    const fits = async (schema: JsonObject, value: unknown) => {
      const fit = await checkValue(schema, value, tenant);
      if (!fit.ok && fit.isUndecided) throw Refusal.ofFields(fit.errors);
      return fit.ok;
    };
    if (when && (await faultOf(when, scope, fits)) !== undefined) return { run_id: null };
    const label = `trigger:${name}`;
    const caller = { tenant, key: label, keyId: label, roles: [], isStanding: true as const };
    if ('signal' in trigger) {
      const sent = await this.signals.send(
        caller,
        fromBody(() => signalOf(trigger, scope)),
        key,
      );
      return { run_id: null, signal_id: sent.id };
    }
    const { agent, budget } = trigger;
    const submission = {
      agent,
      budget,
      metadata: { trigger: name },
      ...fromBody(() => taskOf(trigger, scope)),
    };
    return { run_id: await this.submissions.submit(caller, submission, key) };
  }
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

function taskOf(
  trigger: { input: string; context: JsonObject },
  scope: Scope,
): { input: string; context: JsonObject } {
  const input = fillIn(trigger.input, scope);
  if (!input.trim()) throw new Error('it is empty');
  return { input, context: fill(trigger.context, scope) as JsonObject };
}

function signalOf(
  { signal: name, key, data }: { signal: string; key?: string; data: unknown },
  scope: Scope,
): NewSignal {
  const filled = key && fill(key, scope);
  // As text, it would be a key that no call waits for, and the sender would not be told.
  if (typeof filled === 'object') throw new Error(`the key "${key}" is neither text nor a number`);
  const signal = check(NewSignal, { name, key: key && fillIn(key, scope), data: fill(data, scope) });
  if (!signal.ok) throw new Error(describeFields(signal.errors).join('; '));
  return signal.value;
}

/** Blames the sender for a template that cannot be filled in. */
function fromBody<T>(make: () => T): T {
  try {
    return make();
  } catch (error) {
    throw Refusal.ofField('body', messageOf(error));
  }
}
