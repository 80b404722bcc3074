// How fast and how safe a backtest of many runs is. Run with `npm run bench:backtest`.
import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { bench, inParallel, readFlags, untilNone } from './support/installation.mjs';
import { report } from './support/report.mjs';
import { median, startModel } from './support/service.mjs';

const { postgres, runs, turns } = readFlags('bench:backtest', {
  runs: ['runs', 1000],
  turns: ['turns in each', 10],
});
const PRICE = { input: 2, output: 10 };
const OUTPUT_TOKENS = 20;
const NEW_INSTRUCTIONS = 'Be generous.';

const seen = { models: 0, reads: 0, effects: 0, billedUsd: 0 };
const outside = await startModel(
  ({ messages }) => {
    seen.models++;
    const turn = messages.filter(({ role }) => role === 'assistant').length + 1;
    const job = Number(/Job (\d+)/.exec(JSON.stringify(messages))[1]);
    if (turn === turns) return 'Done.';
    const isGenerous = messages[0].content.includes(NEW_INSTRUCTIONS) && job % 10 === 0;
    return turn % 3 === 0 ? ['pay', { amount: isGenerous ? 900 : job % 100 }] : ['look', { amount: turn }];
  },
  (_body, request, response) =>
    response.end(`Result ${seen[request.url === '/pay' ? 'effects' : 'reads']++}`),
  ({ messages, tools }) => {
    const prompt_tokens = Math.ceil(JSON.stringify([messages, tools]).length / 4);
    seen.billedUsd += (prompt_tokens * PRICE.input + OUTPUT_TOKENS * PRICE.output) / 1e6;
    return { prompt_tokens, completion_tokens: OUTPUT_TOKENS };
  },
);
const tool = (name, effect) => ({
  type: 'http',
  url: `${outside}/${name}`,
  description: 'Works',
  effect,
  parameters: { type: 'object', properties: { amount: { type: 'number' } } },
});
const clerk = {
  model: 'small',
  instructions: 'Keep the books.',
  tools: ['look', 'pay'],
  approval: { policy: 'auto' },
};
const config = {
  providers: { mock: { type: 'openai', base_url: `${outside}/v1` } },
  models: { small: { provider: 'mock', id: 'small', max_output_tokens: 500, price: PRICE } },
  tools: { look: tool('look', 'read'), pay: tool('pay', 'external') },
  agents: { clerk, bystander: clerk },
};

/** How much of each kind of request has come since the returned function was made. */
function counting() {
  const before = { ...seen };
  return (kind) => seen[kind] - before[kind];
}

await bench({ config, postgres }, async (service) => {
  const { send, count } = service;
  const start = (fields) => send('/v1/backtests', { agent: 'clerk', limit: runs, ...fields });
  const look = ({ id }, wait = 0) => send(`/v1/backtests/${id}?limit=0&wait=${wait}`);
  const doneIn = ({ summary }) => Object.values(summary).reduce((a, b) => a + b);
  const memoryMb = () =>
    Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${service.pid}/status`, 'utf8'))[1]) / 1024;
  const timeRealRuns = async () =>
    median(
      await inParallel(5, async () => (await service.run({ agent: 'bystander', input: 'Job 1' })).ms, 1),
    );

  let began = Date.now();
  await inParallel(runs, (job) => service.run({ agent: 'clerk', input: `Job ${job}` }), 50);
  const firstMs = Date.now() - began;
  const firstUsd = seen.billedUsd;
  report(`seconds that ${runs} runs of ${turns} turns first took, 50 at a time`, firstMs / 1000);
  await untilNone('runs to index', () => count('run_words_backlog'));

  const rule = (minimum) => [{ tool: 'pay', when: { amount: { minimum } } }];
  const approval = { policy: 'auto', ask: rule(80), deny: rule(95) };
  const policy = { candidate: { agents: { clerk: { ...clerk, approval } } }, budget: { max_usd: 0 } };
  let since = counting();
  began = Date.now();
  const judged = await look(await start(policy), 3600);
  const policyMs = Date.now() - began;
  report('a new policy: seconds', policyMs / 1000);
  report('a new policy: times as fast as they first ran', firstMs / policyMs, { atLeast: 5 });
  report('a new policy: runs compared', judged.summary.same + judged.summary.changed, { atLeast: runs });
  report('a new policy: runs changed', judged.summary.changed);
  report('a new policy: model calls', since('models'), { atMost: 0 });
  report('a new policy: tool requests', since('reads') + since('effects'), { atMost: 0 });

  report('ms for a real run, alone', await timeRealRuns());
  for (const [name, fields] of [
    ['a new policy', policy],
    ['new instructions', { instructions: NEW_INSTRUCTIONS, budget: { max_usd: 100 } }],
  ]) {
    const beside = await start(fields);
    await sleep(500);
    report(`ms for a real run, beside a backtest of ${name}`, await timeRealRuns());
    await service.call(`/v1/backtests/${beside.id}/cancel`, {});
    await look(beside, 600);
  }

  // The cap is too low for all of the runs, so that it is reached.
  const cap = Number((0.9 * firstUsd).toFixed(2));
  since = counting();
  const backtest = await start({ instructions: NEW_INSTRUCTIONS, budget: { max_usd: cap } });
  await untilNone('runs before the crash', async () => runs / 10 - doneIn(await look(backtest)));
  await service.kill('SIGKILL');
  await service.start();
  const memory = [];
  let now;
  do {
    now = await look(backtest, 1);
    memory.push({ done: now.summary.same + now.summary.changed, mb: memoryMb() });
  } while (now.ended_at === null);
  const mbWithin = (from, to) =>
    median(memory.filter(({ done }) => done >= from * runs && done <= to * runs).map(({ mb }) => mb));
  report('new instructions: runs compared', now.summary.same + now.summary.changed);
  report('new instructions: runs changed', now.summary.changed);
  report('new instructions: runs that the cap did not reach', now.summary.not_run, { atLeast: 1 });
  report('new instructions: runs that failed', now.summary.failed, { atMost: 0 });
  report('new instructions: outside effects', since('effects'), { atMost: 0 });
  report('new instructions: billed through a kill -9, over the cap', since('billedUsd') / cap, { atMost: 1 });
  report('new instructions: reported, over the cap', now.cost_usd / cap, { atMost: 1 });
  report('new instructions: MB of memory at 30 to 45% of the runs', mbWithin(0.3, 0.45));
  report('new instructions: memory from 75% on, over that', mbWithin(0.75, 1) / mbWithin(0.3, 0.45), {
    atMost: 1.15,
  });
});
