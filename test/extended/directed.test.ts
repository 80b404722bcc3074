import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { blocksIn } from '../support/docs.js';
import { useOutside } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { type ModelRequest, type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, fileOf, json, systemOf, toolsOf } from '../support/trees.js';
import { never, until } from '../support/until.js';

const onlyForDefault = (agents: Record<string, object>) =>
  Object.fromEntries(
    Object.entries(agents).map(([name, agent]) => [name, { model: 'small', tenants: ['default'], ...agent }]),
  );

const outside = useOutside();
const service = useService(outside, (service) => {
  const tools = ['look', 'pay', 'shell', 'python', 'write_file', 'read_file'];
  Object.assign(service.config.agents, {
    base: { model: 'small', tools, approval: { allow: ['pay'] } },
    coder: {
      model: 'small',
      description: 'Writes code',
      instructions: 'CODER',
      tools: ['write_file', 'look'],
    },
    critic: { model: 'small', description: 'Finds faults', instructions: 'CRITIC' },
    private: { model: 'small', tenants: ['default'], tools: ['pay'], mode: 'plan' },
    ...onlyForDefault({
      payer: { tools: ['look', 'pay'], approval: { policy: 'auto' } },
      guarded: {
        ...{ strategy: 'pipeline', tools: ['pay'], approval: { policy: 'auto' } },
        options: {
          steps: [
            { id: 'gate', approve: 'Pay?' },
            { id: 'pay', tool: 'pay' },
          ],
        },
      },
      mute: { strategy: 'single', tools: ['pay'] },
      skilled: {
        tools: ['look', 'load_skill', 'remember'],
        skills: { preload: ['data-analysis'], tools: ['shell', 'read_file'] },
      },
    }),
  });
  service.config.strategies = { odd: './odd.js' };
  service.write(
    'odd.js',
    `export default { async run({ input, tool }) {
      if (input === 'twice') await Promise.all([tool('k', 'look', {}), tool('k', 'look', {})]);
      if (input === 'sleep') await new Promise(() => {});
      if (input === 'forget') return void tool('k', 'look', {});
      throw new Error('a slip');
    } };`,
  );
});

let made = 0;
async function make(strategy: string, options: object, more: object = {}): Promise<string> {
  return (
    await service.post('/v1/agents', { name: `made-${++made}`, base: 'base', strategy, options, ...more })
  ).name;
}
const start = (agent: string, input = 'go', more = {}) => service.post('/v1/runs', { agent, input, ...more });
const pipeline = (steps: object[], more = {}) =>
  make('pipeline', { steps, ...more }, { delegates: ['coder', 'critic'] });
const planOf = async (run: any) => (await service.get(`/v1/runs/${run.id}/plan`)).plan;
const write = (path: string, content: string) => use('write_file', { path, content });
const sent = () => outside.hits.map(({ tool, args }) => `${tool} ${args.n}`);

describe('a pipeline', () => {
  test('passes values through conditions, branches, a gate and a question', async () => {
    outside.tools.look = ({ args }) =>
      args.n === 1 ? JSON.stringify({ score: 5, kind: 'complaint' }) : { status: 404, body: 'gone' };
    const agent = await pipeline(
      [
        { id: 'review', tool: 'look', arguments: { n: '${input.n}' } },
        ...parse(blocksIn('pipelines', 'yaml')[1]!),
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
      ...{ base: 'base', strategy: 'pipeline', delegates: ['payer'] },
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
    await finish(await service.replay(replay, { from_step }));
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
    const [step] = parse(blocksIn('pipelines', 'yaml')[2]!);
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

/** Answers as whichever role it is asked to be. */
function playing(roles: Record<string, (request: ModelRequest) => Reply>) {
  const cues = {
    dispatch: 'A task is "simple"',
    assign: 'Pick the agent',
    plan: 'Break the task',
    reflect: 'has just been done',
    alternative: 'has failed. If',
    judge: 'You are the judge',
    summary: 'has been carried out',
  };
  const defaults: typeof roles = {
    dispatch: () => json({ kind: 'complex' }),
    reflect: () => json({ edits: [] }),
    judge: () => json({ met: true, reason: 'seen' }),
    alternative: () => json({ approach: null }),
    summary: () => answer('the summary'),
    act: () => json({ outcome: 'done', report: 'did it' }),
  };
  const roleOf = (request: ModelRequest) =>
    Object.entries(cues).find(([, cue]) => systemOf(request).includes(cue))?.[0] ?? 'act';
  const task = outside.task((request) => ({ ...defaults, ...roles })[roleOf(request)]!(request));
  return Object.assign(task, {
    as: (role: string) => task.requests.filter((request) => roleOf(request) === role),
  });
}
const goalOf = ({ userTexts }: ModelRequest) => /Task t\d+: (.*)/.exec(userTexts[0]!)?.[1];
const leaf = (goal: string, more = {}) => ({ goal, milestone: `${goal} is done`, ...more });
const done = json({ outcome: 'done', report: 'did it' });
const outline = (task: any): any => [task.id, task.goal, task.status, ...task.subtasks.map(outline)];

describe('the planner', () => {
  test('sends a simple task straight to the agent that suits it', async () => {
    const task = playing({
      dispatch: () => json({ kind: 'simple', agent: 'coder' }),
      act: (request) => answer(systemOf(request)),
    });
    const run = await service.complete(task, { agent: await make('planner', {}, { delegates: ['coder'] }) });
    expect([run.output, task.requests.length, systemOf(task.requests[0]!)]).toEqual([
      'CODER',
      2,
      expect.stringContaining('coder: Writes code'),
    ]);
  });

  test('plans with its notes and skills, and its judge gets no notes', async () => {
    const agent = await make('planner', {}, { base: 'skilled' });
    await service.post('/v1/memory/notes', {
      scope: `agent:${agent}`,
      text: 'Each task is billed in euros.',
    });
    const task = playing({ plan: () => json(leaf('all')) });
    await service.complete(task, { agent });
    const hasNote = (role: string) => task.as(role)[0]!.statuses.join().includes('euros');
    expect(['plan', 'act', 'summary', 'judge'].map(hasNote)).toEqual([true, true, true, false]);
    expect(toolsOf(task.as('act')[0]!)).toEqual(expect.arrayContaining(['load_skill', 'shell', 'remember']));
  });

  testWithSandbox(
    'does not take an actor’s word, and tries another way from the branch’s own files',
    async () => {
      const task = playing({
        plan: () =>
          json(
            leaf('all', {
              subtasks: [
                leaf('first', { check: 'test -f first' }),
                leaf('second', { check: 'test -f right' }),
              ],
            }),
          ),
        act(request) {
          const path =
            goalOf(request) === 'first'
              ? 'first'
              : request.userTexts[0]!.includes('The approach now')
                ? 'right'
                : 'wrong';
          return request.turn === 0 ? write(path, '') : done;
        },
        alternative: () => json({ approach: 'name it right' }),
      });
      const run = await service.complete(task, { agent: await make('planner', {}) });
      expect([run.output, run.artifacts.map(({ path }: any) => path)]).toEqual([
        'the summary',
        ['first', 'right'],
      ]);
      const { tree } = await planOf(run);
      expect(tree).toMatchObject({
        verified_by: 'judge',
        subtasks: [
          { verified_by: 'command' },
          { id: 't2', status: 'done', abandoned: [{ failure: expect.stringMatching(/check failed/) }] },
        ],
      });
      const [judge] = task.as('judge');
      expect(toolsOf(judge!).sort()).toEqual(['look', 'python', 'read_file', 'shell']);
      expect(judge!.userTexts[0]).toMatch(/recorded.*write_file.*first.*write_file.*right/s);
      expect(
        (await service.events(run)).findLast(({ type }) => type === 'plan.updated').data.plan.tree,
      ).toEqual(tree);
    },
  );

  test('splits, adds and drops what has not run, within its bounds, and picks an agent for each leaf', async () => {
    const edits = [
      [{ op: 'drop', id: 't1' }],
      [{ op: 'add', id: 't0', subtasks: [leaf('x'), leaf('y')] }],
      [
        { op: 'drop', id: 't3' },
        { op: 'split', id: 't2', subtasks: [leaf('b1', { agent: 'critic' })] },
        { op: 'add', id: 't0', subtasks: [leaf('d')] },
      ],
    ];
    const task = playing({
      plan: () => json(leaf('all', { subtasks: [leaf('a'), leaf('b'), leaf('c')] })),
      reflect: () => json({ edits: edits.shift() ?? [] }),
      assign: () => json({ agent: 'coder' }),
    });
    const run = await service.complete(task, {
      agent: await make('planner', { max_width: 3, dispatch: false }, { delegates: ['coder', 'critic'] }),
    });
    expect(task.as('reflect')[2]!.userTexts[0]).toMatch(/only what has not run.*may have 3 subtasks/s);
    expect(outline((await planOf(run)).tree)).toEqual([
      't0',
      'all',
      'done',
      ['t1', 'a', 'done'],
      ['t2', 'b', 'done', ['t4', 'b1', 'done']],
      ['t3', 'c', 'dropped'],
      ['t5', 'd', 'done'],
    ]);
    expect(task.as('act').map((request) => `${goalOf(request)} ${systemOf(request).split('\n')[0]}`)).toEqual(
      ['a CODER', 'b1 CRITIC', 'd CODER'],
    );
  });

  test('a person can send a plan back, edit it within its bounds, and help an actor', async () => {
    const task = playing({
      plan: () => json(leaf('all', { subtasks: [leaf('theirs')] })),
      act: ({ userTexts }) =>
        userTexts[0]!.includes('The answer: blue')
          ? done
          : json({ outcome: 'needs_help', report: 'Which colour?' }),
    });
    const run = await service.submit(task, {
      agent: await make('planner', { approve: 'plan', max_depth: 1, reflect: false }),
    });
    await approveNext(service, run, { decision: 'deny', reason: 'Too vague' });
    const edit = (subtask: object) => ({
      decision: 'approve',
      arguments: { value: leaf('all', { subtasks: [subtask] }) },
    });
    await approveNext(service, run, edit(leaf('deep', { subtasks: [leaf('deeper')] })));
    expect((await approveNext(service, run, edit(leaf('mine')))).detail).toMatch(/cannot be used.*subtasks/);
    expect((await approveNext(service, run, { decision: 'answer', answer: 'blue' })).arguments).toEqual({
      question: 'Which colour?',
    });
    await service.reach(run, 'completed');
    expect([task.as('plan')[1]!.userTexts[0], task.as('act').map(goalOf)]).toEqual([
      expect.stringContaining('Too vague'),
      ['mine', 'mine'],
    ]);
  });

  test('the search is bounded, and a failure passes up the tree', async () => {
    const task = playing({
      plan: () => json(leaf('all', { subtasks: [leaf('hard')] })),
      judge: () => json({ met: false, reason: 'nothing was done' }),
      alternative: () => json({ approach: 'again', subtasks: [leaf('harder')] }),
    });
    const run = await service.reach(
      await service.submit(task, { agent: await make('planner', { max_alternatives: 3, max_actors: 3 }) }),
      'failed',
    );
    expect([run.error, task.as('act').length]).toEqual([
      { code: 'plan_failed', message: expect.stringContaining('nothing was done') },
      3,
    ]);
  });
});

describe('the coordinator', () => {
  const coordinator = (options: object) => make('coordinator', options, { delegates: ['coder', 'critic'] });
  const speakers = async (run: any) => {
    const { messages, stopped_by } = await planOf(run);
    return [...messages.map(({ agent }: any) => agent), stopped_by];
  };

  test('goes in turn up to its limit, and each agent sees what the others said', async () => {
    const task = outside.task((request) => answer(`${systemOf(request)} spoke`));
    const run = await service.complete(task, { agent: await coordinator({ stop: { max_messages: 3 } }) });
    expect([run.output, await speakers(run)]).toEqual([
      'CODER spoke',
      ['coder', 'critic', 'coder', 'max_messages'],
    ]);
    expect(task.last.userTexts[0]).toMatch(/"coder".*CODER spoke.*"critic".*CRITIC spoke/s);
  });

  test('follows its moderator, or each speaker’s hand-off', async () => {
    const choices = ['critic', 'critic', null];
    const moderated = outside.task((request) =>
      systemOf(request).includes('You moderate')
        ? json({ next: choices.shift(), request: 'Look again' })
        : answer('said'),
    );
    expect(
      await speakers(await service.complete(moderated, { agent: await coordinator({ next: 'moderator' }) })),
    ).toEqual(['critic', 'critic', 'moderator']);

    const handed = outside.task((request) =>
      json({ message: 'mine', next: systemOf(request).includes('CODER') ? 'critic' : null }),
    );
    const run = await service.complete(handed, { agent: await coordinator({ next: 'handoff' }) });
    expect([run.output, await speakers(run)]).toEqual(['mine', ['coder', 'critic', 'handoff']]);
  });
});

test('a user’s strategy that is at fault fails its run with the cause, and a call that it forgets still ends', async () => {
  const agent = await make('odd', {});
  const errorOf = async (input: string) =>
    (await service.reach(await start(agent, input), 'failed')).error.message;
  expect(await Promise.all(['twice', 'sleep', 'x'].map(errorOf))).toEqual([
    'Two steps have the key "k".',
    expect.stringMatching(/other than its own steps/),
    'a slip',
  ]);
  expect([
    (await service.reach(await start(agent, 'forget'), 'completed')).output,
    outside.hits.length,
  ]).toEqual([null, 1]);
  expect(
    (await service.reach(await start(agent, 'forget', { output_schema: { type: 'object' } }), 'failed')).error
      .code,
  ).toBe('output_invalid');
});

describe('an agent made through the API', () => {
  test('has versions, which a run can name, and outlives its deletion only in live runs', async () => {
    const put = (body: object) => service.request('PUT', '/v1/agents/greeter', { base: 'clerk', ...body });
    expect((await put({ instructions: 'ONE' })).json).toMatchObject({ version: 1, source: 'api' });
    expect((await put({ instructions: 'ONE' })).json.version).toBe(1);
    expect((await put({ instructions: 'TWO', if_version: 1 })).json.version).toBe(2);
    expect((await put({ instructions: 'LATE', if_version: 1 })).json.code).toBe('version_conflict');
    expect((await service.request('POST', '/v1/agents', { name: 'greeter', model: 'small' })).json.code).toBe(
      'agent_exists',
    );
    expect(
      (await service.get('/v1/agents/greeter/versions')).data.map(
        ({ definition }: any) => definition.instructions,
      ),
    ).toEqual(['ONE', 'TWO']);

    const task = outside.task(use('pay'), answer('ok'));
    const run = await service.submit(task, { agent: 'greeter@1' });
    await service.pending(run);
    expect((await service.request('DELETE', '/v1/agents/greeter')).status).toBe(204);
    await approveNext(service, run);
    expect(await service.reach(run, 'completed')).toMatchObject({ agent: 'greeter', agent_version: 1 });
    expect(systemOf(task.last)).toBe('Keep the books.\n\nONE');
    expect((await service.request('POST', '/v1/runs', { agent: 'greeter', input: 'x' })).json.code).toBe(
      'unknown_agent',
    );
    expect((await put({})).json.version).toBe(3);
  });

  test('cannot take the gates out of its base’s strategy, or have tools that its base is not offered', async () => {
    const post = (body: object) => service.request('POST', '/v1/agents', { name: `made-${++made}`, ...body });
    for (const change of [{ strategy: 'react' }, { options: { steps: [{ id: 'pay', tool: 'pay' }] } }])
      expect((await post({ base: 'guarded', ...change })).json.detail).toMatch(/cannot be replaced/);
    expect((await post({ base: 'guarded', instructions: 'Be brief' })).status).toBe(201);
    expect((await post({ base: 'mute', strategy: 'react' })).json.tools).toEqual([]);
  });

  test('narrows the tools that skills bring too', async () => {
    const toolsWith = async (tools: string[]) => {
      const task = outside.task(answer('ok'));
      const { name } = await service.post('/v1/agents', { name: `made-${++made}`, base: 'skilled', tools });
      await service.complete(task, { agent: name });
      return toolsOf(task.last);
    };
    expect([await toolsWith(['look']), await toolsWith(['read_file'])]).toEqual([['look'], ['read_file']]);
  });

  test('cannot reach past what its tenant may use', async () => {
    const { key } = await service.post('/v1/keys', { tenant: 'acme', roles: ['admin'] });
    const asAcme = { authorization: `Bearer ${key}` };
    const refusalOf = async (body: object, headers = asAcme) =>
      (await service.request('POST', '/v1/agents', { name: 'mine', ...body }, headers)).json.detail;
    expect(await refusalOf({ base: 'private' })).toMatch(/no agent named "private"/);
    expect(await refusalOf({ model: 'small', delegates: ['private'] })).toMatch(/no agent named "private"/);
    expect(await refusalOf({ model: 'small', tools: ['pay'] })).toMatch(/no tool named "pay"/);
    expect(await refusalOf({ base: 'coder', tools: ['pay'] })).toMatch(/no tool named "pay"/);
    expect(await refusalOf({ base: 'coder', mode: 'build-unsafe' })).toMatch(/nothing looser/);
    expect(await refusalOf({ base: 'clerk', approval: { policy: 'auto' } })).toMatch(/unknown key "policy"/);
    expect(await refusalOf({ base: 'clerk', network: { allow: ['*'] } })).toMatch(/unknown key "network"/);
    expect(await refusalOf({ name: 'clerk', model: 'small' })).toMatch(/config has an agent/);
    expect(
      await refusalOf({
        model: 'small',
        delegates: ['mine'],
        strategy: 'pipeline',
        options: { steps: [{ id: 'a', agent: 'mine' }] },
      }),
    ).toMatch(/mine → mine/);

    await service.post('/v1/agents', { name: 'mine', model: 'small' }, asAcme);
    const names = [];
    for (let cursor = ''; cursor !== null;) {
      const page = await service.get(`/v1/agents?limit=2${cursor && `&cursor=${cursor}`}`, asAcme);
      names.push(...page.data.map(({ name }: any) => name));
      cursor = page.next_cursor;
    }
    expect(names).toEqual(['clerk', 'free', 'base', 'coder', 'critic', 'mine']);
    expect((await service.request('GET', '/v1/agents/mine')).status).toBe(404);
  });
});
