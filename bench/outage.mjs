// What many runs ask of a tool's endpoint while it is down, and as it comes back. Run with `npm run bench:outage`.
import { setTimeout as sleep } from 'node:timers/promises';
import { bench, busiestSecond, inParallel, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { startModel } from './support/service.mjs';

const { postgres, runs, seconds } = readFlags('bench:outage', {
  runs: ['runs that call the tool', 1000],
  seconds: ['the length of the outage, from its first request', 300],
});

const [refused, served] = [[], []];
const endOfOutage = () => (refused[0] ?? Infinity) + seconds * 1000;
const outside = await startModel(
  ({ messages }) => (messages.some(({ role }) => role === 'tool') ? 'Done.' : ['put', {}]),
  (_body, _request, response) => {
    const isDown = performance.now() < endOfOutage();
    (isDown ? refused : served).push(performance.now());
    response.writeHead(isDown ? 503 : 200).end(isDown ? 'Down' : 'ok');
  },
);
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  tools: { put: { type: 'http', url: `${outside}/put`, description: 'Stores', effect: 'idempotent' } },
  agents: { clerk: { model: 'mock/any', tools: ['put'], approval: { policy: 'auto' } } },
};

await bench({ config, postgres }, async ({ send, count }) => {
  await inParallel(runs, () => send('/v1/runs', { agent: 'clerk', input: 'Store it.' }));
  await untilNone('first requests to come', () => (refused.length > 0 ? 0 : 1));
  await sleep(Math.max(0, endOfOutage() - performance.now()));
  report(
    'runs that were waiting for the endpoint at the end',
    await count('runs where retrying is not null'),
  );
  report('while it was down: requests', refused.length);
  report('while it was down: requests a second', refused.length / seconds, { atMost: 2 });
  report('while it was down: requests in the busiest second', busiestSecond(refused));
  report('the same after its first 10 s', busiestSecond(refused.filter((at) => at > refused[0] + 10_000)));

  await untilNone('runs to end', () => count('runs where ended_at is null'));
  report('once it was back: seconds until its first request', (served[0] - endOfOutage()) / 1000);
  for (const within of [1, 3, 10])
    report(
      `requests within ${within} s of that one`,
      served.filter((at) => at < served[0] + within * 1000).length,
    );
  report('once it was back: requests in the busiest second', busiestSecond(served));
  report('once it was back: seconds until its last request', (served.at(-1) - endOfOutage()) / 1000);
  report('calls that it served', served.length, { atMost: runs });
  report('runs that completed', await count(`runs where status = 'completed'`), { atLeast: runs });
});
