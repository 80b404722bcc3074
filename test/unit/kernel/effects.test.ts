import { describe, expect, test } from '@jest/globals';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const FREE = { agent: 'free' };
const stepper = () => new Stepper(defer, configFor(outside));
const keysOf = (tool: string) =>
  outside.hits.filter((hit) => hit.tool === tool).map(({ headers }) => headers['idempotency-key']);

describe('a tool of the user’s that throws', () => {
  const throwing = (effect: string, error: string) =>
    stepper()
      .module('charge', `{ description: 'Charge', effect: '${effect}', run() { throw ${error}; } }`)
      .open();

  test('has an unknown outcome if it is external', async () => {
    const service = await throwing('external', "new Error('502 from the gateway')");
    const run = await service.submit(outside.task(use('charge'), answer('ok')), FREE);
    expect(await service.advance(run)).toMatchObject([
      { kind: 'unknown_outcome', detail: expect.stringContaining('502 from the gateway') },
    ]);
  });

  test.each([
    ['external', "new ToolError('No such order.')", 'No such order.'],
    ['read', "new Error('No such order.')", 'No such order.'],
    ['idempotent', "new Error('Timed out.')", 'Timed out.\nIt may or may not have taken effect.'],
  ])('gives an error result if it is %s and throws %s', async (effect, error, result) => {
    const service = await throwing(effect, error);
    const run = await service.complete(outside.task(use('charge'), answer('ok')), FREE);
    expect((await service.steps(run))[1]).toMatchObject({ status: 'failed' });
    expect((await service.steps(run))[1].result.replace(/^Error: /, '')).toBe(result);
  });
});

test.each([
  [301, ['unknown_outcome']],
  [302, ['unknown_outcome']],
  [303, ['unknown_outcome']],
  [307, []],
])('an external call that is answered %i opens the approvals %j', async (status, kinds) => {
  outside.tools.pay = () => ({ status, headers: { location: '/orders/1' } });
  const service = await stepper().open();
  const asked = await service.advance(await service.submit(outside.task(use('pay'), answer('ok')), FREE));
  expect(asked.map(({ kind }) => kind)).toEqual(kinds);
});

test('a call is not in doubt if the vault failed before it was sent', async () => {
  const service = await stepper().open();
  const run = await service.submit(outside.task(use('pay'), answer('ok')), FREE);
  await service.model(run, 1);
  const { db } = service.services.store;
  await db.schema.alterTable('secrets').renameTo('away').execute();
  expect(await service.tool(run, 2)).toMatchObject({ kind: 'retry' });
  await db.schema.alterTable('away').renameTo('secrets').execute();
  expect(await service.advance(run)).toEqual([]);
  expect(outside.hits).toHaveLength(1);
});

describeEachDatabase((database) => {
  async function paid(agent = 'free') {
    outside.tools.pay = () => `receipt ${outside.hits.length}`;
    const service = await stepper().open(database);
    const original = await service.submit(
      outside.task(use('look'), use('pay', { n: 1, to: 'a' }), answer('ok')),
      { agent },
    );
    for (const approval of await service.advance(original))
      await service.decide(approval, { decision: 'approve' });
    await service.advance(original);
    return { service, original, again: (body = {}) => service.replay(original, { from_step: 1, ...body }) };
  }

  test.each(['free', 'clerk'])(
    'a replay of %s asks once before it pays again, and names the first payment',
    async (agent) => {
      const { service, original, again } = await paid(agent);
      const replay = await again();
      const [approval] = await service.advance(replay);
      expect(approval).toMatchObject({ kind: 'tool_call', already_made: { run_id: original, step: 4 } });
      await service.decide(approval, { decision: 'approve' });
      expect(await service.advance(replay)).toEqual([]);
      expect(new Set(keysOf('pay')).size).toBe(2);
    },
  );

  test('`done` on that approval takes the first payment’s result', async () => {
    const { service, again } = await paid();
    const replay = await again();
    await service.decide((await service.advance(replay))[0], { decision: 'done' });
    await service.advance(replay);
    expect((await service.steps(replay))[3]).toMatchObject({ result: 'receipt 2', reused: true });
    expect(keysOf('pay')).toHaveLength(1);
  });

  test('`effects: reuse` takes that result with nobody asked', async () => {
    const { service, again } = await paid('clerk');
    const replay = await again({ effects: 'reuse' });
    expect(await service.advance(replay)).toEqual([]);
    expect((await service.steps(replay))[3].result).toBe('receipt 2');
    expect(keysOf('pay')).toHaveLength(1);
  });

  test('`effects: repeat` pays again with nobody asked', async () => {
    const { service, again } = await paid();
    expect(await service.advance(await again({ effects: 'repeat' }))).toEqual([]);
    expect(keysOf('pay')).toHaveLength(2);
  });

  test('a replay of a replay knows of the first payment', async () => {
    const { service, original, again } = await paid();
    const first = await again({ effects: 'reuse' });
    await service.advance(first);
    const [approval] = await service.advance(await service.replay(first, { from_step: 1 }));
    expect(approval.already_made.run_id).toBe(original);
  });

  test('the order of a call’s keys does not hide that it has been made, and another amount is another call', async () => {
    const { service, again } = await paid();
    const calls = [
      ['pay', { to: 'a', n: 1 }],
      ['pay', { to: 'a', n: 2 }],
    ] as any;
    const asked = await service.advance(await again({ input: outside.task({ calls }, answer('ok')).input }));
    expect(asked.map(({ arguments: args }) => args.n)).toEqual([1]);
  });

  test('a call that failed cleanly is made again with nobody asked', async () => {
    outside.tools.pay = () => ({ status: 402 });
    const service = await stepper().open(database);
    const original = await service.complete(outside.task(use('pay'), answer('ok')), FREE);
    expect(await service.advance(await service.replay(original, { from_step: 1 }))).toEqual([]);
  });

  test('a call that a person gave up on counts as made', async () => {
    outside.tools.pay = () => ({ status: 504 });
    const service = await stepper().open(database);
    const original = await service.submit(outside.task(use('pay'), answer('ok')), FREE);
    await service.decide((await service.advance(original))[0], { decision: 'abandon' });
    await service.advance(original);
    const [approval] = await service.advance(
      await service.replay(original, { from_step: 1, effects: 'reuse' }),
    );
    expect(approval.detail).toMatch(/may have made this same call/);
  });

  test.each([
    ['first', 'second'],
    ['second', 'first'],
  ])('of two replays of a cancelled run, if the %s sends its call, the %s is told', async (sender) => {
    const service = await stepper().open(database);
    const original = await service.submit(outside.task(use('pay'), answer('ok')));
    await service.advance(original);
    await service.services.finalizer.finalize(original, { status: 'cancelled' });
    const replays = [await service.replay(original), await service.replay(original)];
    const asked = [...(await service.advance(replays[0]!)), ...(await service.advance(replays[1]!))];
    const [early, late] = sender === 'first' ? asked : asked.toReversed();
    for (const approval of [early, late])
      await service.decide(approval, { decision: approval.kind === 'tool_call' ? 'approve' : 'retry' });
    await service.advance(early.run_id);
    expect(await service.advance(late.run_id)).toMatchObject([{ already_made: { run_id: early.run_id } }]);
    expect(outside.hits).toHaveLength(1);
  });

  test('an idempotent call is made again under the key that it had', async () => {
    const service = await stepper().open(database);
    const original = await service.complete(
      outside.task(use('save', { n: 1 }), use('save', { n: 1 }), answer('ok')),
      FREE,
    );
    await service.advance(await service.replay(original, { from_step: 1 }));
    expect(keysOf('save')).toEqual([2, 4, 2, 4].map((step) => `${original}-${step}`));
  });

  test('a run whose agent was renamed is replayed under the new name', async () => {
    const { service, again } = await paid();
    service.config.agents = { renamed: service.config.agents.free };
    await service.reload();
    await expect(again()).rejects.toMatchObject({ code: 'unknown_agent' });
    expect(await service.advance(await again({ agent: 'renamed', effects: 'reuse' }))).toEqual([]);
  });
});
