import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { parse } from 'yaml';
import { piped } from '../support/command.js';
import { useOutside } from '../support/hooks.js';
import { type Task, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';

const outside = useOutside();
const service = useService(outside, ({ config }) => {
  config.agents.writer = { model: 'small', tools: ['write_file'] };
});

const perdure = (...args: string[]) => piped(service, args);
const json = async (...args: string[]) => JSON.parse((await perdure(...args, '--json')).stdout);
const read = (path: string) => readFileSync(join(service.dir, path), 'utf8');
const paying = (n: number) => outside.task(use('pay', { n }), answer('Paid.'));

/** Runs the task, with an approver who decides its one call. */
async function decided(task: Task, decision: object): Promise<string> {
  const run = await service.submit(task);
  await service.decide((await service.pending(run))[0], decision);
  await service.reach(run, 'completed');
  outside.hits = [];
  return run.id;
}

describe('a rehearsal', () => {
  test('shows its held call with the verdict, and is labelled in `show`, lists and usage', async () => {
    const { code, stderr } = await perdure('run', '-a', 'clerk', '--rehearse', paying(5).input);
    expect(stderr).toMatch(/◇ held: pay n: 5\n {2}In a real run it would be asked about/);
    expect(stderr).not.toContain('✗');
    expect(code).toBe(0);
    expect(outside.hits).toEqual([]);

    const id = /run_\w{32}/.exec(stderr)![0];
    expect((await perdure('show', id)).stdout).toMatch(/This is a rehearsal[^]*held \(ask\)/);
    expect(await json('runs', '--rehearsal')).toMatchObject([{ id }]);
    expect((await perdure('usage')).stdout).toMatch(/^Rehearsals and backtests: \$/m);
  });

  test('of a real run is made by `replay --rehearse`', async () => {
    const { id } = await service.complete(paying(5), { agent: 'free' });
    outside.hits = [];
    expect(await json('replay', id, '--from-step', '1', '--rehearse')).toMatchObject({ rehearsal: true });
    expect(outside.hits).toEqual([]);
  });

  test('never has its files applied', async () => {
    service.write('project/a.txt', 'a');
    const { input } = outside.task(use('write_file', { path: 'b.txt', content: 'b' }), answer('Done.'));
    const args = ['run', '-a', 'writer', '--rehearse', '--workdir', 'project', input];
    expect((await perdure(...args, '--apply')).code).toBe(2);
    const { id } = await json(...args);
    expect((await perdure('apply', id, '--workdir', 'project', '--yes')).stderr).toContain('is a rehearsal');
    expect(existsSync(join(service.dir, 'project/b.txt'))).toBe(false);
  });
});

test('feedback is stored, listed and filtered by', async () => {
  const { id } = await service.complete(outside.task(answer('No.')));
  await perdure('feedback', id, '--score', '0', '--comment', 'Too curt');
  expect((await perdure('feedback', id)).stdout).toContain('Too curt');
  expect(await json('runs', '--feedback', 'bad')).toMatchObject([{ id }]);
});

describe('a saved task', () => {
  test('holds the agent to an approver’s edit, in a rehearsal', async () => {
    const task = paying(500);
    const id = await decided(task, { decision: 'approve', arguments: { n: 50 } });
    expect(await json('runs', '--corrected')).toMatchObject([{ id }]);
    await perdure('save', id, '--to', 'edited.yaml');
    expect((await perdure('eval', 'edited.yaml')).stdout).toContain(
      'It should call pay with {"n":50}, but it called it with {"n":500}',
    );
    task.lines[0] = use('pay', { n: 50 });
    expect((await perdure('eval', 'edited.yaml')).code).toBe(0);
    expect(outside.hits).toEqual([]);
  });

  test('fails an agent that proposes a denied call again, whether or not it is rehearsed', async () => {
    await perdure('save', await decided(paying(500), { decision: 'deny' }), '--to', 'denied.yaml');
    service.write('real.yaml', read('denied.yaml').replace('rehearse: true', 'rehearse: false'));
    for (const file of ['denied.yaml', 'real.yaml'])
      expect((await perdure('eval', file)).stdout).toContain('It should not call pay');
  });

  test('has a rubric from bad feedback, and no check that repeats what the run did', async () => {
    const { id } = await service.complete(paying(5), { agent: 'free' });
    await service.post(`/v1/runs/${id}/feedback`, { score: 0, comment: 'It paid the wrong person' });
    await perdure('save', id, '--to', 'bad.yaml');
    expect(parse(read('bad.yaml'))).toMatchObject({
      judge: 'small',
      tasks: [{ checks: [{ rubric: expect.stringContaining('the wrong person') }] }],
    });
  });

  test('is not run while its context is masked', async () => {
    const { id } = await service.complete(paying(5), { agent: 'free', context: { customer: 'c-4711' } });
    await perdure('save', id, '--to', 'context.yaml');
    expect(read('context.yaml')).not.toContain('c-4711');
    await perdure('save', id, '--to', 'context.yaml', '--with-context');
    expect((await json('eval', 'context.yaml')).results).toMatchObject([
      { outcome: 'error', run_id: null, faults: [expect.stringContaining('context is masked')] },
      { outcome: 'passed' },
    ]);
  });

  test.each([
    ['small', 'n\n1\n'],
    ['large', 'n\n'.repeat(10_000)],
  ])('starts with the run’s %s files', async (name, content) => {
    const { id } = await service.complete(paying(5), { agent: 'free', files: { 'in/bills.csv': content } });
    await perdure('save', id, '--to', `suites/${name}.yaml`);
    const [{ run_id }] = (await json('eval', `suites/${name}.yaml`)).results;
    expect((await service.get(`/v1/runs/${run_id}/files`)).data).toContainEqual(
      expect.objectContaining({ path: 'in/bills.csv', size: content.length }),
    );
  });
});

test('`eval --rehearse` holds the calls of a task that says otherwise', async () => {
  const task = { name: 'pay', input: paying(5).input, rehearse: false, checks: [{ called: 'pay' }] };
  service.write('flag.yaml', JSON.stringify({ agent: 'free', tasks: [task] }));
  expect((await perdure('eval', 'flag.yaml', '--rehearse')).code).toBe(0);
  expect(outside.hits).toEqual([]);
});
