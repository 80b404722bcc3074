import { expect, test } from '@jest/globals';
import {
  type MeteredCall,
  NoRoom,
  NotBilled,
  meterOfStep,
  meterOfTenant,
} from '../../../src/kernel/money/meter.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { listUsage } from '../../../src/kernel/tenants/usage.js';
import { getRun } from '../../../src/kernel/views/runs.js';
import { type Database, describeEachDatabase } from '../../support/databases.js';
import { useCleanup } from '../../support/hooks.js';
import { openServices } from '../../support/in-process.js';
import { type Outside, configFor } from '../../support/outside.js';
import { latch, until } from '../../support/until.js';

const defer = useCleanup();
type Make = MeteredCall<string>['make'];

/** Its worst case is one cent. */
const callOf = (make: Make): MeteredCall<string> => ({
  model: { name: 'vectors', price: { input: 100, output: 0 } },
  inputTokens: 100,
  make,
});
const reporting = (inputTokens?: number) => () => Promise.resolve({ value: 'ok', inputTokens });

/** A meter with room for three and a half such calls, under a run's cap or a tenant's quota. */
async function open(database: Database, payer: 'run' | 'tenant') {
  const quotas = payer === 'tenant' ? { default: { usd_per_day: 0.035 } } : {};
  const config = { ...configFor({ url: 'http://127.0.0.1:9' } as Outside), quotas };
  const services = await openServices(defer, database, config);
  const runId = await services.submissions.submit(ROOT_CALLER, {
    agent: 'free',
    input: 'x',
    budget: { max_usd: 0.035 },
  });
  return {
    meter:
      payer === 'run'
        ? meterOfStep(services.store, services.live, { runId, step: 1 })
        : meterOfTenant(services.store, services.live, 'default', 'a'),
    end: () => services.finalizer.finalize(runId, { status: 'cancelled' }),
    costOfRun: async () => (await getRun(services.store, 'default', runId)).usage.cost_usd,
    spent: async () =>
      (await listUsage(services.store.db, ROOT_CALLER, { limit: 9, cursor: 0 })).data[0]?.cost_usd ?? 0,
  };
}

describeEachDatabase((database) => {
  for (const payer of ['run', 'tenant'] as const) {
    test(`calls at the same moment never pass a ${payer}’s cap, and what they leave can be spent`, async () => {
      const { meter, spent } = await open(database, payer);
      const answered = latch();
      const seen = { made: 0, refused: 0 };
      const call = callOf(() => ((seen.made += 1), answered.opened.then(reporting(50))));
      const calls = Array.from({ length: 8 }, () =>
        meter(call).catch((error: unknown) => (seen.refused += Number(error instanceof NoRoom))),
      );
      await until('each call to be made or refused', () => seen.made + seen.refused === 8);
      expect(seen).toEqual({ made: 3, refused: 5 });
      answered.open();
      await Promise.all(calls);
      expect(await spent()).toBe(0.015);

      for (let count = 0; count < 2; count += 1) await meter(callOf(reporting(100)));
      await expect(meter(callOf(reporting(1)))).rejects.toThrow(NoRoom);
      expect(await spent()).toBe(0.035);
    });

    test(`a ${payer} pays nothing for a refusal, and the worst case for a call of unknown cost`, async () => {
      const { meter, spent } = await open(database, payer);
      await expect(meter(callOf(() => Promise.reject(new NotBilled('refused'))))).rejects.toThrow('refused');
      expect(await spent()).toBe(0);
      await expect(meter(callOf(() => Promise.reject(new Error('cut off'))))).rejects.toThrow('cut off');
      expect(await spent()).toBe(0.01);
      await meter(callOf(reporting(undefined)));
      expect(await spent()).toBe(0.02);
      const unpriced = { ...callOf(reporting(1)), model: { name: 'vectors', price: null } };
      await expect(meter(unpriced)).rejects.toThrow('"vectors" has no known price');
    });
  }

  test('a call that outlasts its run is charged once, in full, and none follows it', async () => {
    const { meter, end, costOfRun, spent } = await open(database, 'run');
    const [called, answered] = [latch(), latch()];
    const late = meter(callOf(() => (called.open(), answered.opened.then(reporting(1)))));
    await called.opened;
    await end();
    answered.open();
    await late;
    expect([await costOfRun(), await spent()]).toEqual([0.01, 0.01]);
    await expect(meter(callOf(reporting(1)))).rejects.toThrow('the run has stopped');
  });
});
