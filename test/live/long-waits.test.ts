// Waits of days and months on the real service. Temporal's test server skips the time, and the service's clock follows.
import { readFileSync, renameSync } from 'node:fs';
import { afterAll, expect, test } from '@jest/globals';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';
import { type SkippingTemporal, startSkippingTemporal } from './skipping-temporal.js';

const [HOUR, DAY] = [3600, 86_400];
const SHIFTED_CLOCK = `
  const { readFileSync } = require('node:fs');
  const { now } = Date;
  Date.now = () => now() + 1000 * readFileSync(__dirname + '/skipped', 'utf8');
  Date = new Proxy(Date, {
    construct: (target, given, kind) => Reflect.construct(target, given.length ? given : [Date.now()], kind),
  });
`;

const outside = useOutside();
const defer = useCleanup(afterAll);
let temporal: SkippingTemporal;
const service = useService(outside, async (service) => {
  const { config, env } = service;
  temporal = await startSkippingTemporal(defer);
  env.TEMPORAL_ADDRESS = temporal.address;
  env.NODE_OPTIONS = `--require ${service.write('clock.cjs', SHIFTED_CLOCK)}`;
  service.write('skipped', '0');
  config.tools.build_result = { type: 'wait', description: 'Wait for a build', signal: 'build.finished' };
  config.tools.render = { ...config.tools.pay, url: `${outside.url}/tool/render`, deferred: true };
  config.agents = {
    clerk: { model: 'small', tools: ['sleep', 'build_result', 'render'], approval: { policy: 'auto' } },
  };
});

const skipped = () => Number(readFileSync(`${service.dir}/skipped`, 'utf8'));

async function skip(seconds: number): Promise<void> {
  // The service reads the file at any moment, and must never find it half written.
  renameSync(service.write('skipped.new', String(skipped() + seconds)), `${service.dir}/skipped`);
  await temporal.skip(seconds);
}

/** Returns once the run's workflow has set the timer that is to end its wait. */
async function timerOf(run: { id: string }): Promise<void> {
  const workflow = (await service.temporal()).workflow.getHandle(run.id);
  await until('a timer', async () => {
    const history = await workflow.fetchHistory().catch(() => undefined);
    return history?.events?.some((event) => event.timerStartedEventAttributes);
  });
}

/** Skips to an hour before the wait's end, where the run must be as it was, and then past it. */
async function sitOut(run: { id: string }, seconds: number): Promise<void> {
  await timerOf(run);
  const { status, waits } = await service.get(`/v1/runs/${run.id}`);
  await skip(seconds - HOUR);
  // A run that had been woken would have gone on by the time that a new one has ended.
  await service.complete(outside.task(answer('Done.')));
  expect(await service.get(`/v1/runs/${run.id}`)).toMatchObject({ status, waits });
  await skip(HOUR);
}

const tellResult = ({ results }: any) => answer(results[0]);

test.each([3, 365])('a sleep of %i days ends on time', async (days) => {
  const run = await service.submit(outside.task(use('sleep', { seconds: days * DAY }), tellResult));
  await sitOut(run, days * DAY);
  const { output } = await service.reach(run, 'completed');
  const hoursAsleep = (Date.parse(JSON.parse(output).now) - Date.parse(run.created_at)) / 1000 / HOUR;
  expect(Math.floor(hoursAsleep)).toBe(days * 24);
});

test('a run that is to start in 300 days stays queued until then', async () => {
  const start_at = new Date(Date.now() + (skipped() + 300 * DAY) * 1000).toISOString();
  const run = await service.submit(outside.task(answer('Awake.')), { start_at });
  await sitOut(run, 300 * DAY);
  expect((await service.reach(run, 'completed')).output).toBe('Awake.');
});

test('a signal that comes after six days is taken', async () => {
  const run = await service.submit(outside.task(use('build_result'), tellResult));
  await timerOf(run);
  await skip(6 * DAY);
  await service.post('/v1/signals', { name: 'build.finished', data: 'passed' });
  expect((await service.reach(run, 'completed')).output).toContain('passed');
});

test('after seven days without a signal, the model is told that nothing came', async () => {
  const run = await service.submit(outside.task(use('build_result'), tellResult));
  await sitOut(run, 7 * DAY);
  expect((await service.reach(run, 'completed')).output).toContain('Nothing came');
});

test('after seven days without a callback, a person is asked about the call', async () => {
  outside.tools.render = () => ({ status: 202 });
  const run = await service.submit(outside.task(use('render'), tellResult));
  await sitOut(run, 7 * DAY);
  expect(await service.pending(run)).toMatchObject([{ kind: 'unknown_outcome' }]);
});
