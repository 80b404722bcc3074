import { expect, test } from '@jest/globals';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Service } from '../support/service.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();

describeEachDatabase((database) => {
  test('after SIGKILL every run goes on: nothing finished is repeated, and no invoice is sent twice', async () => {
    const service = new Service(defer, configFor(outside));
    service.env.DATABASE_URL = await createDatabase(database, defer);
    await service.start();
    const hitsOf = (n: number) => outside.hits.filter(({ args }) => args.n === n);
    outside.tools.pay = ({ args }) => (args.n === 2 ? never() : 'paid');
    outside.tools.save = () => (hitsOf(3).length === 1 ? never() : 'saved');

    const streaming = outside.task(use('pay', { n: 1 }), ({ attempt }) =>
      attempt === 1 ? { text: 'lost ', after: 'hang' } : answer('kept'),
    );
    const paying = outside.task(use('pay', { n: 2 }), answer('ok'));
    const saving = outside.task(use('save', { n: 3 }), answer('ok'));
    const [inModel, inExternal, inIdempotent] = await Promise.all(
      [streaming, paying, saving].map((task) => service.submit(task, { agent: 'free' })),
    );
    const atGate = await service.submit(outside.task(use('pay', { n: 4 }), answer('ok')));
    const atCap = await service.submit(outside.task(answer('ok')), { budget: { max_usd: 0 } });
    await Promise.all([atGate, atCap].map((run) => service.reach(run, 'waiting')));
    await until('all to be in flight', () => outside.hits.length === 3 && streaming.requests.length === 2);

    // Runs keep the agent that they were submitted to.
    service.config.agents.free.instructions = 'Changed.';
    await service.crash();

    const { output, usage } = await service.reach(inModel, 'completed');
    expect([output, streaming.requests.map(({ turn }) => turn), hitsOf(1).length]).toEqual([
      'kept',
      [0, 1, 1],
      1,
    ]);
    expect(streaming.last.body.messages[0].content).toBe('Keep the books.');
    expect(usage).toMatchObject({ model_calls: 3, estimated: true });
    expect(usage.cost_usd).toBeGreaterThan(streaming.billedUsd);

    await service.reach(inIdempotent, 'completed');
    expect(hitsOf(3).map(({ headers }) => headers['idempotency-key'])).toEqual([
      `${inIdempotent.id}-2`,
      `${inIdempotent.id}-2`,
    ]);

    const [doubt] = await service.pending(inExternal);
    expect(doubt.kind).toBe('unknown_outcome');
    await service.decide(doubt, { decision: 'done' });
    expect(hitsOf(4)).toEqual([]);
    await service.decide((await service.pending(atGate))[0], { decision: 'approve' });
    await service.post(`/v1/runs/${atCap.id}/budget`, { max_usd: 1 });
    await Promise.all([inExternal, atGate, atCap].map((run) => service.reach(run, 'completed')));
    expect([hitsOf(2).length, hitsOf(4).length]).toEqual([1, 1]);
  });
});

test('a replay takes today’s definition of its agent', async () => {
  const service = await new Service(defer, configFor(outside)).start();
  const task = outside.task(use('pay'), answer('ok'));
  const run = await service.complete(task, { agent: 'free' });
  Object.assign(service.config.agents.free, { instructions: 'Changed.', tools: ['look'] });
  await service.crash();
  await service.reach(await service.replay(run, { from_step: 2 }), 'completed');
  expect(task.last.body.messages[0].content).toBe('Changed.');
  expect([outside.hits.length, task.last.results]).toEqual([
    1,
    [expect.stringMatching(/no tool named "pay"/)],
  ]);
});
