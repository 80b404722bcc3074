import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { blocksIn } from '../support/docs.js';
import { useDirected } from '../support/directed.js';
import { testWithSandbox } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { approveNext, fileOf } from '../support/trees.js';
import { never, until } from '../support/until.js';

const { outside, service, make, start, pipeline, planOf, write, sent } = useDirected();

describe('a pipeline', () => {
  test('passes values through conditions, branches, a gate and a question', async () => {
    outside.tools.look = ({ args }) =>
      args.n === 1 ? JSON.stringify({ score: 5, kind: 'complaint' }) : { status: 404, body: 'gone' };
    const agent = await pipeline(
      [
        { id: 'review', tool: 'look', arguments: { n: '${input.n}' } },
        ...parse(blocksIn('guides/pipelines', 'yaml')[1]!),
        { id: 'skipped', unless: { 'steps.review.score': 5 }, tool: 'pay' },
        { id: 'untyped', when: { 'steps.skipped.score': { minimum: 0 } }, tool: 'pay' },
        { id: 'missing', tool: 'look', arguments: { n: 2 }, on_error: 'continue' },
        {
          id: 'both',
          parallel: {
            gate: [{ id: 'g', approve: 'Offer ${steps.escalate}?', value: 10 }],
            other: [{ id: 'p', tool: 'pay', arguments: { n: '${context.n}' } }],
          },
        },
      ],
      { output: { both: '${steps.both}', error: '${errors.missing}', none: '${steps.skipped}' } },
    );
    const run = await start(agent, '{"n": 1}', { context: { n: 7 } });
    await approveNext(service, run, { decision: 'answer', answer: 'a refund' });
    await until('the other branch, while the gate is shut', () => sent().includes('pay 7'));
    expect((await approveNext(service, run, { decision: 'approve', arguments: { value: 8 } })).detail).toBe(
      'Offer a refund?',
    );
    expect((await service.reach(run, 'completed')).output).toEqual({
      both: { gate: 8, other: 'pay did {"n":7}' },
      error: expect.stringMatching(/404.*gone/s),
      none: null,
    });
    expect(sent()).toEqual(['look 1', 'look 2', 'pay 7']);
    expect((await planOf(run)).steps).toEqual(
      expect.arrayContaining([
        { id: 'skipped', skipped: 1 },
        { id: 'both/gate/g', running: 0, completed: 1 },
      ]),
    );
  });

  testWithSandbox('keeps a value text in a command and in code', async () => {
    const nasty = `a b'; touch x; '"$(touch x)\`touch x\` \\ \n\${input} é😀`;
    const agent = await pipeline([
      { id: 'sh', tool: 'shell', arguments: { command: 'printf %s ${input} > sh.txt' } },
      { id: 'py', tool: 'python', arguments: { code: 'open("py.txt", "w").write(${input})' } },
    ]);
    const run = await service.reach(await start(agent, nasty), 'completed');
    expect(await Promise.all(['sh.txt', 'py.txt', 'x'].map((path) => fileOf(service, run, path)))).toEqual([
      nasty,
      nasty,
      undefined,
    ]);
  });

  test('maps 1,000 items in order, and killed halfway repeats none that had finished', async () => {
    let [open, most] = [0, 0];
    let isStalled = true;
    outside.tools.look = async ({ args }) => {
      most = Math.max(most, ++open);
      if (isStalled && args.n >= 500) await never();
      open -= 1;
      return `#${args.n}`;
    };
    const items = Array.from({ length: 1000 }, (_, n) => n);
    const run = await start(
      await pipeline([
        {
          id: 'all',
          map: '${input}',
          concurrency: 6,
          steps: [{ id: 'one', tool: 'look', arguments: { n: '${item}' } }],
        },
      ]),
      JSON.stringify(items),
    );
    await until('half of them', async () => (await planOf(run))?.steps[1]?.completed === 500, 100_000);
    await service.kill();
    [isStalled, open] = [false, 0];
    await service.start();
    expect((await service.reach(run, 'completed')).output).toEqual(items.map((n) => `#${n}`));
    expect(
      outside.hits
        .map(({ args }) => args.n)
        .filter((n) => n < 500 || n > 505)
        .sort((a, b) => a - b),
    ).toEqual(items.filter((n) => n < 500 || n > 505));
    expect(most).toBeLessThanOrEqual(6);
    const { historyLength, raw } = await (await service.temporal()).workflow.getHandle(run.id).describe();
    expect(historyLength).toBeLessThan(9000);
    expect(raw.workflowExecutionInfo!.firstRunId).not.toBe(raw.workflowExecutionInfo!.execution!.runId);
  }, 200_000);

  test('fails at a step, and a replay under a mended pipeline makes only that one again', async () => {
    outside.tools.pay = ({ args }) => (args.n === 2 ? { status: 400, body: 'too much' } : 'paid');
    const steps = (n: number) =>
      [1, n, 3].map((n, index) => ({ id: `s${index}`, tool: 'pay', arguments: { n } }));
    const agent = await pipeline(steps(2));
    const run = await service.reach(await start(agent), 'failed');
    expect(run.error).toEqual({ code: 'step_failed', message: expect.stringMatching(/^s1: .*too much/s) });
    await service.request('PUT', `/v1/agents/${agent}`, {
      base: 'base',
      strategy: 'pipeline',
      options: { steps: steps(20) },
    });
    const replay = await service.reach(await service.replay(run), 'completed');
    expect([sent(), replay.agent_version]).toEqual([['pay 1', 'pay 2', 'pay 20', 'pay 3'], 2]);

    await service.reach(
      await service.replay(replay, {
        from_step: (await service.steps(replay)).findLast(({ key }) => key === 's2').step,
        effects: 'repeat',
      }),
      'completed',
    );
    expect(sent().slice(4)).toEqual(['pay 3']);
  });

  test('a step that was abandoned in doubt is asked about again in the replay, under its own key', async () => {
    outside.tools.pay = () => (outside.hits.length === 1 ? { status: 504 } : 'paid');
    const run = await start(await pipeline([{ id: 'pay', tool: 'pay' }]));
    await approveNext(service, run, { decision: 'abandon' });
    const replay = await service.replay(await service.reach(run, 'failed'));
    expect((await approveNext(service, replay, { decision: 'retry' })).kind).toBe('unknown_outcome');
    await service.reach(replay, 'completed');
    expect(new Set(outside.hits.map(({ headers }) => headers['idempotency-key'])).size).toBe(1);
  });

  test('a sub-agent that failed goes on from its last step in the replay, and reads what the run was sent', async () => {
    const task = outside.task(use('look'), ({ attempt }) =>
      attempt === 1 ? { error: { status: 400 } } : answer('mended'),
    );
    const run = await service.reach(
      await start(await pipeline([{ id: 'work', agent: 'coder' }]), task.input),
      'failed',
    );
    const replay = await service.reach(await service.replay(run, { input: 'Try again' }), 'completed');
    expect([replay.output, outside.hits.length, task.last.userTexts]).toEqual([
      'mended',
      1,
      [task.input, 'Try again'],
    ]);
  });

  test('a sub-agent that ran out of its slice goes on under a larger one, and does not pay again', async () => {
    const task = outside.task({ ...use('pay'), outputTokens: 1000 }, answer('paid'));
    const draft = (max_usd: number) => ({
      base: 'base',
      strategy: 'pipeline',
      delegates: ['payer'],
      options: { steps: [{ id: 'work', agent: 'payer', max_usd }] },
    });
    await service.request('PUT', '/v1/agents/sliced', draft(0.015));
    const run = await service.reach(await start('sliced', task.input), 'failed');
    await service.request('PUT', '/v1/agents/sliced', draft(1));
    await service.reach(await service.replay(run), 'completed');
    expect([outside.hits.length, task.requests.length]).toEqual([1, 2]);
  });

  testWithSandbox.each([
    ['a call', { tool: 'pay', arguments: { n: 2 } }, ['pay 2']],
    [
      'a script',
      { tool: 'python', arguments: { code: 'from perdure import tools\ntools.look(n=1); tools.pay(n=2)' } },
      ['look 1', 'pay 2'],
    ],
  ])('from_step at %s that a replay took up does it afresh, under a new key', async (_, step, calls) => {
    const draft = { base: 'base', strategy: 'pipeline', approval: { ask: ['pay'] } };
    const run = await start(await make('pipeline', { steps: [{ id: 'it', ...step }] }, draft));
    await service.pending(run);
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    const finish = async (replay: any) => (
      await approveNext(service, replay),
      service.reach(replay, 'completed')
    );
    const replay = await finish(await service.replay(run));
    const from_step = (await service.steps(replay)).findLast(({ key }) => key === 'it').step;
    await finish(await service.replay(replay, { from_step, effects: 'repeat' }));
    expect(sent()).toEqual([...calls, ...calls]);
    expect(new Set(outside.hits.map(({ headers }) => headers['idempotency-key'])).size).toBe(sent().length);
  });

  test('with no model call, still stops at its working time', async () => {
    outside.tools.look = () => sleep(20, 'ok');
    const agent = await pipeline([1, 2].map((n) => ({ id: `s${n}`, tool: 'look', arguments: { n } })));
    const run = await start(agent, 'go', { budget: { max_working_time: '10ms' } });
    expect((await service.reach(run, 'waiting')).budget_shortfall.limit).toBe('max_working_time');
    expect(sent()).toEqual(['look 1']);
    await service.post(`/v1/runs/${run.id}/budget`, { max_working_time: null });
    await service.reach(run, 'completed');
    const failing = await start(agent, 'go', { budget: { max_working_time: '10ms', on_exceeded: 'fail' } });
    expect((await service.reach(failing, 'failed')).error.code).toBe('budget_exceeded');
  });

  test('retries until its check passes, and stops when the same failure comes back', async () => {
    const [step] = parse(blocksIn('guides/pipelines', 'yaml')[2]!);
    step.retry_until.arguments.command = 'cat n; echo " took $RANDOM ms"; test $(cat n) = 3';
    const agent = await pipeline([step]);
    const counting = (next: (last: number) => number) =>
      outside.task(
        ({ userTexts }) => write('n', String(next(Number(/said: (\d)/.exec(userTexts[0]!)?.[1] ?? 0)))),
        answer('tried'),
      );
    const run = await service.reach(await start(agent, counting((last) => last + 1).input), 'completed');
    expect(await fileOf(service, run, 'n')).toBe('3');
    const stuck = await service.reach(
      await start(agent, counting((last) => (last === 1 ? 2 : 1)).input),
      'failed',
    );
    expect(stuck.error).toEqual({ code: 'same_failure', message: expect.stringMatching(/attempt 3/) });
  });

  test('a message reaches the sub-agent that is working, and the thread’s next run reads the answer', async () => {
    let release = (_: string) => {};
    outside.tools.look = () => new Promise((resolve) => (release = resolve));
    const task = outside.task(use('look'), answer('the result'));
    const run = await start(await pipeline([{ id: 'work', agent: 'coder' }]), task.input);
    await until('the call', () => outside.hits.length === 1);
    await service.post(`/v1/runs/${run.id}/messages`, { input: 'Be brief' });
    release('ok');
    await service.reach(run, 'completed');
    expect(task.last.userTexts).toEqual([task.input, 'Be brief']);

    const next = outside.task(answer('ok'));
    await service.complete(next, { thread_id: run.thread_id });
    expect(
      next.last.messages
        .slice(1)
        .map(({ content }) => content)
        .join('|'),
    ).toMatch(/Be brief\|the result\|task/);
  });
});

describe('steps of a pipeline that edit one file side by side', () => {
  async function edit(versions: string[], more = {}) {
    const tasks = versions.map((text) => outside.task(write('f.txt', text), answer('ok')).input);
    const agent = await pipeline([
      {
        id: 'each',
        map: '${input.tasks}',
        concurrency: 2,
        steps: [{ id: 'edit', agent: 'coder', task: '${item}', ...more }],
      },
    ]);
    return start(agent, JSON.stringify({ tasks }), { files: { 'f.txt': 'a\nb\nc\n' } });
  }

  test('both have their changes kept if they are to different lines', async () => {
    const run = await service.reach(await edit(['A\nb\nc\n', 'a\nb\nC\n']), 'completed');
    expect(await fileOf(service, run, 'f.txt')).toBe('A\nb\nC\n');
  });

  test('fail the run if they change the same line', async () => {
    const { error } = await service.reach(await edit(['A\nb\nc\n', 'X\nb\nc\n']), 'failed');
    expect(error).toEqual({ code: 'merge_conflict', message: expect.stringContaining('f.txt') });
  });

  test('get past a conflict in a replay from the step that the error names', async () => {
    const run = await service.reach(await edit(['A\nb\nc\n', 'X\nb\nc\n']), 'failed');
    const from_step = Number(/Step (\d+)/.exec(run.error.message)![1]);
    const replay = await service.reach(await service.replay(run, { from_step }), 'completed');
    expect(await fileOf(service, replay, 'f.txt')).toBe('X\nb\nc\n');
  });

  test('leave the later one without an output under on_error: continue', async () => {
    const run = await service.reach(
      await edit(['A\nb\nc\n', 'X\nb\nc\n'], { on_error: 'continue' }),
      'completed',
    );
    expect(run.output).toEqual(['ok', null]);
  });
});
