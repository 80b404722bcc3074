// Whether a pause stops busy runs by the time of its reply. Run with `npm run bench:pause`.
import { setTimeout as sleep } from 'node:timers/promises';
import { bench, inParallel, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { startModel } from './support/service.mjs';

const { postgres, runs, rounds } = readFlags('bench:pause', {
  runs: ['busy runs', 200],
  rounds: ['pauses, one after another', 5],
});

/** When each request reached the model or a tool. */
const arrivals = [];
let isOver = false;
const outside = await startModel(
  ({ messages }) => {
    const number = arrivals.push(Date.now());
    // A read takes another way through the worker than a write does.
    return isOver ? 'Done.' : [messages.length % 4 < 2 ? 'look' : 'put', { number }];
  },
  (_body, _request, response) => response.end(`Request ${arrivals.push(Date.now())}`),
);
const tool = (effect) => ({
  type: 'http',
  url: `${outside}/tool`,
  description: 'Works',
  effect,
  parameters: { type: 'object', properties: { number: { type: 'number' } } },
});
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  tools: { look: tool('read'), put: tool('idempotent') },
  agents: {
    clerk: {
      model: 'mock/any',
      tools: ['look', 'put'],
      approval: { policy: 'auto' },
      budget: { max_turns: 1000, soft_turns: 1000 },
    },
  },
};

await bench({ config, postgres, workers: postgres ? 2 : 0 }, async (service) => {
  const { send, query, count } = service;
  // Each claim on a step raises its epoch.
  const claims = async () => Number((await query('select sum(epoch) as claims from steps'))[0].claims);
  await inParallel(runs, () => send('/v1/runs', { agent: 'clerk', input: 'Work.' }));
  await untilNone('runs to start', () => count(`runs where status = 'queued'`));

  const results = [];
  while (results.length < rounds) {
    const busyFrom = arrivals.length;
    await untilNone('requests to be made', () => busyFrom + 2 * runs - arrivals.length, 10);
    const start = Date.now();
    const { id } = await send('/v1/pauses', {});
    const repliedAt = Date.now();
    const claimed = await claims();
    await untilNone('runs to stop', () => count(`runs where status <> 'waiting'`));
    await sleep(2000);
    const inFlight = arrivals.filter((at) => at > repliedAt);
    results.push({
      replyMs: repliedAt - start,
      started: Math.max((await claims()) - claimed, await count(`steps where started_at > ${repliedAt}`)),
      unclaimed: Math.max(0, arrivals.length - claimed),
      inFlight: inFlight.length,
      lastMs: (inFlight.at(-1) ?? repliedAt) - repliedAt,
    });
    await send(`/v1/pauses/${id}`, undefined, { method: 'DELETE' });
  }
  isOver = true;
  await untilNone('runs to end', () => count('runs where ended_at is null'));

  const worst = (field) => Math.max(...results.map((result) => result[field]));
  report(`steps that started after a pause’s reply: the most of ${rounds} pauses`, worst('started'), {
    atMost: 0,
  });
  report('requests beyond the steps that had started by the reply', worst('unclaimed'), { atMost: 0 });
  report('ms until the reply: the slowest', worst('replyMs'));
  report('requests of steps in flight that arrived after the reply: the most', worst('inFlight'));
  report('ms from the reply to the last of those', worst('lastMs'));
  report('runs that completed afterwards', await count(`runs where status = 'completed'`), { atLeast: runs });
});
