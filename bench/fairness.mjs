// What one tenant's flood of runs does to another tenant's. Run with `npm run bench:fairness`.
import { bench, inParallel, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { quantile } from './support/service.mjs';
import { startWaiters } from './support/waiters.mjs';

const { postgres, runs } = readFlags('bench:fairness', {
  runs: ['runs in the flood, of three turns each', 1000],
});
const { config, heard } = await startWaiters();
const middle = (values) => quantile(values, 0.5);

await bench({ config, postgres }, async (service) => {
  const { key } = await service.send('/v1/keys', { tenant: 'flood', roles: ['submit'] });
  let floodCalls = 0;
  heard.on('flood', () => floodCalls++);
  const timeRun = async () => {
    const before = floodCalls;
    const { ms } = await service.run({ agent: 'waiter', input: 'look other 3' });
    return { ms, overtakenBy: floodCalls - before };
  };
  const alone = (await inParallel(30, timeRun, 1)).slice(15);

  const start = performance.now();
  await inParallel(
    runs,
    () => service.send('/v1/runs', { agent: 'waiter', input: 'look flood 3' }, { key }),
    64,
  );
  const backlog = 3 * runs - floodCalls;
  report('the flood: model calls still to be made once all of it was submitted', backlog);
  const beside = [];
  // Once the flood has nearly drained, a run has nothing to wait behind.
  do beside.push(await timeRun());
  while (floodCalls < 0.8 * 3 * runs);
  await untilNone('runs to end', () => service.count('runs where ended_at is null'));

  report('the flood: seconds until all had ended', (performance.now() - start) / 1000);
  report('another tenant’s run, alone: median ms', middle(alone.map(({ ms }) => ms)));
  report(`the same beside the flood: median ms of ${beside.length}`, middle(beside.map(({ ms }) => ms)));
  report('the same beside the flood: slowest, ms', Math.max(...beside.map(({ ms }) => ms)));
  const overtakenBy = Math.max(...beside.map((run) => run.overtakenBy));
  report('the flood’s model calls during one such run: the most', overtakenBy, { atMost: backlog / 4 });
  report('runs that failed', await service.count(`runs where status = 'failed'`), { atMost: 0 });
});
