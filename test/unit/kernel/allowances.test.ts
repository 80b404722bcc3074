import { expect, test } from '@jest/globals';
import { listAllowances } from '../../../src/kernel/money/allowances.js';
import { closedPort } from '../../support/closed-port.js';
import { load } from '../../support/in-process.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { useClock } from '../../support/clock.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const skip = useClock();

const BY_AMOUNT = { pay: '${arguments.n}' };

test.each([
  [{ tools: { pya: 1 }, per_day: 5 }, /allowances.a.tools.pya: no tool named "pya"/],
  [{ tools: { pay: '${arguments.amount}' }, per_day: 5 }, /no argument "amount"/],
  [{ tools: { pay: 'n' }, per_day: 5 }, /expected a number of zero or more/],
  [{ tools: ['pay'], per_day: 5 }, /expected a map/],
  [{ tools: { pay: 1 } }, /at least one of per_run, per_day and per_month/],
])('the allowance %j is refused', async (a, message) => {
  await expect(load(defer, { ...configFor(outside), allowances: { a } })).rejects.toThrow(message);
});

describeEachDatabase((database) => {
  async function open(refunds: object, prepare: (config: any) => unknown = () => {}) {
    const config = { ...configFor(outside), allowances: { refunds: { tools: BY_AMOUNT, ...refunds } } };
    config.tools.pay.parameters.properties.n = {};
    await prepare(config);
    const service = await new Stepper(defer, config).open(database);
    const begin = (...amounts: unknown[]) =>
      service.begin(outside.task({ calls: amounts.map((n) => ['pay', { n }]) }, answer('ok')));
    /** Returns whether the call was made with nobody asked. */
    const pays = async (amount: unknown) => (await service.settle(await begin(amount))).kind === 'done';
    const used = async (query = {}) =>
      (await listAllowances(service.services.store.db, service.services.config, ROOT_CALLER, query)).data[0]!
        .used;
    return { service, begin, pays, used };
  }

  test('of ten calls at once, as many are made as fit, and the rest are put to a person', async () => {
    const { service, begin, used } = await open({ per_day: 100 });
    const runs = await Promise.all(Array.from({ length: 10 }, () => begin(30)));
    await Promise.all(runs.map((run) => service.settle(run)));
    expect(outside.hits).toHaveLength(3);
    const asked = (await Promise.all(runs.map(service.pending))).flat();
    expect(asked).toHaveLength(7);
    expect(asked[0].detail).toMatch(
      /the allowance "refunds" has no room for 30 more: 90 of 100 per day is used/,
    );
    expect(await used()).toBe(90);
  });

  test('amounts add up as decimals', async () => {
    const { pays, used } = await open({ per_day: 0.3 });
    expect([await pays(0.1), await pays('0.2'), await pays(0.000001)]).toEqual([true, true, false]);
    expect(await used()).toBe(0.3);
  });

  test.each([-5, '1e3', 'ten', null, undefined, [5], true])(
    'an amount of %j is put to a person',
    async (amount) => {
      const { service, begin } = await open({ per_day: 100 });
      const run = await begin(amount);
      await service.settle(run);
      expect((await service.pending(run))[0].detail).toMatch(/"refunds" cannot count this call/);
    },
  );

  test('a call that a person lets through is made, and counts', async () => {
    const { service, begin, used } = await open({ per_day: 100 });
    const run = await begin(150);
    await service.settle(run);
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    await service.ended(run);
    expect(await used()).toBe(150);
  });

  test('an approval for the rest of the run does not lift the allowance', async () => {
    const { service, begin } = await open({ per_run: 100 });
    const run = await begin(150);
    await service.settle(run);
    outside.taskFor(
      (await service.view(run)).task,
      use('pay', { n: 150 }),
      use('pay', { n: 151 }),
      answer('ok'),
    );
    await service.decide((await service.pending(run))[0], { decision: 'approve', for_rest_of_run: true });
    await service.ended(run);
    await service.model(run, 3);
    expect((await service.settle(run, 4)).kind).toBe('wait');
  });

  test('a call that fitted when it was approved is asked about again if it no longer does', async () => {
    const { service, pays } = await open({ per_day: 100 });
    const run = await service.begin(outside.task(use('pay', { n: 60 })), { agent: 'clerk' });
    const [first] = await service.pending(run);
    await pays(60);
    await service.decide(first, { decision: 'approve' });
    await service.settle(run);
    expect(await service.pending(run)).toMatchObject([{ detail: expect.stringContaining('"refunds"') }]);
    expect(outside.hits).toHaveLength(1);
  });

  test('an approver’s edit is what counts', async () => {
    const { service, used } = await open({ per_day: 100 });
    const run = await service.begin(outside.task(use('pay', { n: 60 })), { agent: 'clerk' });
    await service.decide((await service.pending(run))[0], { decision: 'approve', arguments: { n: 25 } });
    await service.ended(run);
    expect(await used()).toBe(25);
  });

  test.each([
    ['a refusal', { status: 402 }, 0],
    ['a server’s error', { status: 500 }, 40],
    ['a broken connection', { reset: true as const }, 40],
  ])('after %s, %j leaves %i used', async (_, reply, left) => {
    const { pays, used } = await open({ per_day: 100 });
    outside.tools.pay = () => reply;
    await pays(40);
    expect(await used()).toBe(left);
  });

  test('a call that waits through an outage holds nothing', async () => {
    const url = `http://127.0.0.1:${await closedPort()}/`;
    const { pays, used } = await open({ per_day: 100 }, (config) => (config.tools.pay.url = url));
    await pays(40);
    expect(await used()).toBe(0);
  });

  test('an idempotent call that is sent three times counts once', async () => {
    const { pays, used } = await open({ per_day: 100 }, (config) => (config.tools.pay.effect = 'idempotent'));
    outside.tools.pay = () => (outside.hits.length < 3 ? { reset: true } : 'paid');
    await pays(40);
    expect(await used()).toBe(40);
  });

  test('a day’s allowance starts anew, and a month’s goes on', async () => {
    while (new Date(Date.now()).getUTCDate() > 20) skip('5d');
    const { pays } = await open({ per_day: 100, per_month: 150 });
    await pays(100);
    skip('1d');
    expect([await pays(60), await pays(50)]).toEqual([false, true]);
  });

  test('`per_run` covers a run and its replays, and no other run', async () => {
    const { service, begin, pays, used } = await open({ per_run: 100 });
    const run = await begin(60);
    await service.ended(run);
    await service.cancel(run);
    const replay = await service.replay(run, { from_step: 2, effects: 'repeat' });
    expect((await service.settle(replay)).kind).toBe('wait');
    expect(await used({ run_id: replay })).toBe(60);
    expect(await pays(60)).toBe(true);
  });

  test('each tenant has the whole allowance', async () => {
    const { service, pays } = await open({ per_day: 100 });
    await pays(100);
    const theirs = await service.begin(
      outside.task(use('pay', { n: 100 })),
      {},
      { ...ROOT_CALLER, tenant: 'other' },
    );
    expect((await service.settle(theirs)).kind).toBe('done');
  });
});
