import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { timestamp } from '../../domain/scalars.js';
import { type DeferrableCall, ToolError } from '../../domain/tool.js';
import type { Execution, ExecutorResult, Park, Resumption, ToolContext } from '../../kernel/index.js';
import { ThisProcess } from '../../platform/service/process.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';
import { siteSettings } from '../shared/settings.js';
import { Callbacks, findCallback } from './callbacks.js';

export type Deferral = Pick<DeferrableCall, 'callbackUrl' | 'defer'> & {
  /** If not, reading `callbackUrl` throws. */
  hasAddress: boolean;
};

export const NO_CALLBACK_ADDRESS =
  'a worker has no routes of its own, so a deferred tool needs `public_url` in the config';

const Memo = z.object({ until: z.number() });

/** Lets the calls of a source of tools wait for a callback. */
@Injectable()
export class Deferrals {
  constructor(
    private readonly store: Store,
    private readonly callbacks: Callbacks,
    private readonly process: ThisProcess,
  ) {}

  /** An executor's `resume`. */
  async resume({ db, now }: RunChange, row: StepRow): Promise<Resumption | undefined> {
    // The callback may also come for a call whose request was cut off, and which therefore was never parked.
    const mayHaveBeenSent = row.in_doubt !== null || row.memo !== null;
    if (mayHaveBeenSent && (await findCallback(db, row.idempotency_key ?? ''))) return { kind: 'resumed' };
    if (row.memo === null) return undefined;
    const { until } = Memo.parse(unpack(row.memo));
    if (now < until)
      return {
        kind: 'waiting',
        wait: { kind: 'callback', until, detail: `the callback of ${unpack(row.name)}` },
      };
    if (row.in_doubt === 'external') return { kind: 'lost', detail: describeSilence(until) };
    // From this claim on a callback is refused, as it could no longer become the result.
    return { kind: 'resumed', memo: { until, hasTimedOut: true } };
  }

  /** Makes the call by `send`, and parks it for up to `waitMs` if that defers. In a later claim, it returns the outcome. */
  async run(
    { step, perform }: Execution,
    waitMs: number,
    send: (call: ToolContext, deferral: Deferral) => Promise<string>,
  ): Promise<ExecutorResult | Park> {
    const { idempotencyKey, config } = step;
    if (step.isResumed) {
      const outcome = await findCallback(this.store.db, idempotencyKey);
      if (!outcome)
        return {
          kind: 'failed',
          text: describeSilence(Memo.parse(step.memo).until),
          doubt: step.earlierDoubt ?? undefined,
        };
      const result = await perform(() => Promise.resolve(unpack(outcome.text)));
      return outcome.is_error ? { ...result, kind: 'failed' } : result;
    }

    const base = siteSettings.of(config).public_url?.replace(/\/+$/, '') ?? this.process.url;
    const signature = await this.callbacks.signatureOf(idempotencyKey);
    const state = { isDeferred: false };
    const result = await perform((call) =>
      send(call, {
        hasAddress: base !== undefined,
        get callbackUrl() {
          if (base === undefined) throw new ToolError(`This call cannot be made: ${NO_CALLBACK_ADDRESS}.`);
          return `${base}/v1/callbacks/${idempotencyKey}.${signature}`;
        },
        defer() {
          state.isDeferred = true;
          return { deferred: true };
        },
      }),
    );
    if (state.isDeferred && result.kind === 'returned')
      return { kind: 'parked', reason: 'wait', memo: { until: Date.now() + waitMs } };
    // An error may quote the request, and whoever has the URL can end the call.
    return { ...result, text: result.text.replaceAll(signature, '[redacted]') };
  }

  /** An executor's `setUp`. It reads the signing key, which may fail, before the call can be in doubt. */
  setUp({ step }: Execution): Promise<unknown> {
    return this.callbacks.signatureOf(step.idempotencyKey);
  }
}

function describeSilence(until: number): string {
  return `The tool accepted the call, but its callback had not come by ${timestamp(until)}.`;
}
