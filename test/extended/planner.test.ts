import { describe, expect, test } from '@jest/globals';
import { useDirected } from '../support/directed.js';
import { testWithSandbox } from '../support/needs.js';
import { type ModelRequest, type Reply, answer } from '../support/outside.js';
import { approveNext, json, systemOf, toolsOf } from '../support/trees.js';

const { outside, service, make, planOf, write } = useDirected();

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
