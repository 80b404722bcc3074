import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, expect, test } from '@jest/globals';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { type Reply, type Task, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, childrenOf, descendantsOf, fileOf, json, toolsOf } from '../support/trees.js';
import { never, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);

const handOut = (tasks: Task[], more: object = {}): Reply => ({
  calls: tasks.map(({ input }) => ['delegate', { agent: 'helper', task: input, ...more }]),
});
const boss = (tasks: Task[], more?: object) => outside.task(handOut(tasks, more), answer('done'));
const write = (path: string, content: string) => use('write_file', { path, content });

function configure(config: any) {
  const tools = ['look', 'pay', 'write_file', 'read_file', 'shell'];
  config.models.unpriced = { provider: 'mock', id: 'homemade' };
  config.tools.audit = {
    type: 'agent',
    agent: 'helper',
    parameters: { type: 'object', properties: { ledger: { type: 'string' } } },
  };
  Object.assign(config.agents, {
    clerk: { model: 'small', tools: [...tools, 'audit'], delegates: ['helper', 'hidden', 'homemade'] },
    helper: {
      model: 'small',
      description: 'Helps',
      tools,
      approval: { policy: 'auto' },
      delegates: ['helper'],
    },
    hidden: { model: 'small', tenants: ['other'] },
    homemade: { model: 'unpriced' },
    wary: {
      model: 'small',
      delegates: ['helper'],
      mode: 'plan',
      approval: { deny: ['look'], ask: [{ tool: 'pay', approvers: ['finance'] }] },
    },
  });
}

describeEachDatabase((database) => {
  const service = useService(outside, async (service) => {
    configure(service.config);
    service.env.DATABASE_URL = await createDatabase(database, defer);
  });

  test('five children with ten cents left never pass it, none is starved, and one top-up resumes them all', async () => {
    let isToppedUp = false;
    const spend = async () => (
      await sleep(30),
      isToppedUp ? answer('ok') : { ...use('look'), outputTokens: 1000 }
    );
    const helpers = [1, 2, 3, 4, 5].map(() => outside.task(spend));
    const parent = boss(helpers);
    const billed = () => [parent, ...helpers].reduce((sum, task) => sum + task.billedUsd, 0);
    const run = await service.submit(parent, { budget: { max_usd: 0.1 } });
    await until(
      'all five to pause',
      async () => (await childrenOf(service, run)).filter(({ status }) => status === 'waiting').length === 5,
    );
    expect(await service.reach(run, 'waiting')).toMatchObject({
      waiting_for: ['budget'],
      budget_shortfall: { limit: 'max_usd' },
    });
    expect(billed()).toBeLessThanOrEqual(0.1);
    expect(billed()).toBeGreaterThan(0.085);
    expect(helpers.filter(({ requests }) => requests.length === 0)).toEqual([]);

    isToppedUp = true;
    await service.post(`/v1/runs/${run.id}/budget`, { max_usd: 1 });
    expect((await service.reach(run, 'completed')).usage.cost_usd).toBeCloseTo(billed(), 9);
  });

  test('money that siblings only hold makes a child wait, with its whole output, and the run is never waiting', async () => {
    const helpers = [1, 2, 3, 4].map(() => outside.task(async () => (await sleep(50), answer('ok'))));
    const run = await service.complete(boss(helpers), { budget: { max_usd: 0.035 } });
    expect(helpers.map(({ last }) => last.body.max_tokens)).toEqual([1000, 1000, 1000, 1000]);
    expect((await service.events(run)).filter(({ type }) => /waiting|exhausted/.test(type))).toEqual([]);
  });

  testWithSandbox(
    'two sub-agents edit different files at once and one is killed: both edits arrive',
    async () => {
      const quick = outside.task(write('a.txt', 'from a'), answer('a done'));
      const slow = outside.task(
        use('shell', { command: 'echo from b >> dir/b.txt; rm old.txt' }),
        ({ attempt }) => (attempt === 1 ? never() : answer('b done')),
      );
      const parent = boss([slow, quick]);
      const run = await service.submit(parent, { files: { 'old.txt': 'x', 'dir/kept.txt': 'kept' } });
      await until(
        'both to have edited',
        async () =>
          slow.requests.length === 2 &&
          (await childrenOf(service, run)).some(({ status }) => status === 'completed'),
      );
      await service.crash();
      await service.reach(run, 'completed');
      const paths = ['a.txt', 'dir/b.txt', 'dir/kept.txt', 'old.txt'];
      expect(await Promise.all(paths.map((path) => fileOf(service, run, path)))).toEqual([
        'from a',
        'from b\n',
        'kept',
        undefined,
      ]);
      expect(parent.last.results).toEqual([
        'b done\n\n[Files that it changed: dir/b.txt, old.txt]',
        'a done\n\n[Files that it changed: a.txt]',
      ]);
      // In call order, although the second finished first.
      expect(await fileOf(service, run, 'a.txt?step=2')).toBeUndefined();
    },
  );

  test('a cancel reaches grandchildren, a replay reuses the child that finished, and deleting the thread takes them all', async () => {
    const done = outside.task(write('done.txt', 'yes'), answer('first'));
    const grandchild = outside.task(use('look'), ({ attempt }) => (attempt === 1 ? never() : answer('deep')));
    const middle = outside.task(handOut([grandchild]), ({ results }) => answer(`middle: ${results[0]}`));
    const parent = boss([middle, done]);
    const run = await service.submit(parent);
    await until(
      'the tree to settle',
      async () =>
        grandchild.requests.length === 2 &&
        (await childrenOf(service, run)).some(({ status }) => status === 'completed'),
    );
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    const below = await descendantsOf(service, run);
    expect(below.map(({ status }) => status).sort()).toEqual(['cancelled', 'cancelled', 'completed']);
    await until('the model’s connection to close', () => grandchild.last.isClosed);
    expect((await service.request('POST', `/v1/runs/${below[0].id}/replay`, {})).json.code).toBe('sub_agent');

    const replay = await service.reach(await service.replay(run), 'completed');
    expect([
      done.requests.length,
      middle.requests.length,
      grandchild.requests.length,
      outside.hits.length,
    ]).toEqual([2, 2, 3, 1]);
    expect([parent.last.results[0], await fileOf(service, replay, 'done.txt')]).toEqual([
      'middle: deep',
      'yes',
    ]);

    const listed = [...(await service.get('/v1/runs')).data, ...(await service.get('/v1/threads')).data].map(
      ({ id }) => id,
    );
    expect(below.filter(({ id, thread_id }) => listed.includes(id) || listed.includes(thread_id))).toEqual(
      [],
    );
    expect((await service.request('DELETE', `/v1/threads/${run.thread_id}`)).status).toBe(204);
    for (const { id } of below) expect((await service.request('GET', `/v1/runs/${id}`)).status).toBe(404);
  });

  if (database !== 'SQLite') return;

  test('a conflict keeps the earlier call’s file, and the result holds the other’s change', async () => {
    const [first, second] = ['one\n', 'two\n'].map((text) =>
      outside.task(write('f.txt', text), answer('ok')),
    );
    const parent = outside.task(
      {
        calls: [
          ['write_file', { path: 'f.txt', content: 'start\n' }],
          ...handOut([first!, second!]).calls!,
          ['read_file', { path: 'f.txt' }],
        ],
      },
      answer('done'),
    );
    const run = await service.complete(parent);
    expect(parent.last.results[2]).toMatch(/Conflict.*f\.txt.*-start\n\+two/s);
    expect(parent.last.results[3]).toContain('one');
    expect((await service.events(run)).find(({ type }) => type === 'warning').data.code).toBe(
      'merge_conflict',
    );
  });

  test('a sub-agent starts afresh, answers to a schema, and can be a tool of its own', async () => {
    const shaped = outside.task(answer('not JSON'), json({ total: 3 }));
    const audited = outside.task(answer('clean'));
    const output_schema = { type: 'object', required: ['total'] };
    const parent = outside.task(
      { calls: [...handOut([shaped], { output_schema }).calls!, ['audit', { ledger: audited.input }]] },
      answer('done'),
    );
    const run = await service.complete(parent);
    expect(parent.last.results).toEqual(['{"total":3}', 'clean']);
    expect([shaped.requests[0]!.userTexts, audited.last.userTexts]).toEqual([
      [shaped.input],
      [JSON.stringify({ ledger: audited.input })],
    ]);
    const [, step] = await service.steps(run);
    expect(step).toMatchObject({ name: 'delegate', attempts: 1, status: 'completed' });
    expect(await service.get(`/v1/runs/${step.child_run_id}`)).toMatchObject({
      parent_run_id: run.id,
      root_run_id: run.id,
      output: { total: 3 },
    });
  });

  test('a slice that runs out fails the sub-agent alone, and its files are not merged', async () => {
    const helper = outside.task(write('half.txt', ''), { ...use('look'), outputTokens: 1000 });
    const parent = boss([helper], { max_usd: 0.04 });
    const run = await service.complete(parent);
    expect(helper.billedUsd).toBeLessThanOrEqual(0.04);
    expect(helper.requests[0]!.statuses[0]).toContain('$0.04');
    expect(parent.last.results[0]).toMatch(/failed \(budget_exceeded\)/);
    expect(await fileOf(service, run, 'half.txt')).toBeUndefined();
  });

  test('under on_exceeded: fail, one child’s shortfall ends the tree, though another call waits for a person', async () => {
    const helper = outside.task({ ...use('look'), outputTokens: 1000 });
    const run = await service.submit(outside.task({ calls: [['pay'], ...handOut([helper]).calls!] }), {
      budget: { max_usd: 0.05, on_exceeded: 'fail' },
    });
    expect((await service.reach(run, 'failed')).error.code).toBe('budget_exceeded');
    expect((await service.steps(run)).slice(1).map(({ status }) => status)).toEqual([
      'cancelled',
      'cancelled',
    ]);
  });

  test('a model with no price, and an agent of another tenant, cannot be delegated to', async () => {
    const parent = outside.task(
      { calls: ['homemade', 'hidden'].map((agent) => ['delegate', { agent, task: 'x' }]) },
      answer('done'),
    );
    await service.complete(parent);
    expect(parent.last.results).toEqual([
      expect.stringMatching(/no known price/),
      expect.stringMatching(/arguments are invalid/),
    ]);
    expect(JSON.stringify(parent.last.body.tools)).not.toContain('hidden');
  });

  test('a sub-agent that never asks is held to its parent’s rules, approvers and mode', async () => {
    const helper = outside.task(
      { calls: [['look'], ['write_file', { path: 'f', content: '' }], ['pay']] },
      answer('ok'),
    );
    const run = await service.submit(boss([helper]), { agent: 'wary' });
    const [approval] = await service.pending(run);
    expect((await service.decide(approval, { decision: 'approve' })).status).toBe(403);
    const { key } = await service.post('/v1/keys', {
      tenant: 'default',
      roles: ['approve'],
      name: 'finance',
    });
    await service.post(
      `/v1/approvals/${approval.id}`,
      { decision: 'approve' },
      { authorization: `Bearer ${key}` },
    );
    await service.reach(run, 'completed');
    expect(helper.last.results).toEqual([
      expect.stringMatching(/a rule denies/),
      expect.stringMatching(/plan mode/),
      'pay did {}',
    ]);
  });

  test('the submission’s narrowing of tools reaches every level', async () => {
    const grandchild = outside.task(use('pay'), answer('ok'));
    await service.complete(boss([boss([grandchild])]), { tools: ['delegate', 'look', 'audit'] });
    expect([toolsOf(grandchild.last).sort(), outside.hits]).toEqual([['delegate', 'look'], []]);
  });

  test('a decision signalled to the root reaches a grandchild, and for_rest_of_run covers the tree', async () => {
    const later = outside.task(use('pay'), answer('ok'));
    const parent = outside.task(
      handOut([boss([outside.task(use('pay'), answer('ok'))])]),
      handOut([later]),
      answer('done'),
    );
    const run = await service.submit(parent);
    const [{ id, signal_token: token }] = await service.pending(run);
    await (
      await service.temporal()
    ).workflow
      .getHandle(run.id)
      .signal('decide', { approval_id: id, token, decision: 'approve', for_rest_of_run: true });
    await service.reach(run, 'completed');
    expect([outside.hits.length, (await service.approvals(run)).length]).toEqual([2, 1]);
  });

  test('sub-agents nest four deep, and eight work at once', async () => {
    const endless: Task = outside.task((request) =>
      request.turn === 0 ? use('delegate', { agent: 'helper', task: endless.input }) : answer('ok'),
    );
    expect(await descendantsOf(service, await service.complete(endless))).toHaveLength(4);

    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    const helper = outside.task(() => released.then(() => answer('ok')));
    const run = await service.submit(boss(Array(10).fill(helper)));
    await until(
      'all ten to be stored',
      async () => helper.requests.length >= 8 && (await childrenOf(service, run)).length === 10,
    );
    await sleep(300);
    expect(helper.requests).toHaveLength(8);
    release();
    await service.reach(run, 'completed');
  });

  test('a sub-agent that is cancelled, or terminated in Temporal, is an error result', async () => {
    const helper = outside.task(use('pay'));
    const parent = boss([helper, helper]);
    const run = await service.submit(parent);
    await service.pending(run, 2);
    const [first, second] = (await service.steps(run)).slice(1).map((step) => step.child_run_id);
    await service.post(`/v1/runs/${first}/cancel`);
    await (await service.temporal()).workflow.getHandle(second).terminate();
    await service.reach(run, 'completed');
    expect(parent.last.results).toEqual([
      expect.stringMatching(/was cancelled/),
      expect.stringMatching(/workflow_ended/),
    ]);
  });

  test('a sub-agent’s call that may have gone out is asked about in the replay, and not sent again', async () => {
    outside.tools.pay = never;
    const run = await service.submit(boss([outside.task(use('pay'), answer('ok'))]));
    await approveNext(service, run);
    await until('the call', () => outside.hits.length === 1);
    await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
    const replay = await service.replay(run);
    expect((await approveNext(service, replay, { decision: 'done' })).kind).toBe('unknown_outcome');
    await service.reach(replay, 'completed');
    expect(outside.hits).toHaveLength(1);
  });
});
