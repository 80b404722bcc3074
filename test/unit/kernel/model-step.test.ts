// Model steps that cannot go on: one that keeps throwing, and one whose cap cannot be kept.
import { expect, jest, test } from '@jest/globals';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { getRun } from '../../../src/kernel/views/runs.js';
import { pack, unpack } from '../../../src/platform/store/tables.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { type Services, openServices, isCurrent } from '../../support/in-process.js';
import { answer, configFor } from '../../support/outside.js';

const outside = useOutside();
const defer = useCleanup();

describeEachDatabase((database) => {
  async function open(price: object | undefined) {
    const config = configFor(outside);
    config.models.small.price = price;
    const services = await openServices(defer, database, config);
    const task = outside.task(answer('ok'));
    const runId = await services.submissions.submit(ROOT_CALLER, { agent: 'clerk', input: task.input });
    const attempt = () =>
      services.modelSteps.run({ runId, step: 1 }, new AbortController().signal, isCurrent);
    return { services, task, runId, attempt };
  }

  const FAULTS: [string, (services: Services) => unknown][] = [
    [
      'after its claim',
      ({ config }) => jest.spyOn(config.models, 'provider').mockImplementation(() => fail()),
    ],
    ['within its claim', ({ config }) => jest.spyOn(config, 'quotasOf').mockImplementation(() => fail())],
  ];
  const fail = (): never => {
    throw new Error('a fault of our own');
  };

  test.each(FAULTS)(
    'a step on a free model that always throws %s fails its run in the end',
    async (_when, inject) => {
      const { services, runId, attempt } = await open({ input: 0, output: 0 });
      inject(services);
      let verdict;
      let attempts = 0;
      while (!verdict && ++attempts < 50) verdict = await attempt().catch(() => undefined);
      expect(verdict).toEqual({ kind: 'stopped', outcome: { status: 'failed' } });
      expect(attempts).toBeGreaterThanOrEqual(20);
      const run = await services.store.changeRun(runId, (change) => Promise.resolve(change.run));
      expect(run.error_code).toBe('internal_error');
    },
  );

  test('a stored run that has a cap in dollars and a model with no price waits, and makes no call', async () => {
    const { services, task, runId, attempt } = await open(undefined);
    await services.store.changeRun(runId, (change) =>
      Promise.resolve(change.update({ budget: pack({ ...unpack(change.run.budget), max_usd: 5 }) })),
    );
    expect(await attempt()).toEqual({ kind: 'parked', reason: 'budget' });
    expect((await getRun(services.store, 'default', runId)).budget_shortfall?.message).toMatch(
      /no known price/,
    );
    expect(task.requests).toEqual([]);
  });

  test('a quota in dollars that is set later holds a run whose model has no price', async () => {
    const { services, task, runId, attempt } = await open(undefined);
    services.config.file.quotas.set('default', { usd_per_day: 1 });
    expect(await attempt()).toMatchObject({ kind: 'parked' });
    expect((await getRun(services.store, 'default', runId)).budget_shortfall?.limit).toBe('usd_per_day');
    expect(task.requests).toEqual([]);
  });
});
