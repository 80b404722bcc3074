// How soon one of many waiting runs goes on, and what waking them all at once does to the rest.
// Run with `npm run bench:wake`.
import { setTimeout as sleep } from 'node:timers/promises';
import { copyParkedRun } from './support/copies.mjs';
import { bench, inParallel, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { quantile } from './support/service.mjs';
import { SIGNAL, park, startWaiters } from './support/waiters.mjs';

const { postgres, waiting, samples, watch } = readFlags('bench:wake', {
  waiting: ['runs that wait for one signal, all but one of them copies', 10_000],
  samples: ['signals to time, and as many callbacks', 100],
  watch: ['the most seconds to watch all the runs wake', 3600],
});
const { config, heard, callbacks, nextModelCall } = await startWaiters();
const middle = (values) => quantile(values, 0.5);
let tasks = 0;

/** The times from each model call of a new run to its next. */
async function timeTurns(service, turns) {
  const [key, times] = [`turns-${++tasks}`, []];
  heard.on(key, (at) => times.push(at));
  await service.run({ agent: 'waiter', input: `look ${key} ${turns + 1}` });
  return times.slice(1).map((at, index) => at - times[index]);
}

async function timeWakeUp(service, { id, key }, path, body) {
  const [start, called] = [performance.now(), nextModelCall(key)];
  await service.send(path, body);
  const ms = (await called) - start;
  await untilNone('runs to end', () => service.count(`runs where id = '${id}' and ended_at is null`), 50);
  return ms;
}

async function oneByOne(service, signalled, calledBack) {
  // The process is new, and its first turns are slow.
  for (let round = 0; round < 5; round++) await timeTurns(service, 20);
  const [turns, signals, replies] = [[], [], []];
  // They take turns, so that a change in the machine's speed bears on all alike.
  for (const [index, run] of signalled.entries()) {
    if (index % 5 === 0) turns.push(...(await timeTurns(service, 10)));
    signals.push(await timeWakeUp(service, run, '/v1/signals', { name: SIGNAL, key: run.key }));
    const other = calledBack[index];
    replies.push(await timeWakeUp(service, other, callbacks.get(other.key), { result: 'Rendered.' }));
  }
  report('a turn: median ms', middle(turns));
  report('a turn: p95 ms', quantile(turns, 0.95));
  for (const [name, times] of Object.entries({ signal: signals, callback: replies })) {
    report(`${name} to model call: median ms`, middle(times));
    report(`${name} to model call: p95 ms`, quantile(times, 0.95));
    report(`${name} to model call: p95 in turns`, quantile(times, 0.95) / middle(turns), { atMost: 3 });
  }
}

async function allAtOnce(service, key) {
  const timeRun = async () => (await service.run({ agent: 'waiter', input: `look other-${++tasks} 3` })).ms;
  const alone = await inParallel(10, timeRun, 1);
  let wentOn = 0;
  heard.on(key, () => wentOn++);
  const start = performance.now();
  const seconds = () => (performance.now() - start) / 1000;
  const { woken } = await service.send('/v1/signals', { name: SIGNAL, key });
  report('one signal for all: runs that it woke', woken, { atLeast: waiting });
  report('one signal for all: seconds until its reply', seconds(), { atMost: 10 });
  const beside = [];
  for (; wentOn < waiting && seconds() < watch; await sleep(1000)) beside.push(await timeRun());
  report(`one signal for all: runs that went on in ${Math.round(seconds())} s`, wentOn);
  report('another run of that tenant, alone: median ms', middle(alone));
  report('the same meanwhile: median ms', middle(beside));
  report('the same meanwhile: slowest, ms', Math.max(...beside), { atMost: 30_000 });
  report('runs that failed', await service.count(`runs where status = 'failed'`), { atMost: 0 });
}

await bench({ config, postgres }, async (service) => {
  const original = await park(service, 'build', 'one-for-all');
  const signalled = await inParallel(samples, (n) => park(service, 'build', `signal-${n}`));
  const calledBack = await inParallel(samples, (n) => park(service, 'render', `callback-${n}`));
  // Their workflows take a moment longer to park. After the restart, the worker has none of them in memory.
  await sleep(3000);
  await service.kill();
  await copyParkedRun(service, original, waiting - 1, { hasOwnKey: false });
  await service.start();
  await oneByOne(service, signalled, calledBack);
  await allAtOnce(service, original.key);
});
