import { expect, test } from '@jest/globals';
import { Signals } from '../../../src/features/signals/signals.js';
import { load } from '../../support/in-process.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { useClock } from '../../support/clock.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const skip = useClock();

const BUILD_RESULT = {
  type: 'wait',
  description: 'Wait for a build',
  parameters: { type: 'object', properties: { build: {} } },
  signal: 'build.finished',
  key: '${arguments.build}',
};
const waitFor = (...builds: unknown[]) => ({
  calls: builds.map((build) => ['build_result', { build }]) as any,
});

test.each([
  [{ key: '${arguments.biuld}' }, /tools.t.key: the tool has no argument "biuld"/],
  [{ key: '${build}' }, /tools.t.key: cannot fill in \$\{build\}/],
  [{ key: '{{build}}' }, /tools.t.key: write a placeholder as/],
  [{ key: '${secret:token}' }, /tools.t.key: cannot fill in/],
  [{ timeout: '400d' }, /tools.t.timeout: at most a year/],
  [{ signal: 'build finished' }, /tools.t.signal: use 1 to 128 letters/],
])('a `wait` tool with %j is refused', async (keys, message) => {
  const config = configFor(outside);
  config.tools.t = { ...BUILD_RESULT, ...keys };
  await expect(load(defer, config)).rejects.toThrow(message);
});

describeEachDatabase((database) => {
  async function open(keys: object = {}) {
    const config = configFor(outside);
    config.tools.build_result = { ...BUILD_RESULT, ...keys };
    config.agents.free.tools = ['build_result'];
    const service = await new Stepper(defer, config).open(database);
    const signals = service.services.get(Signals);
    const send = (key: any, data?: unknown, { caller = ROOT_CALLER, idempotencyKey }: any = {}) =>
      signals.send(caller, { name: 'build.finished', key, data }, idempotencyKey);
    const begin = (...builds: unknown[]) => service.begin(outside.task(waitFor(...builds), answer('ok')));
    return { service, signals, send, begin };
  }

  test('one signal wakes every run that waits for its key, and no other', async () => {
    const { service, send, begin } = await open();
    const runs = [await begin('b1'), await begin('b1'), await begin('b2')];
    for (const run of runs)
      expect(await service.settle(run)).toMatchObject({ kind: 'parked', reason: 'signal' });
    expect((await service.view(runs[0]!)).waits).toMatchObject([
      { step: 2, kind: 'signal', detail: 'the signal build.finished with the key "b1"' },
    ]);

    expect((await send('b1', { ok: true })).woken).toBe(2);
    expect((await service.takeWakeUps()).sort()).toEqual([
      [runs[0], 2],
      [runs[1], 2],
    ]);
    expect((await service.ended(runs[0]!)).result).toBe('{"ok":true}');
    expect((await service.ended(runs[1]!)).result).toBe('{"ok":true}');
    expect((await service.settle(runs[2]!)).kind).toBe('parked');
  });

  test('a run gets the signals that came since it was submitted, oldest first and each once', async () => {
    const { service, send, begin } = await open();
    await send('b1', 'before the run');
    skip('1s');
    const run = await begin('b1', 'b1', 'b1');
    await send('b1', 'first');
    await send('b1', 'second');
    expect((await service.ended(run, 2)).result).toBe('first');
    expect((await service.ended(run, 3)).result).toBe('second');
    expect((await service.settle(run, 4)).kind).toBe('parked');
  });

  test('signals that race with the waits are never lost', async () => {
    const { service, send, begin } = await open();
    const runs = await Promise.all(Array.from({ length: 12 }, (_, key) => begin(key)));
    const verdicts = await Promise.all(
      runs.map(async (run, key) => (await Promise.all([service.settle(run), send(key, 'here')]))[0]),
    );
    const woken = (await service.takeWakeUps()).map(([run]) => run);
    expect(runs.filter((run, at) => verdicts[at].kind === 'parked' && !woken.includes(run))).toEqual([]);
  });

  test('a number and the text of that number are one key', async () => {
    const { service, send, begin } = await open();
    const run = await begin(7);
    await send('7');
    expect((await service.ended(run)).result).toBe('The signal came, with no data.');
  });

  test('another tenant’s signal does not count', async () => {
    const { service, send, begin } = await open();
    const run = await begin('b1');
    await send('b1', 'theirs', { caller: { ...ROOT_CALLER, tenant: 'other' } });
    expect((await service.settle(run)).kind).toBe('parked');
  });

  test('a key from the context is matched, and not shown', async () => {
    const { service, send } = await open({ key: 'order-${context.order}' });
    const run = await service.begin(outside.task(waitFor('x')), { context: { order: 'o-77' } });
    await service.settle(run);
    expect(JSON.stringify((await service.view(run)).waits)).not.toContain('o-77');
    expect((await send('order-o-77')).woken).toBe(1);
  });

  test('a submission that lacks the key’s context is refused', async () => {
    const { begin } = await open({ key: '${context.order}' });
    await expect(begin('x')).rejects.toThrow(/context.*order/);
  });

  test('a call without the argument of the key gets an error at once', async () => {
    const { service, begin } = await open();
    expect((await service.ended(await begin(undefined))).result).toMatch(/build: it says which signal/);
  });

  test('after seven days the model is told that nothing came', async () => {
    const { service, begin } = await open();
    const run = await begin('b1');
    await service.settle(run);
    skip('167h');
    expect((await service.settle(run)).kind).toBe('parked');
    skip('1h');
    expect(await service.ended(run)).toMatchObject({
      status: 'failed',
      result: expect.stringMatching(/Nothing came/),
    });
  });

  test('a replay gets a signal that came while no run was live', async () => {
    const { service, send, begin } = await open();
    const run = await begin('b1');
    await service.settle(run);
    await service.cancel(run);
    await send('b1', 'in between');
    skip('1h');
    expect((await service.ended(await service.replay(run))).result).toBe('in between');
  });

  test('a replay that waits anew does not get the signal that its original had', async () => {
    const { service, send, begin } = await open();
    const run = await begin('b1');
    await send('b1', 'stale');
    await service.ended(run);
    await service.cancel(run);
    skip('1s');
    expect((await service.settle(await service.replay(run, { from_step: 2 }))).kind).toBe('parked');
  });

  test('a repeat with the same Idempotency-Key is one signal', async () => {
    const { send } = await open();
    const sent = await Promise.all([1, 2].map(() => send('b1', 'once', { idempotencyKey: 'k' })));
    expect(sent[0]!.id).toBe(sent[1]!.id);
    await expect(send('b1', 'other', { idempotencyKey: 'k' })).rejects.toMatchObject({
      code: 'idempotency_conflict',
    });
  });

  test('data over 1 MiB is refused', async () => {
    const { send } = await open();
    await expect(send('b1', 'é'.repeat(2 ** 19))).rejects.toMatchObject({ code: 'request_too_large' });
  });

  test('signals are deleted after 30 days', async () => {
    const { service, signals, send } = await open();
    await send('old');
    skip('2d');
    const { id } = await send('young');
    skip('29d');
    await signals.deleteOld(new AbortController().signal);
    expect(await service.services.store.db.selectFrom('signals').select('id').execute()).toEqual([{ id }]);
  });
});
