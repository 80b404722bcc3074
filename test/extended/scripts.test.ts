import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from '@jest/globals';
import { blocksIn } from '../support/docs.js';
import { useOutside } from '../support/hooks.js';
import { testWithSandbox as test } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { summariesOf } from '../support/summaries.js';
import { approveNext, fileOf, json } from '../support/trees.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  config.tools.lookup = config.tools.look;
  const tools = ['python', 'look', 'lookup', 'save', 'pay', 'read_file'];
  config.agents.clerk = {
    model: 'small',
    tools,
    delegates: ['assistant'],
    max_parallel_calls: 1,
    approval: { deny: ['save'] },
  };
  config.agents.assistant = { model: 'small', tools: ['write_file'] };
  config.agents.online = {
    ...config.agents.clerk,
    network: { allow: ['example.invalid'] },
    approval: { policy: 'auto' },
  };
  config.agents.ordered = {
    ...config.agents.clerk,
    approval: { policy: 'auto' },
    tool_graph: { start: ['look'], next: { look: ['pay'] } },
  };
});

const python = (code: string, more = {}) =>
  use('python', { code: `from perdure import *\n${code}`, ...more });
const script = (code: string, more = {}) => outside.task(python(code, more), answer('done'));
const sent = () => outside.hits.map(({ tool, args }) => `${tool} ${args.n}`);
const untilSuspended = (run: any) =>
  until('the script to end', async () => {
    const { raw } = await (await service.temporal()).workflow.getHandle(run.id).describe();
    return !raw.pendingActivities?.length;
  });

test('200 calls take one run of the script and one turn, and each is a step', async () => {
  const task = script('print(sum(len(tools.look(n=n)) > 0 for n in range(200)))');
  const run = await service.complete(task);
  expect(sent()).toEqual(Array.from({ length: 200 }, (_, n) => `look ${n}`));
  expect([task.requests.length, task.last.results]).toEqual([2, ['200']]);
  const steps = await service.steps(run);
  expect(steps.map(({ step }) => step)).toEqual(Array.from({ length: 203 }, (_, n) => n + 1));
  expect(steps.filter(({ caller_step, status }) => caller_step === 2 && status === 'completed')).toHaveLength(
    200,
  );
  expect(
    (await service.events(run)).filter(({ type, data }) => type === 'tool.started' && data.step === 2),
  ).toHaveLength(1);
  expect((await summariesOf(service, run)).slice(2, 5)).toEqual(['2: python', '3: look', '4: look']);
});

test('the example of the docs runs', async () => {
  const helper = outside.task(use('write_file', { path: 'lost.txt', content: '' }), answer('written'));
  outside.tools.look = () => JSON.stringify({ name: helper.input });
  const task = outside.task(
    use('python', { code: `${blocksIn('guides/sub-agents', 'python')[0]}print(len(rows), note)` }),
    answer('done'),
  );
  const run = await service.complete(task);
  expect(task.last.results).toEqual([
    expect.stringMatching(/^\[.* were not kept.*: lost\.txt\..*\]\n50 written$/),
  ]);
  expect(await fileOf(service, run, 'lost.txt')).toBeUndefined();
});

test('a script that waited for an approval runs again, and changes its files and makes its calls once', async () => {
  const task = script(
    'open("log", "a").write("ran\\n")\nprint(tools.look(n=1), tools.pay(n=2), tools.look(n=1))',
  );
  const run = await service.submit(task);
  await service.pending(run);
  await untilSuspended(run);
  expect((await service.steps(run))[1]).toMatchObject({ status: 'running', attempts: 1 });
  await approveNext(service, run, { decision: 'approve', arguments: { n: 3 } });
  await service.reach(run, 'completed');
  expect([sent(), await fileOf(service, run, 'log')]).toEqual([['look 1', 'pay 3', 'look 1'], 'ran\n']);
  expect(task.last.results).toEqual(['look did {"n":1} pay did {"n":3} look did {"n":1}']);
});

test('a call that differs when the script runs again is an error, and so is every call after it', async () => {
  const task = script(
    'import time\nfor n in (time.time(), 1):\n  try: tools.pay(n=n)\n  except ToolError as e: print(e)',
  );
  const run = await service.submit(task);
  await service.pending(run);
  await untilSuspended(run);
  await approveNext(service, run);
  await service.reach(run, 'completed');
  expect([
    outside.hits.length,
    task.last.results[0]!.match(/not the one that it made before/g)?.length,
  ]).toEqual([1, 2]);
});

test('the error for a call that differs says that the approved call was made, with its result', async () => {
  const task = script('import time\ntools.pay(n=time.time())');
  const run = await service.submit(task);
  await service.pending(run);
  await untilSuspended(run);
  await approveNext(service, run);
  await service.reach(run, 'completed');
  expect(task.last.results[0]).toMatch(
    /already made.*"tool":"pay".*"outcome":"completed","result":"pay did/s,
  );
});

test('the files that a script’s sub-agent changed are named as not kept', async () => {
  const helper = outside.task(use('write_file', { path: 'report.md', content: 'x' }), answer('written'));
  const task = script(`assert agent(${JSON.stringify(helper.input)}) == "written"`);
  await service.complete(task);
  expect(task.last.results[0]).toMatch(/^\[The sub-agent.*not kept.*: report\.md\./);
});

test('what cannot be called raises an error that says why, and results come whole', async () => {
  outside.tools.look = ({ args }) =>
    args.n === 1 ? 'é'.repeat(100_000) : { status: 400, body: 'no such row' };
  const helper = outside.task(json({ total: 3 }));
  const task = script(`
for call in (lambda: tools.save(n=1), lambda: tools.look(n="x"), lambda: tools.look(n=2), lambda: tools.nope(), lambda: tools.read_file(path="f"),
             lambda: tools["agent.act"](task="x"), lambda: tools.look.map([{}] * 1001), lambda: tools.look(n="x" * 9_000_000)):
  try: call()
  except ToolError as e: print(str(e).replace("\\n", " "))
print(len(tools.look(n=1)), agent("${helper.input}", output_schema={"type": "object"})["total"])
print([type(each).__name__ for each in tools.look.map([{"n": 2}, {"n": 1}], return_errors=True)])`);
  await service.complete(task);
  expect(task.last.results[0]!.split('\n')).toEqual(
    [
      /a rule denies/,
      /arguments are invalid/,
      /no such row/,
      /no tool named "nope"/,
      /uses the workspace/,
      /no tool named/,
      /at most 1000/,
      /8 MiB/,
      /^100000 3$/,
      /'ToolError', 'Result'/,
    ].map((words) => expect.stringMatching(words)),
  );
});

test('a script that can reach the network cannot make calls', async () => {
  const task = script('tools.look(n=1)');
  await service.complete(task, { agent: 'online' });
  expect([task.last.results[0], sent()]).toEqual([
    expect.stringMatching(/could not safely be run again/),
    [],
  ]);
});

test('a script is no way round a tool graph', async () => {
  const task = outside.task(
    {
      calls: [
        ...python('print(tools.pay.map([{"n": 1}], return_errors=True)); tools.look(n=2)').calls!,
        ['pay', { n: 3 }],
        ['pay', { n: 4 }],
      ],
    },
    answer('done'),
  );
  await service.complete(task, { agent: 'ordered' });
  expect(sent()).toEqual(['look 2', 'pay 3']);
});

test('the time that a script waits for a call is not its own', async () => {
  outside.tools.look = () => sleep(3500, 'slow');
  const task = script('print(tools.look())', { timeout_s: 3 });
  await service.complete(task);
  expect(task.last.results).toEqual(['slow']);
});

test('a replay takes up a script’s call that may have gone out, and one from a script’s call redoes only the rest', async () => {
  outside.tools.pay = never;
  const task = outside.task(
    python('tools.look(n=1); print(tools.pay(n=2)); tools.look(n=3)'),
    use('look', { n: 4 }),
    answer('done'),
  );
  const run = await service.submit(task);
  await approveNext(service, run);
  await until('the call', () => outside.hits.length === 2);
  await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
  const replay = await service.replay(run);
  expect((await approveNext(service, replay, { decision: 'done', result: 'paid' })).kind).toBe(
    'unknown_outcome',
  );
  await service.reach(replay, 'completed');
  expect([sent(), task.last.results[0]]).toEqual([['look 1', 'pay 2', 'look 3', 'look 4'], 'paid']);

  const third = (await service.steps(replay)).find((step) => step.arguments?.n === 3);
  await service.reach(await service.replay(replay, { from_step: third.step }), 'completed');
  expect([sent().slice(4), task.last.results[0]]).toEqual([['look 3', 'look 4'], 'paid']);
});

test('a stray signal about calls is ignored', async () => {
  const run = await service.submit(outside.task(use('pay'), answer('done')));
  await service.pending(run);
  const workflow = (await service.temporal()).workflow.getHandle(run.id);
  for (const junk of ['x', [1, 2, 99], [-1], null]) await workflow.signal('innerCalls', junk);
  await approveNext(service, run);
  await service.reach(run, 'completed');
  expect(outside.hits).toHaveLength(1);
});
