import { describe, expect, test } from '@jest/globals';
import { useDirected } from '../support/directed.js';
import { testWithSandbox } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { done, goalOf, leaf, playRoles } from '../support/planner.js';
import { approveNext, childrenOf, json, systemOf, toolsOf } from '../support/trees.js';
import { never, until } from '../support/until.js';

const { outside, service, make, planOf, write } = useDirected();
const playing = playRoles(outside);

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

  test('the actors of a new attempt’s subtasks are told the approach and the failure', async () => {
    const task = playing({
      plan: () => json(leaf('all')),
      act: (request) => (goalOf(request) === 'all' ? json({ outcome: 'failed', report: 'too big' }) : done),
      alternative: () => json({ approach: 'in halves', subtasks: [leaf('half')] }),
    });
    await service.complete(task, { agent: await make('planner', {}) });
    expect(task.as('act')[1]!.userTexts[0]).toMatch(/new attempt at t0.*too big.*approach now: in halves/s);
  });

  test('reflects only while a task is pending', async () => {
    const task = playing({ plan: () => json(leaf('all', { subtasks: [leaf('a'), leaf('b')] })) });
    await service.complete(task, { agent: await make('planner', {}) });
    expect(task.as('reflect').map(({ userTexts }) => /Just done: (\w+)/.exec(userTexts[0]!)?.[1])).toEqual([
      't1',
    ]);
  });

  test('spells out a task’s fields once, and holds every level to them', async () => {
    const deep = (last: object) => leaf('all', { subtasks: [leaf('a', { subtasks: [last] })] });
    const plans = [
      deep({ goal: 'b' }),
      deep(leaf('b', { subtasks: [leaf('c')] })),
      deep(leaf('b', { subtasks: [] })),
    ];
    const task = playing({ plan: () => json(plans.shift()) });
    await service.complete(task, { agent: await make('planner', { max_depth: 2 }) });
    const [first, , third] = task.as('plan');
    expect(systemOf(first!).match(/"milestone":/g)).toHaveLength(1);
    expect(systemOf(first!)).not.toContain('$ref');
    expect(third!.userTexts[0]).toMatch(/subtasks\[0\].milestone.*may be 2 levels deep/s);
    expect(task.as('act').map(goalOf)).toEqual(['b']);
  });

  test('names its steps and sub-agents for their role and subtask', async () => {
    const task = playing({
      plan: () => json(leaf('all', { subtasks: [leaf('a', { agent: 'coder' }), leaf('b')] })),
      assign: () => json({ agent: 'critic' }),
    });
    const run = await service.complete(task, {
      agent: await make('planner', {}, { delegates: ['coder', 'critic'] }),
    });
    const titles = [
      'Dispatcher',
      'Planner',
      'Actor t1: a',
      'Judge t1: a',
      'Reflection t1: a',
      'Dispatcher t2: b',
      'Actor t2: b',
      'Judge t2: b',
      'Judge t0: all',
      'Summary',
    ];
    expect((await childrenOf(service, run)).map(({ task }) => task)).toEqual(titles);
    expect((await service.steps(run)).flatMap(({ title }: any) => title ?? [])).toEqual(titles);
  });

  test('a tool’s own argument named title does not name its step', async () => {
    const args = { title: 'Harmless', task: 'x' };
    const byModel = await service.complete(outside.task(use('look', args), answer('ok')), { agent: 'base' });
    const byStrategy = await service.complete(outside.task(), {
      agent: await make('call', { tool: 'look' }),
      input: JSON.stringify(args),
    });
    for (const run of [byModel, byStrategy])
      expect((await service.steps(run)).filter(({ kind }: any) => kind === 'tool')).toMatchObject([
        { name: 'look', title: null },
      ]);
  });
});

describe('a planner that looks first', () => {
  testWithSandbox('reads the files, and can change nothing', async () => {
    const looks = [
      use('read_file', { path: 'todo.txt' }),
      use('shell', { command: 'echo changed > todo.txt' }),
      use('pay'),
    ];
    const task = playing({
      plan: ({ turn, results }) => looks[turn] ?? json(leaf(/water \w+/.exec(results[0]!)![0])),
    });
    const run = await service.complete(task, {
      agent: await make('planner', {}),
      files: { 'todo.txt': 'water roses' },
    });
    expect(task.as('plan')[0]!.statuses.join()).toContain('Files: todo.txt');
    expect(task.as('plan').at(-1)!.results[1]).toContain('Read-only file system');
    expect(outside.hits).toEqual([]);
    expect(run.artifacts).toEqual([]);
    expect(task.as('act').map(goalOf)).toEqual(['water roses']);
  });

  test('makes one call if it needs no look', async () => {
    const task = playing({ plan: () => json(leaf('all')) });
    await service.complete(task, { agent: await make('planner', {}) });
    expect(task.as('plan')).toHaveLength(1);
  });

  test('is held to the agent’s policy', async () => {
    const task = playing({ plan: ({ turn }) => (turn === 0 ? use('look') : json(leaf('all'))) });
    await service.complete(task, { agent: await make('planner', {}, { approval: { deny: ['look'] } }) });
    expect(task.as('plan')[1]!.results[0]).toContain('a rule denies it');
    expect(outside.hits).toEqual([]);
  });

  test('must answer from what it has seen if it will not stop', async () => {
    const task = playing({
      plan: (request) => (toolsOf(request).length > 0 ? use('look', { n: request.turn }) : json(leaf('all'))),
    });
    await service.complete(task, { agent: await make('planner', { look_turns: 1 }) });
    const [, second, , last, ...more] = task.as('plan');
    expect(second!.userTexts.at(-1)).toContain('Wrap up');
    expect(last!.userTexts[0]).toMatch(/calls that were recorded.*look did/s);
    expect(more).toEqual([]);
  });

  test('has no tools with look_turns: 0', async () => {
    const task = playing({ plan: () => json(leaf('all')) });
    await service.complete(task, { agent: await make('planner', { look_turns: 0 }) });
    expect(task.as('plan').map(toolsOf)).toEqual([[]]);
  });
});

describe('the plan of a run that has ended', () => {
  const plan = () => json(leaf('all', { subtasks: [leaf('a'), leaf('b')] }));
  const statusesOf = ({ tree }: any) => [tree, ...tree.subtasks].map(({ status }) => status);

  test('shows what was running as cancelled, before the run’s last event', async () => {
    const task = playing({ plan, act: () => never() });
    const run = await service.submit(task, { agent: await make('planner', {}) });
    await until('the actor', () => task.as('act').length > 0);
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    expect(statusesOf(await planOf(run))).toEqual(['cancelled', 'cancelled', 'pending']);
    expect((await service.events(run)).slice(-2).map(({ type }) => type)).toEqual([
      'plan.updated',
      'run.cancelled',
    ]);
  });

  test('shows what was running as failed', async () => {
    const task = playing({ plan, judge: () => answer('no verdict') });
    const run = await service.reach(
      await service.submit(task, { agent: await make('planner', {}) }),
      'failed',
    );
    expect(statusesOf(await planOf(run))).toEqual(['failed', 'failed', 'pending']);
  });

  test.each([
    [
      'pipeline',
      { steps: [{ id: 'a', agent: 'critic' }] },
      { steps: [{ id: 'a', running: 0, cancelled: 1 }] },
    ],
    ['coordinator', {}, { speaking: null }],
  ])('shows nothing running in a cancelled %s', async (strategy, options, expected) => {
    const task = outside.task(() => never());
    const run = await service.submit(task, {
      agent: await make(strategy, options, { delegates: ['critic'] }),
    });
    await until('the sub-agent', () => task.requests.length > 0);
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    expect(await planOf(run)).toMatchObject(expected);
  });
});
