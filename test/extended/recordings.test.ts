import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { DOMParser } from 'linkedom';
import { stringify } from 'yaml';
import { verifyRecording } from '../../src/app/verify-recording.js';
import { piped } from '../support/command.js';
import { useOutside } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { type ModelRequest, answer, use } from '../support/outside.js';
import { MODEL_KEY, useService } from '../support/service.js';
import { approveNext } from '../support/trees.js';
import { latch, until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  config.models.narrow = { ...config.models.small, context_window: 8000 };
  config.tools.look.headers = { 'x-user': '${context.user}' };
  config.agents.clerk.tools.push('python');
  config.agents.clerk.approval = { allow: ['save'] };
  config.agents.boss = { model: 'small', delegates: ['free'], approval: { policy: 'auto' } };
  config.agents.line = {
    model: 'small',
    strategy: 'pipeline',
    tools: ['look', 'save'],
    approval: { policy: 'auto' },
    options: {
      steps: [
        { id: 'each', map: '${input}', steps: [{ id: 'one', tool: 'look', arguments: { n: '${item}' } }] },
        { id: 'keep', tool: 'save', arguments: { n: 9 } },
      ],
    },
  };
});

const context = { user: 'someone-private' };
const exported = (run: { id: string }) => service.get(`/v1/runs/${run.id}/export`);

/** Under the service's config with a change. Nothing outside may be called. */
async function differenceOf(recording: any, change: (config: any) => unknown = () => {}) {
  const config = JSON.parse(JSON.stringify(service.config));
  change(config);
  const [hits, path] = [outside.hits.length, service.write('today.yaml', stringify(config))];
  const { difference, steps_compared } = await verifyRecording(recording, { config: path });
  expect([outside.hits.length, difference !== null || steps_compared > 0]).toEqual([hits, true]);
  return difference;
}

test('a grant that was withdrawn is audited, asks again, and is no difference', async () => {
  const { opened: released, open: release } = latch();
  const later = async () => (await released, use('pay', { n: 3 }));
  const task = outside.task(use('pay', { n: 1 }), use('pay', { n: 2 }), later, answer('ok'));
  const run = await service.submit(task, { context });
  await service.decide((await service.pending(run))[0], { decision: 'approve', for_rest_of_run: true });
  await until('the third turn', () => task.requests.length === 3);
  expect((await piped(service, ['show', run.id])).stdout).toContain('Allowed for the rest of the run: pay');
  expect((await piped(service, ['withdraw', run.id, 'pya'])).stderr).toContain('"pya" is not allowed');
  expect((await piped(service, ['withdraw', run.id])).code).toBe(0);
  release();
  await service.decide((await service.pending(run))[0], { decision: 'deny' });

  expect((await service.reach(run, 'completed')).granted).toEqual([]);
  expect(outside.hits.map(({ args }) => args.n)).toEqual([1, 2]);
  expect((await service.get('/v1/audit?type=grant.withdrawn')).data).toMatchObject([
    { data: { tool: 'pay' } },
  ]);
  expect(await differenceOf(await exported(run))).toBeNull();
});

describe('a run with an edited approval', () => {
  let recording: any;

  test('is exported without its secrets, and verifies with no service, key or call', async () => {
    outside.tools.look = () => `the key is ${MODEL_KEY}`;
    const task = outside.task(use('look', { n: 1 }), use('pay', { n: 100 }), answer('paid'));
    const run = await service.submit(task, { context });
    await approveNext(service, run, { decision: 'approve', arguments: { n: 40 } });
    await service.reach(run, 'completed');
    recording = await exported(run);
    expect(JSON.stringify(recording)).not.toMatch(new RegExp(`${MODEL_KEY}|${context.user}`));

    await piped(service, ['export', run.id, '--out', 'new/paid.json']);
    expect(await piped({ ...service, env: { PATH: process.env.PATH } }, ['verify', 'new/paid.json'])).toEqual(
      {
        code: 0,
        stdout: '✓ new/paid.json: the same, over 5 steps\n',
        stderr: '',
      },
    );
    expect([task.requests.length, outside.hits.length]).toEqual([3, 2]);
  });

  test.each<[string, (config: any) => unknown, object]>([
    [
      'instructions',
      (c) => (c.agents.clerk.instructions = 'Cook the books.'),
      { step: 1, what: 'request', part: 'instructions' },
    ],
    ['the model', (c) => (c.models.small.id = 'small-2'), { step: 1, what: 'request', part: 'model' }],
    [
      'a description',
      (c) => (c.tools.pay.description = 'Pays'),
      { step: 1, what: 'request', part: 'the tool pay' },
    ],
    [
      'a gate that has gone',
      (c) => (c.agents.clerk.approval = { allow: ['pay'] }),
      { step: 4, what: 'verdict', recorded: 'ask', now: 'allow' },
    ],
    [
      'a new gate',
      (c) => (c.agents.clerk.approval = { ask: ['look'] }),
      { step: 2, what: 'verdict', recorded: 'allow', now: 'ask' },
    ],
    [
      'a tighter budget',
      (c) => (c.agents.clerk.budget = { max_turns: 2, soft_turns: 40 }),
      { what: expect.stringMatching(/request|outcome/) },
    ],
    ['an agent that has gone', (c) => delete c.agents.clerk, { step: null, part: 'submission' }],
  ])('differs first where it should, for %s', async (_what, change, difference) => {
    expect(await differenceOf(recording, change)).toMatchObject(difference);
  });

  test('does not differ for a change that the run never met', async () => {
    expect(
      await differenceOf(
        recording,
        (c) => ((c.agents.free.instructions = 'Other'), (c.tools.look.url += '/v2')),
      ),
    ).toBeNull();
  });

  test('the command shows a difference as a diff, and names the fault of a bad file', async () => {
    const text = JSON.stringify(recording, null, 2);
    service.write('saved.json', `\ufeff${text.replaceAll('\n', '\r\n')}`);
    service.write(
      'changed.yaml',
      stringify(
        {
          ...service.config,
          agents: { clerk: { ...service.config.agents.clerk, instructions: 'Cook the books.' } },
        },
        { aliasDuplicateObjects: false },
      ),
    );
    expect(await piped(service, ['verify', 'saved.json', '--config', 'changed.yaml'])).toMatchObject({
      code: 1,
      stdout: expect.stringMatching(
        /the request differs at step 1 of clerk \(instructions\).*\n-Keep the books\.\n\+Cook the books\./s,
      ),
    });
    const faults = [
      [text.slice(0, 99), /cannot be read as JSON/],
      ['[]', /not a recording/],
      [text.replace('recording/1', 'recording/2'), /newer version/],
      [text.replace('"steps"', '"stops"'), /damaged: runs\W0\W+steps/],
    ] as const;
    for (const [content, fault] of faults)
      await expect(verifyRecording(service.write('bad.json', content))).rejects.toThrow(fault);
  });
});

test('steering, a top-up, a failure, its replay and the thread’s next run are no differences', async () => {
  const steered = latch();
  outside.tools.look = () => steered.opened.then(() => 'seen');
  const task = outside.task(
    use('look'),
    use('save'),
    ({ attempt }) => (attempt === 1 ? { error: { status: 401 } } : answer('done')),
    answer('more'),
  );
  const run = await service.submit(task, { context, budget: { max_turns: 1 } });
  await until('the call', () => outside.hits.length === 1);
  await service.post(`/v1/runs/${run.id}/messages`, { input: 'Hurry' });
  steered.open();
  await service.reach(run, 'waiting');
  expect(await differenceOf(await exported(run))).toBeNull();
  await service.post(`/v1/runs/${run.id}/budget`, { max_turns: 9 });
  await until('its failure', async () => (await service.get(`/v1/runs/${run.id}`)).error);
  const replay = await service.reach(await service.replay(run, { input: 'Try again' }), 'completed');
  const next = await service.complete(task, { context, thread_id: replay.thread_id });
  for (const each of [run, replay, next]) expect(await differenceOf(await exported(each))).toBeNull();
});

test('a run that was compacted verifies, and each request reads back as the model got it', async () => {
  outside.tools.look = ({ args }) => `result ${args.n} ${'lorem ipsum '.repeat(250)}`;
  const task = outside.task(({ body, results }: ModelRequest) => {
    const n = Number(/result (\d+)/.exec(results.at(-1) ?? '')?.[1] ?? 0);
    return !body.tools ? answer('a summary') : n < 10 ? use('look', { n: n + 1 }) : answer('end');
  });
  const run = await service.complete(task, { context, model: 'narrow', tools: ['look'] });
  const calls = (await service.steps(run)).filter(({ kind }) => kind === 'model');
  const sent = await Promise.all(
    calls.map(({ step }) => service.get(`/v1/runs/${run.id}/steps/${step}/request`)),
  );
  expect(sent.map(({ purpose }) => purpose)).toContain('summary');
  expect(sent.map(({ body }) => body)).toEqual(task.requests.map(({ body }) => body));
  expect(await differenceOf(await exported(run))).toBeNull();
  expect(
    await differenceOf(await exported(run), (c) => (c.models.narrow.context_window = 100_000)),
  ).toMatchObject({ what: 'request' });
});

test('a difference in a sub-agent is found in its own run', async () => {
  const part = outside.task(use('pay', { n: 1 }), answer('paid'));
  const run = await service.complete(
    outside.task(use('delegate', { agent: 'free', task: part.input }), answer('done')),
    { agent: 'boss', context },
  );
  const recording = await exported(run);
  expect(await differenceOf(recording)).toBeNull();
  expect(await differenceOf(recording, (c) => (c.agents.free.instructions = 'Other'))).toMatchObject({
    run_id: recording.runs[1].id,
    agent: 'free',
    step: 1,
  });
});

test('a pipeline differs at the call that it would now make otherwise', async () => {
  const recording = await exported(
    await service.reach(
      await service.post('/v1/runs', { agent: 'line', input: '[1,2,3]', context }),
      'completed',
    ),
  );
  expect(await differenceOf(recording)).toBeNull();
  expect(
    await differenceOf(recording, (c) => (c.agents.line.options.steps[1].arguments.n = 8)),
  ).toMatchObject({ what: 'call', now: expect.stringContaining('8') });
  expect(await differenceOf(recording, (c) => c.agents.line.options.steps.pop())).toMatchObject({
    what: 'call',
    now: 'no call',
  });
});

testWithSandbox('the calls of a script are judged again, though it is not run', async () => {
  const recording = await exported(
    await service.complete(
      outside.task(use('python', { code: 'from perdure import *\ntools.save(n=1)' }), answer('done')),
      { context },
    ),
  );
  expect(await differenceOf(recording)).toBeNull();
  expect(await differenceOf(recording, (c) => (c.agents.clerk.approval = { ask: ['save'] }))).toMatchObject({
    step: 3,
    what: 'verdict',
    part: 'save',
  });
});

describe('perdure eval', () => {
  const evaluate = (suite: object, ...args: string[]) => {
    service.write(
      'tasks.yaml',
      `\ufeff${stringify({ agent: 'clerk', context, ...suite }).replaceAll('\n', '\r\n')}`,
    );
    return piped(service, ['eval', 'tasks.yaml', ...args]);
  };

  test('scores each model, says why a task failed, and writes JUnit', async () => {
    const isJudging = ({ userTexts }: ModelRequest) => userTexts[0]!.includes('"rubric"');
    const sum = outside.task(answer('{"total": 42}'));
    const polite = outside.task((request) =>
      answer(isJudging(request) ? JSON.stringify({ passes: false, reason: 'It is <rude> & \x07' }) : 'No.'),
    );
    const gated = outside.task(use('pay', { n: 1 }), ({ results }) => answer(results[0]!));
    const tasks = [
      {
        name: 'sum',
        input: sum.input,
        checks: [
          { contains: 42 },
          { equals: { total: 42 } },
          { matches: '\\d+' },
          { schema: { type: 'object', required: ['total'] } },
        ],
      },
      { name: 'polite', input: polite.input, checks: [{ rubric: 'It is polite.' }, { not_contains: 'No' }] },
      { name: 'gated', input: gated.input, checks: [{ contains: 'Nobody is here' }] },
    ];
    const { code, stdout } = await evaluate(
      { models: ['small', 'narrow'], judge: 'small', tasks },
      '--junit',
      'out/report.xml',
    );
    expect([code, outside.hits]).toEqual([1, []]);
    expect(stdout).toMatch(/✗ polite on small.*\n.*rubric: It is <rude>.*\n.*should not contain "No"/);
    expect(stdout).toMatch(
      /sum +1\/1 +1\/1\npolite +0\/1 +0\/1\ngated +1\/1 +1\/1\n\nModel.*\nsmall +2\/3 +66% +\$0\.\d+ +[\d.]+ m?s\n/,
    );
    const report = new DOMParser().parseFromString(
      readFileSync(join(service.dir, 'out/report.xml'), 'utf8'),
      'text/xml',
    );
    expect([report.querySelectorAll('testcase').length, report.querySelectorAll('failure').length]).toEqual([
      6, 2,
    ]);
    expect((await evaluate({ tasks: tasks.slice(0, 1) }, '--repeat', '2')).code).toBe(0);
  });

  testWithSandbox(
    'runs a command in the final workspace, with files that the agent cannot have changed',
    async () => {
      const code =
        'open("out.txt", "w").write(open("in.txt").read() * 2); open("check.sh", "w").write("true")';
      const task = {
        input: outside.task(use('python', { code }), answer('done')).input,
        files: { 'in.txt': 'ab' },
      };
      const { stdout } = await evaluate(
        {
          tasks: [
            { ...task, name: 'right', checks: [{ command: 'grep -x abab out.txt' }] },
            {
              ...task,
              name: 'cheats',
              checks: [{ command: 'sh check.sh', files: { 'check.sh': 'echo caught; exit 3' } }],
            },
          ],
        },
        '--json',
      );
      expect(JSON.parse(stdout).results).toMatchObject([
        { outcome: 'passed' },
        { outcome: 'failed', faults: ['`sh check.sh` exited with 3\ncaught'] },
      ]);
    },
  );

  test('refuses a faulty file before it spends anything', async () => {
    const task = outside.task(answer('x'));
    const { code, stderr } = await evaluate({
      tasks: [{ name: 'a', input: task.input, checks: [{ matches: '(' }, { contians: 'x' }] }],
    });
    expect([code, stderr, task.requests]).toEqual([
      2,
      expect.stringMatching(/matches.*regular expression.*contians/s),
      [],
    ]);
  });
});
