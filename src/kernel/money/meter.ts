import type { Reservation } from '../../domain/budget.js';
import type { StepRef } from '../../domain/control.js';
import type { ModelSpec } from '../../domain/definition.js';
import { costNanos } from '../../domain/money.js';
import { capsDollars } from '../../domain/tenancy.js';
import type { Store } from '../../platform/store/store.js';
import { pack } from '../../platform/store/tables.js';
import type { LiveConfig } from '../config/config.js';
import { reasonToStop } from '../journal/progress.js';
import { waitToCall } from '../tenants/quotas.js';
import { addUsage } from '../tenants/usage.js';
import { fitInTree, isHeldByOthers, roomOf } from './funds.js';
import { type Charge, NO_CHARGE, nextAside, reserve, settle, wholeOf } from './ledger.js';
import { fitInPurse } from './purse.js';

/** A call with no output, such as one for embeddings. */
export interface MeteredCall<T> {
  model: Pick<ModelSpec, 'name' | 'price'>;
  /** No fewer than it will be charged for. */
  inputTokens: number;
  /** If it throws anything but `NotBilled`, the whole reservation is charged. */
  make(): Promise<{ value: T; inputTokens: number | undefined }>;
}

/** Reserves a call's worst case, makes the call, and charges it. Throws `NoRoom` instead of waiting. */
export type Meter = <T>(call: MeteredCall<T>) => Promise<T>;

export class NoRoom extends Error {}
/** The provider refused the request, or was never reached. */
export class NotBilled extends Error {}

/** Charges a run, beside one of its steps. */
export function meterOfStep(store: Store, live: LiveConfig, { runId, step }: StepRef): Meter {
  return async (call) => {
    const { key, reservation } = await store.changeRun(runId, async (change) => {
      if (reasonToStop(change.run)) throw new NoRoom('the run has stopped');
      const quotas = live.current.quotasOf(change.run.tenant);
      if (roomOf(change).budget.max_usd !== null || capsDollars(quotas)) requirePrice(call);
      const planned = { price: call.model.price, inputTokens: call.inputTokens, outputTokens: 0 };
      const reservation = fitInTree(change, planned, { isTurn: false });
      if ('of' in reservation) throw new NoRoom(reservation.shortfall.message);
      if (isHeldByOthers(change, reservation))
        throw new NoRoom('other calls hold what is left of the budget');
      if ((await fitInPurse(change, reservation)) !== reservation)
        throw new NoRoom('the shared cap has no room');
      if (await waitToCall(change, quotas, reservation)) throw new NoRoom('the tenant’s quota has no room');
      const key = { step, epoch: await nextAside(change, step) };
      await reserve(change, key, call.model.name, reservation);
      return { key, reservation };
    });
    return makeCharged(call, reservation, (charge) =>
      store.changeRun(runId, (change) => settle(change, key, charge)),
    );
  };
}

/** For work that no run asked for. The worst case is charged first, so a crash cannot leave a call unpaid. */
export function meterOfTenant(store: Store, live: LiveConfig, tenant: string, agent: string): Meter {
  return async (call) => {
    const { model, inputTokens } = call;
    const quotas = live.current.quotasOf(tenant);
    if (capsDollars(quotas)) requirePrice(call);
    const reservation = {
      price: model.price,
      inputTokens,
      outputTokens: 0,
      nanos: nanosOf(call, inputTokens),
      timeLeftMs: null,
    };
    const account = { run: { tenant, agent, rehearsal: null, purse_id: null }, now: Date.now() };
    const line = { model: pack(model.name), output_tokens: 0, unpriced: wholeOf(reservation).unpriced };
    await store.transact(async (tx) => {
      if (await waitToCall({ ...tx, ...account }, quotas, reservation))
        throw new NoRoom('the tenant’s quota has no room');
      await addUsage({ ...tx, ...account }, { ...line, input_tokens: inputTokens, nanos: reservation.nanos });
    });
    return makeCharged(call, reservation, ({ state, input_tokens, nanos }) => {
      const refund = { input_tokens: input_tokens - inputTokens, nanos: nanos - reservation.nanos };
      return addUsage({ db: store.db, ...account }, { ...line, ...refund }, state === 'released' ? -1 : 0);
    });
  };
}

async function makeCharged<T>(
  call: MeteredCall<T>,
  reservation: Reservation,
  record: (charge: Charge) => Promise<void>,
): Promise<T> {
  const { value, inputTokens } = await call.make().catch(async (error: unknown) => {
    await record(error instanceof NotBilled ? NO_CHARGE : wholeOf(reservation));
    throw error;
  });
  await record(
    inputTokens === undefined
      ? wholeOf(reservation)
      : {
          ...wholeOf(reservation),
          state: 'reported',
          input_tokens: inputTokens,
          nanos: nanosOf(call, inputTokens),
        },
  );
  return value;
}

function nanosOf({ model }: MeteredCall<unknown>, input: number): number {
  return model.price
    ? costNanos(model.price, { fresh_input: input, cached_input: 0, cache_write: 0, output: 0 })
    : 0;
}

function requirePrice({ model }: MeteredCall<unknown>): void {
  if (!model.price)
    throw new NoRoom(`"${model.name}" has no known price, so a cap in dollars cannot be kept`);
}
