// What runs that are asleep or wait for a signal cost while nothing happens. Run with `npm run bench:parked`.
import { randomInt } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { copyParkedRun } from './support/copies.mjs';
import { bench, inParallel, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { KEY, median } from './support/service.mjs';
import { cpuSeconds, residentMb } from './support/sizes.mjs';
import { SIGNAL, park, startWaiters } from './support/waiters.mjs';

const { postgres, few, many, real, rest } = readFlags('bench:parked', {
  few: ['the first number of runs', 10_000],
  many: ['the second', 100_000],
  real: ['the most runs that are submitted for each; the others are copies', 600],
  rest: ['seconds of rest before a measurement, and its length', 60],
});
const WOKEN = 20;

/** PostgreSQL has a process for each connection. */
async function postgresCpu({ query }) {
  const [{ data_directory }] = await query('show data_directory');
  const pid = readFileSync(`${data_directory}/postmaster.pid`, 'utf8').split('\n')[0];
  const children = () => readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g);
  return () => [pid, ...children()].reduce((sum, each) => sum + cpuSeconds(each), 0);
}

/** Reports each process's share of a core and its memory, and returns the memory. */
async function measureIdle(service, label, cpuTarget) {
  const pids = { Perdure: service.pid, Temporal: service.temporalPid() };
  const clocks = Object.entries(pids).map(([name, pid]) => [name, () => cpuSeconds(pid)]);
  if (postgres) clocks.push(['PostgreSQL', await postgresCpu(service)]);
  await sleep(rest * 1000);
  const [start, before] = [performance.now(), clocks.map(([, read]) => read())];
  const samples = [];
  while (performance.now() - start < rest * 1000) {
    await sleep(5000);
    samples.push(Object.values(pids).map(residentMb));
  }
  const seconds = (performance.now() - start) / 1000;
  const shares = clocks.map(([, read], index) => ((read() - before[index]) / seconds) * 100);
  for (const [index, [name]] of clocks.entries())
    report(`${label}: ${name}, % of a core`, shares[index], name === 'Perdure' ? cpuTarget : {});
  return Object.keys(pids).map((name, index) => {
    const mb = median(samples.map((sample) => sample[index]));
    report(`${label}: ${name}, MB`, mb);
    return mb;
  });
}

await bench({ config: (await startWaiters()).config, postgres }, async (service) => {
  const runs = [await park(service, 'sleep', 'original-key'), await park(service, 'build', 'original-key')];
  const originals = [...runs];
  const memory = [];
  for (const size of [few, many]) {
    const label = `${size.toLocaleString('en')} parked`;
    const copied = Math.floor((size - runs.length - real) / 2);
    if (copied > 0) {
      // Their workflows take a moment longer to park than their runs do.
      await sleep(3000);
      await service.kill();
      for (const original of originals)
        for (const copy of await copyParkedRun(service, original, copied))
          runs.push({ ...copy, signal: original.signal });
      const start = performance.now();
      await service.start();
      report(`${label}: seconds until the service is ready`, (performance.now() - start) / 1000);
    }
    await inParallel(size - runs.length, async (n) =>
      runs.push(await park(service, n % 2 ? 'sleep' : 'build', `${size}-${n}`)),
    );
    memory.push(await measureIdle(service, label, { atMost: 3 }));
    report(`${label}: runs that are waiting`, await service.count(`runs where status = 'waiting'`), {
      atLeast: size,
    });
    const start = performance.now();
    await (await fetch(`${service.url}/metrics`, { headers: { authorization: `Bearer ${KEY}` } })).text();
    report(`${label}: ms to answer /metrics`, performance.now() - start);
  }
  const [[ownBefore, temporalBefore], [own, temporal]] = memory;
  report('Perdure’s memory, the second over the first', own / ownBefore, { atMost: 1.3 });
  report('the same with Temporal’s', (own + temporal) / (ownBefore + temporalBefore), { atMost: 1.3 });

  // This also shows that the copies are whole: one without a workflow would not wake.
  for (let count = 0; count < WOKEN; count++) {
    const [{ id, key, signal }] = runs.splice(randomInt(runs.length), 1);
    if (signal) await service.send('/v1/signals', { name: SIGNAL, key });
    else await service.send(`/v1/runs/${id}/messages`, { input: 'Wake up.' });
    await untilNone('runs to wake', () => service.count(`runs where id = '${id}' and ended_at is null`), 100);
  }
  report(
    'runs that were woken at random and completed',
    await service.count(`runs where status = 'completed'`),
    {
      atLeast: WOKEN,
    },
  );
});
