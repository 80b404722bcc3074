import { describe, expect } from '@jest/globals';
import { useDirected } from '../support/directed.js';
import { testWithSandbox } from '../support/needs.js';
import { type ModelRequest, type Reply } from '../support/outside.js';
import { done, goalOf, leaf, playRoles, roleOf } from '../support/planner.js';
import { piped } from '../support/command.js';
import { approveNext, fileOf, json } from '../support/trees.js';

const { outside, service, make, planOf, write } = useDirected();
const playing = playRoles(outside);

const RIGHT = 'grep -qx 42 total';
const writing = (content: string) => (request: ModelRequest) =>
  request.turn === 0 ? write('total', content) : done;
const inOrder =
  (...replies: Reply[]) =>
  () =>
    replies.shift()!;
const actorsOf = (task: ReturnType<typeof playing>) => task.as('act').filter(({ turn }) => turn === 0);
const commandsOf = async (run: any) =>
  (await service.steps(run)).flatMap((step: any) => step.arguments?.command ?? []);

/** One task with this check, whose actor does the right thing. */
const withCheck = (check: string, roles: Parameters<typeof playing>[0]) =>
  playing({ plan: () => json(leaf('sum', { check })), act: writing('42'), ...roles });
const submit = async (task: ReturnType<typeof playing>, options = {}) =>
  service.submit(task, { agent: await make('planner', { dispatch: false, ...options }) });

describe('a wrong check', () => {
  testWithSandbox('is replaced, the right work is done once, and the change is shown', async () => {
    const [wrong, right] = ['python3 tests/test_calc.py', 'python3 test_calc.py'];
    const subtasks = [
      { goal: 'Write the notes', milestone: 'NOTES.md names the bug', check: 'grep -q add NOTES.md' },
      { goal: 'Fix calc.py', milestone: 'The test passes', check: wrong },
    ];
    const task = playing({
      plan: () => json({ goal: 'Fix add', milestone: 'add is right and documented', subtasks }),
      act(request) {
        if (request.turn > 0) return done;
        return goalOf(request) === 'Write the notes'
          ? write('NOTES.md', 'add subtracted')
          : write('calc.py', 'def add(a, b):\n    return a + b\n');
      },
      alternative: () => json({ check: right, reason: 'The test is at the top' }),
    });
    const files = {
      'calc.py': 'def add(a, b):\n    return a - b\n',
      'test_calc.py': 'from calc import add\nassert add(2, 3) == 5\n',
    };
    const run = await service.complete(task, { agent: await make('planner', {}), files });

    expect(task.requests.map(roleOf).join(' ')).toBe(
      'dispatch plan act act reflect act act alternative judge judge summary',
    );
    const sent = task.requests.map(({ body }) =>
      JSON.stringify([body.messages, body.tools, body.response_format]),
    );
    expect(sent.join('').length).toBeLessThan(30_000);
    expect(task.as('reflect')[0]!.userTexts[0]).toContain(`check: "${wrong}"`);
    expect(task.as('judge')[1]!.userTexts[0]).toMatch(/Checks that passed.*\nt1: "grep -q add NOTES.md"\n\n/);
    expect(task.as('alternative')[0]!.userTexts[0]).toMatch(/could not run.*can't open file/);
    expect((await planOf(run)).tree.subtasks[1]).toMatchObject({
      status: 'done',
      check: right,
      check_changes: [{ from: wrong, to: right, could_not_run: true, reason: 'The test is at the top' }],
      abandoned: [],
    });
    const change = `The check of t2 was changed from \`${wrong}\`, which could not run, to \`${right}\`.`;
    expect((await service.events(run)).filter(({ type }) => type === 'warning')).toMatchObject([
      { data: { code: 'check_changed', message: expect.stringContaining(change) } },
    ]);
    const { stdout } = await piped(service, ['show', run.id]);
    expect(stdout).toContain('Actor t2: Fix calc.py');
    expect(stdout).toContain(`  t2 [done] Fix calc.py\n    ${change}`);

    service.write('checked.json', JSON.stringify(await service.get(`/v1/runs/${run.id}/export`)));
    expect(await piped(service, ['verify', 'checked.json'])).toMatchObject({ code: 0 });
  });

  testWithSandbox('is told once by a command line that follows the run', async () => {
    const task = withCheck('grep -qx 41 total', { alternative: () => json({ check: RIGHT }) });
    const agent = await make('planner', { dispatch: false });
    const { stderr } = await piped(service, ['run', task.input, '--agent', agent]);
    expect(stderr).toContain('→ Actor t0: sum');
    expect(stderr.match(/The check of t0 was changed from `grep -qx 41 total` to/g)).toHaveLength(1);
  });

  testWithSandbox('costs no work, even if the planner also gives an approach', async () => {
    const task = withCheck('grep -qx 41 total', {
      alternative: () => json({ approach: 'again', check: RIGHT }),
    });
    await service.reach(await submit(task), 'completed');
    expect(actorsOf(task)).toHaveLength(1);
  });

  testWithSandbox('is replaced though no attempt is left, but only twice', async () => {
    let made = 0;
    const task = withCheck('exit 1', {
      alternative: () => json({ approach: 'again', check: `exit ${++made + 1}` }),
    });
    const run = await service.reach(await submit(task, { max_alternatives: 0 }), 'failed');
    expect(run.error).toEqual({ code: 'plan_failed', message: expect.stringContaining('Exit code 3') });
    expect(task.requests.map(roleOf)).toEqual(['plan', 'act', 'act', 'alternative', 'alternative']);
  });

  testWithSandbox('is replaced for an actor that gave up over it', async () => {
    const task = withCheck('grep -qx 41 total', {
      act: ({ turn }) =>
        turn === 0 ? write('total', '42') : json({ outcome: 'failed', report: 'It is not 41' }),
      alternative: () => json({ check: RIGHT }),
    });
    await service.reach(await submit(task), 'completed');
    expect(actorsOf(task)).toHaveLength(1);
  });

  testWithSandbox('holds for the next attempt, if the work was wrong too', async () => {
    const task = withCheck('no-such-program', {
      act: (request) => writing(request.userTexts[0]!.includes('carry the one') ? '42' : '32')(request),
      alternative: () => json({ approach: 'carry the one', check: RIGHT }),
    });
    const run = await service.reach(await submit(task), 'completed');
    expect(await fileOf(service, run, 'total')).toBe('42');
    expect(actorsOf(task)[1]!.userTexts[0]).toMatch(
      /checked with: grep -qx 42.*its check failed.*carry the one/s,
    );
    expect(task.as('judge')).toHaveLength(1);
  });
});

describe('a check that cannot run', () => {
  testWithSandbox('goes to the judge before any work is undone', async () => {
    const task = withCheck('no-such-program', { alternative: () => json({ approach: 'again' }) });
    const run = await service.reach(await submit(task), 'completed');
    expect(actorsOf(task)).toHaveLength(1);
    expect((await planOf(run)).tree).toMatchObject({
      verified_by: 'judge',
      check_changes: [{ from: 'no-such-program', to: null }],
    });
  });

  testWithSandbox('goes to the judge if its replacements cannot run either', async () => {
    const task = withCheck('if', {
      alternative: inOrder(json({ check: './total' }), json({ check: 'bash absent.sh' })),
    });
    await service.reach(await submit(task), 'completed');
    expect(task.requests.map(roleOf).join(' ')).toBe('plan act act alternative alternative judge summary');
  });

  testWithSandbox('is kept if the work was to make what is missing', async () => {
    const task = withCheck('bash made.sh', {
      act: ({ turn, userTexts }) =>
        turn === 0 && userTexts[0]!.includes('write it') ? write('made.sh', 'true') : done,
      judge: () => json({ met: false, reason: 'there is no made.sh' }),
      alternative: () => json({ approach: 'write it' }),
    });
    const run = await service.reach(await submit(task), 'completed');
    expect((await planOf(run)).tree).toMatchObject({ verified_by: 'command', check_changes: [] });
  });
});

describe('a changed check', () => {
  testWithSandbox('that is too weak does not pass wrong work, and the first is put back', async () => {
    const task = withCheck(RIGHT, {
      act: (request) => writing(request.userTexts[0]!.includes('carry the one') ? '42' : '32')(request),
      alternative: inOrder(
        json({ check: 'true', reason: 'too strict' }),
        json({ approach: 'carry the one' }),
      ),
      judge: () => json({ met: false, reason: 'it is 32' }),
    });
    const run = await service.reach(await submit(task), 'completed');
    expect(task.as('judge')[0]!.userTexts[0]).toContain(`The first check was: ${RIGHT}`);
    expect(await fileOf(service, run, 'total')).toBe('42');
    expect((await planOf(run)).tree).toMatchObject({
      check: RIGHT,
      verified_by: 'command',
      check_changes: [{ to: 'true', undone: true, description: expect.stringContaining('again') }],
    });
  });

  testWithSandbox('is approved where the plan was, and a person can refuse or edit it', async () => {
    const task = withCheck('grep -qx 41 total', { alternative: () => json({ check: 'true' }) });
    const run = await submit(task, { approve: 'plan' });
    await approveNext(service, run);
    expect(
      (await approveNext(service, run, { decision: 'deny', reason: 'Too weak' })).arguments,
    ).toMatchObject({
      question: expect.stringMatching(/^Replace the check of t0\?.*grep -qx 41 total/s),
      value: { check: 'true' },
    });
    await approveNext(service, run, { decision: 'approve', arguments: { value: { check: RIGHT } } });
    await service.reach(run, 'completed');
    expect(task.as('alternative')[1]!.userTexts[0]).toContain('Too weak');
    expect(await commandsOf(run)).toEqual(['grep -qx 41 total', RIGHT]);
  });

  testWithSandbox('needs that approval also on a subtask of another approach', async () => {
    const subtasks = [leaf('all', { subtasks: [leaf('sum', { check: 'true' })] })];
    const task = withCheck('exit 1', { alternative: () => json({ approach: 'in parts', subtasks }) });
    const run = await submit(task, { approve: 'plan' });
    await approveNext(service, run);
    for (let proposal = 0; proposal < 3; proposal++) await approveNext(service, run, { decision: 'deny' });
    await service.reach(run, 'failed');
    expect(await commandsOf(run)).toEqual(['exit 1']);
  });

  testWithSandbox('needs that approval also on a task that a reflection adds', async () => {
    const replacing = (check: string) =>
      json({
        edits: [
          { op: 'drop', id: 't2' },
          { op: 'add', id: 't0', subtasks: [leaf('sum', { check })] },
        ],
      });
    const task = withCheck(RIGHT, {
      plan: () => json(leaf('all', { subtasks: [leaf('first'), leaf('sum', { check: RIGHT })] })),
      reflect: inOrder(replacing('true'), replacing(RIGHT)),
    });
    const run = await submit(task, { approve: 'plan' });
    await approveNext(service, run);
    const refused = await approveNext(service, run, { decision: 'deny' });
    expect(refused.arguments.question).toBe('Change the plan so?');
    // The second edit keeps the approved check, so nobody is asked about it.
    await service.reach(run, 'completed');
    expect(await commandsOf(run)).toEqual([RIGHT]);
  });

  testWithSandbox('is not left to a judge against a person’s word', async () => {
    const task = withCheck('no-such-program', {});
    const run = await submit(task, { approve: 'plan' });
    await approveNext(service, run);
    for (let proposal = 0; proposal < 3; proposal++)
      expect((await approveNext(service, run, { decision: 'deny' })).arguments.question).toMatch(
        /^Have a judge decide/,
      );
    expect((await service.reach(run, 'failed')).error.code).toBe('plan_failed');
    expect(task.as('judge')).toEqual([]);
  });
});
