// Callbacks that come while their call is between two owners, or is being given up.
import { expect, test } from '@jest/globals';
import { Callbacks } from '../../../src/features/callbacks/callbacks.js';
import { DirectedRuns } from '../../../src/features/strategies/direct.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';
import { until } from '../../support/until.js';

const outside = useOutside();
const defer = useCleanup();

describeEachDatabase((database) => {
  async function open() {
    const config = { ...configFor(outside), public_url: 'https://agents.example.com' };
    Object.assign(config.tools.pay, { deferred: true });
    Object.assign(config.tools.save, { deferred: true, timeout: '1s' });
    const { free } = config.agents;
    config.agents.boss = { ...free, delegates: ['free'] };
    config.agents.line = { ...free, strategy: 'pipeline', options: { steps: [{ id: 'paid', tool: 'pay' }] } };
    outside.tools.pay = outside.tools.save = () => ({ status: 202 });
    const service = await new Stepper(defer, config).open(database);
    const { get, steering, finalizer } = service.services;
    return {
      service,
      callBack: (result: string) =>
        get(Callbacks).receive(String(outside.hits[0]!.headers['perdure-callback']).split('/').at(-1)!, {
          result,
        }),
      async cancel(run: string) {
        await steering.cancel(ROOT_CALLER, run);
        await finalizer.finalize(run, { status: 'cancelled' });
      },
      /** Makes the run's first call, which starts a sub-agent, and then that one's first call. */
      async callBelow(run: string) {
        await service.model(run, 1);
        const { child }: any = await service.tool(run, 2);
        await service.model(child.runId, 1);
        await service.tool(child.runId, 2);
        return child.runId as string;
      },
    };
  }

  const delegating = () => {
    const { input } = outside.task(use('pay'), answer('paid'));
    return outside.task(use('delegate', { task: input }), answer('ok'));
  };

  test('a replay keeps the callback of a sub-agent that it has not come to yet', async () => {
    const { service, callBack, cancel, callBelow } = await open();
    const run = await service.submit(delegating(), { agent: 'boss' });
    await callBelow(run);
    await cancel(run);
    const replay = await service.replay(run);
    await callBack('rendered');

    expect((await service.steps(await callBelow(replay)))[1]).toMatchObject({ result: 'rendered' });
    expect(outside.hits).toHaveLength(1);
  });

  test('a replay keeps the callback of a call that its pipeline has not come to yet', async () => {
    const { service, callBack, cancel } = await open();
    const makeCall = async (run: string) => {
      const { calls }: any = await service.services.get(DirectedRuns).direct(run);
      await service.tool(run, calls[0].step);
    };
    const run = await service.submit(outside.task(), { agent: 'line' });
    await makeCall(run);
    await cancel(run);
    const replay = await service.replay(run);
    await callBack('rendered');
    await makeCall(replay);

    expect((await service.steps(replay)).at(-1)).toMatchObject({ result: 'rendered' });
    expect(outside.hits).toHaveLength(1);
  });

  test('the callback of a cancelled sub-agent is refused while the run above it goes on', async () => {
    const { service, callBack, cancel, callBelow } = await open();
    await cancel(await callBelow(await service.submit(delegating(), { agent: 'boss' })));
    await expect(callBack('rendered')).rejects.toMatchObject({ code: 'run_ended' });
  });

  test('a callback is refused once its call has been claimed to time out', async () => {
    const { service, callBack } = await open();
    const { store, toolSteps } = service.services;
    const run = await service.submit(outside.task(use('save'), answer('ok')), { agent: 'free' });
    await service.model(run, 1);
    await service.tool(run, 2);
    await until('the call to time out', async () => {
      const { kind } = await store.changeRun(run, (change) => toolSteps.claim(change, { step: 2 }));
      return kind === 'claimed';
    });
    await expect(callBack('rendered')).rejects.toMatchObject({ code: 'call_ended' });
  });
});
