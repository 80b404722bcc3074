import { expect, test } from '@jest/globals';
import { Pauses } from '../../../src/kernel/policy/pauses.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();

const OTHER_ADMIN = { ...ROOT_CALLER, tenant: 'other' };
const PAUSED = { kind: 'parked', reason: 'pause' };

describeEachDatabase((database) => {
  async function open() {
    const service = await new Stepper(defer, configFor(outside)).open(database);
    const pauses = service.services.get(Pauses);
    const pause = (request: object = {}, caller = ROOT_CALLER) => pauses.create(caller, request);
    const begin = (tool = 'pay', fields = {}, caller = ROOT_CALLER) =>
      service.begin(outside.task(use(tool), answer('ok')), fields, caller);
    return { service, pauses, pause, begin };
  }

  test('a pause of the tenant holds calls and model calls, and lifting it wakes both', async () => {
    const { service, pauses, pause, begin } = await open();
    const calling = await begin();
    const { id } = await pause({ reason: 'a bad deploy' });
    const task = outside.task(answer('ok'));
    const asking = await service.submit(task);
    expect(await service.settle(calling)).toEqual(PAUSED);
    expect(await service.model(asking, 1)).toEqual(PAUSED);
    expect(await service.view(calling)).toMatchObject({
      status: 'waiting',
      waits: [{ kind: 'pause', until: null, detail: `the end of the pause ${id} (a bad deploy)` }],
    });
    expect(outside.hits).toEqual([]);
    expect(task.requests).toEqual([]);

    await pauses.lift(ROOT_CALLER, id);
    expect(await service.takeWakeUps()).toEqual([
      [calling, 2],
      [asking, undefined],
    ]);
    expect((await service.ended(calling)).status).toBe('completed');
  });

  test('a pause holds a call that has been approved', async () => {
    const { service, pause, begin } = await open();
    const run = await begin('pay', { agent: 'clerk' });
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    await pause({ tool: 'pay' });
    expect(await service.settle(run)).toEqual(PAUSED);
  });

  test('a call in flight finishes', async () => {
    const { service, pause, begin } = await open();
    outside.tools.pay = () => pause().then(() => 'paid');
    expect((await service.ended(await begin())).result).toBe('paid');
  });

  test.each([[{ tool: 'pa*' }], [{ agent: 'clerk' }], [{ agent: 'clerk', tool: 'look' }]])(
    'a pause of %j leaves other calls alone',
    async (scope) => {
      const { service, pause, begin } = await open();
      await pause(scope);
      expect((await service.ended(await begin('look'))).status).toBe('completed');
    },
  );

  test('a pause of one run holds no other', async () => {
    const { service, pause, begin } = await open();
    const [held, free] = [await begin(), await begin()];
    await pause({ run_id: held });
    expect(await service.settle(held)).toEqual(PAUSED);
    expect((await service.settle(free)).kind).toBe('done');
  });

  test('a call that two pauses cover waits for both', async () => {
    const { service, pauses, pause, begin } = await open();
    const run = await begin();
    const both = [await pause({ tool: 'pay' }), await pause({ agent: 'free' })];
    for (const { id } of both) {
      expect(await service.settle(run)).toEqual(PAUSED);
      await pauses.lift(ROOT_CALLER, id);
      expect(await service.takeWakeUps()).toEqual([[run, 2]]);
    }
    expect((await service.settle(run)).kind).toBe('done');
  });

  test('a tenant’s pause is its own', async () => {
    const { service, pause, begin } = await open();
    await pause({}, OTHER_ADMIN);
    expect((await service.settle(await begin())).kind).toBe('done');
    await expect(pause({ tenant: 'default' }, OTHER_ADMIN)).rejects.toMatchObject({ code: 'forbidden' });
  });

  test('an operator can pause every tenant, and their admins cannot lift that', async () => {
    const { service, pauses, pause, begin } = await open();
    const run = await begin('pay', {}, OTHER_ADMIN);
    const { id } = await pause({ tenant: '*' });
    expect(await service.settle(run)).toEqual(PAUSED);
    await expect(pauses.lift(OTHER_ADMIN, id)).rejects.toMatchObject({ code: 'forbidden' });
  });

  test('the same pause, made twice, is one', async () => {
    const { pause } = await open();
    expect((await pause({ tool: 'pay' })).id).toBe((await pause({ tool: 'pay' })).id);
  });

  test.each([
    [{ tool: 'pya' }, /no tool named "pya"/],
    [{ agent: 'clerc' }, /no agent named "clerc"/],
    [{ run_id: `run_${'0'.repeat(32)}` }, /There is no run/],
  ])('a pause of %j, which would stop nothing, is refused', async (scope, message) => {
    await expect((await open()).pause(scope)).rejects.toThrow(message);
  });
});
