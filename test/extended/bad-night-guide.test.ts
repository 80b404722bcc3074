import { expect, test } from '@jest/globals';
import { parse } from 'shell-quote';
import { piped } from '../support/command.js';
import { blocksIn } from '../support/docs.js';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  const like = (tool: string, name: string) => ({
    ...config.tools[tool],
    url: `${outside.url}/tool/${name}`,
  });
  config.tools = {
    refund: like('pay', 'refund'),
    lookup: like('look', 'lookup'),
    close_ticket: like('pay', 'close'),
  };
  config.agents = {
    support: { model: 'small', tools: Object.keys(config.tools), approval: { allow: ['refund'] } },
  };
  config.allowances = { refunds: { tools: { refund: 20 }, per_day: 1000 } };
});

const ORDERS = [1001, 1002, 1003];
const ordersSentTo = (name: string) =>
  outside.hits.flatMap(({ tool, args }) => (tool === name ? args.n : [])).sort();

/** Two runs apologise and complete, and the third waits for an approval. */
async function haveBadNight(): Promise<any[]> {
  outside.tools.lookup = ({ args }) => ({ status: 500, body: `no tracking record for ${args.n}` });
  const runs = [];
  for (const n of ORDERS) {
    const calls = ['refund', 'lookup', 'close_ticket'].map((tool) => use(tool, { n }));
    const task = outside.taskFor(`Order ${n} is late`, ...calls, ({ results }) => answer(results[1]!));
    runs.push(await service.submit(task, { agent: 'support' }));
  }
  for (const run of runs.slice(0, 2)) {
    await approveNext(service, run);
    await service.reach(run, 'completed');
  }
  await service.pending(runs[2]);
  return runs;
}

test('the guide’s commands, given in order, mend every run and do nothing twice', async () => {
  const originals = await haveBadNight();
  const replays = async (): Promise<any[]> =>
    (await service.get('/v1/runs')).data.filter(({ replay_of }: any) => replay_of);
  const printed: string[] = [];

  for (const line of blocksIn('guides/bad-night', 'sh').join('').trim().split('\n')) {
    const latest = (await replays())[0] ?? originals[1];
    const [, ...args] = parse(line.replace('run_…', latest.id)) as string[];
    // What the reader does, or waits for, between two commands.
    if (args[0] === 'replay') delete outside.tools.lookup;
    if (args[0] === 'replay') await service.reach(originals[2], 'cancelled');
    if (args[0] === 'approvals') for (const replay of await replays()) await service.pending(replay);
    if (args[0] === 'pauses')
      await until('the replays to end', async () => (await replays()).every(({ ended_at }) => ended_at));
    const { code, stdout, stderr } = await piped(service, args);
    expect({ line, code, stderr }).toMatchObject({ code: 0 });
    printed.push(stdout + stderr);
  }

  expect((await replays()).map(({ output }) => output).sort()).toEqual(
    ORDERS.map((n) => `lookup did {"n":${n}}`),
  );
  expect(ordersSentTo('refund')).toEqual(ORDERS);
  expect(ordersSentTo('close')).toEqual(ORDERS);
  expect(printed.slice(-4)).toEqual([
    'No run is left to be replayed.\n',
    'Nothing is paused.\n',
    expect.stringMatching(/refunds +day +60 +1000/),
    expect.stringMatching(/refund +reused.*\n.*\n.*lookup +completed/),
  ]);
}, 300_000);
