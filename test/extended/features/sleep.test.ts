import { describe, expect, test } from '@jest/globals';
import { Submission } from '../../../src/domain/run.js';
import { wakeTimeOf } from '../../../src/features/sleep/sleep.js';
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

const DAY_MS = 86_400_000;

describe('the time to wake', () => {
  const now = Date.parse('2030-01-31T09:00:00Z');

  test.each([
    [{ seconds: 1.5 }, '2030-01-31T09:00:01.500Z'],
    [{ seconds: 0 }, '2030-01-31T09:00:00.000Z'],
    [{ until: '2030-02-03T10:00:00+01:00' }, '2030-02-03T09:00:00.000Z'],
    [{ until: '2030-02-03T10:00+01:00' }, '2030-02-03T09:00:00.000Z'],
    [{ until: '2030-02-03 10:00:00 +0100' }, '2030-02-03T09:00:00.000Z'],
    [{ until: '2030-02-03 10:00' }, '2030-02-03T10:00:00.000Z'],
    [{ until: ' 2030-02-03t10:00:00z ' }, '2030-02-03T10:00:00.000Z'],
    [{ until: '2030-02-03' }, '2030-02-03T00:00:00.000Z'],
    [{ until: '2030-02-03', seconds: 0 }, '2030-02-03T00:00:00.000Z'],
    [{ until: '', seconds: 60 }, '2030-01-31T09:01:00.000Z'],
  ])('of %j is %s', (asked, time) => {
    expect(new Date(wakeTimeOf(asked, now)).toISOString()).toBe(time);
  });

  test.each([
    [{}, /either `seconds` or `until`/],
    [{ seconds: 5, until: '2030-02-03' }, /either `seconds` or `until`/],
    [{ until: 'next Tuesday' }, /expected a time such as 2030-01-31T09:00:00.000Z, which is now/],
    [{ until: '2030-02-30' }, /expected a time/],
    [{ until: '2024-01-01' }, /in the past; it is now 2030-01-31/],
    [{ until: '2032-01-01' }, /more than a year/],
    [{ seconds: 1e300 }, /more than a year/],
  ])('is refused for %j', (asked, message) => {
    expect(() => wakeTimeOf(asked, now)).toThrow(message);
  });
});

test.each(['2030-02-03T09:00Z', '2030-02-03 10:00:00+01:00', '2030-02-03T04:00:00-0500'])(
  'a `start_at` of %s is understood',
  (given) => {
    const { start_at } = Submission.parse({ agent: 'clerk', input: 'Later', start_at: given });
    expect(new Date(start_at!).toISOString()).toBe('2030-02-03T09:00:00.000Z');
  },
);

test('the default agent can sleep', async () => {
  const { providers, models } = configFor(outside);
  const config = await load(defer, { providers, models }, { model: 'small' });
  expect(config.define('default', {}).definition.tools.map(({ name }) => name)).toContain('sleep');
});

test('a tool of the operator’s own may be named sleep', async () => {
  const file = configFor(outside);
  const config = await load(defer, { ...file, tools: { ...file.tools, sleep: file.tools.look } });
  expect(config.tools.specs.get('sleep')?.source.type).toBe('http');
});

describeEachDatabase((database) => {
  async function asleep(args: object = { seconds: 3 * 86_400 }) {
    const config = configFor(outside);
    config.agents.free.tools = ['sleep'];
    const service = await new Stepper(defer, config).open(database);
    const task = outside.task(use('sleep', args), answer('ok'));
    const run = await service.begin(task);
    return { service, task, run, verdict: await service.settle(run) };
  }

  test('a sleep of three days ends when they are over, however often it is woken before', async () => {
    const { service, run, verdict } = await asleep();
    expect(verdict).toMatchObject({ kind: 'parked', reason: 'time' });
    const shown = await service.view(run);
    expect(shown).toMatchObject({
      status: 'waiting',
      waiting_for: ['time'],
      waits: [{ step: 2, kind: 'time' }],
    });
    expect(Math.round((Date.parse(shown.waits[0].until) - Date.now()) / DAY_MS)).toBe(3);

    skip('2d');
    expect(Math.round((await service.settle(run)).retryAfterMs / DAY_MS)).toBe(1);
    skip('1d');
    expect(JSON.parse((await service.ended(run)).result)).toMatchObject({ ended_early: false });
    expect(await service.view(run)).toMatchObject({ status: 'running', waiting_for: [], waits: [] });
  });

  test('the days of a sleep are no working time', async () => {
    const { service, run, task } = await asleep();
    await service.services.steering.changeBudget(ROOT_CALLER, run, { max_working_time: '1h' });
    skip('3d');
    await service.advance(run);
    expect((await service.view(run)).status).toBe('completed');
    expect(task.requests).toHaveLength(2);
  });

  test('a message wakes the sleep, and its result says so', async () => {
    const { service, run } = await asleep();
    await service.services.steering.sendMessage(ROOT_CALLER, run, 'They have replied');
    expect(await service.takeWakeUps()).toEqual([[run, 2]]);
    expect(JSON.parse((await service.ended(run)).result)).toMatchObject({
      ended_early: true,
      reason: 'A message has come for this run.',
    });
  });

  test('a replay goes on with the deadline of an unfinished sleep', async () => {
    const { service, run } = await asleep();
    const [{ until }] = (await service.view(run)).waits;
    await service.cancel(run);
    skip('1d');
    const replay = await service.replay(run);
    await service.settle(replay);
    expect((await service.view(replay)).waits).toMatchObject([{ until }]);
  });

  test('a replay reuses a finished sleep', async () => {
    const { service, run } = await asleep();
    skip('3d');
    await service.ended(run);
    await service.cancel(run);
    const replay = await service.replay(run);
    await service.advance(replay);
    expect((await service.view(replay)).status).toBe('completed');
  });

  test('a time in the past is an error result that gives the time now', async () => {
    const { service, run } = await asleep({ until: '2020-01-01' });
    expect(await service.ended(run)).toMatchObject({
      status: 'failed',
      result: expect.stringMatching(/in the past; it is now/),
    });
  });

  test('a run with `start_at` is queued until then', async () => {
    const service = await new Stepper(defer, configFor(outside)).open(database);
    const task = outside.task(answer('ok'));
    const start_at = new Date(Date.now() + DAY_MS).toISOString();
    const run = await service.submit(task, { start_at });
    expect(await service.model(run, 1)).toMatchObject({ kind: 'parked', reason: 'time' });
    expect(await service.view(run)).toMatchObject({
      status: 'queued',
      waits: [{ kind: 'time', until: start_at }],
    });
    expect(task.requests).toEqual([]);
    skip('1d');
    await service.advance(run);
    expect((await service.view(run)).status).toBe('completed');
  });

  test.each([
    [-DAY_MS, /start_at: .* is in the past/],
    [400 * DAY_MS, /start_at: .*more than a year/],
  ])('a `start_at` that is %i ms away is refused', async (offsetMs, message) => {
    const service = await new Stepper(defer, configFor(outside)).open(database);
    const start_at = new Date(Date.now() + offsetMs).toISOString();
    await expect(service.submit(outside.task(), { start_at })).rejects.toThrow(message);
  });
});
