import { describe, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { useOutside } from '../support/hooks.js';
import { type ModelRequest, type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { until } from '../support/until.js';

const outside = useOutside();
const service = useService(outside, (service) => {
  const { config } = service;
  const { clerk } = config.agents;
  const large = { tool: 'pay', when: { n: { exclusiveMinimum: 100 } } };
  const agent = (approval: object, rest = {}) => ({ ...clerk, approval, ...rest });
  Object.assign(config.agents, {
    ruled: agent({
      ask: [{ ...large, approvers: ['finance'] }],
      deny: [{ tool: 'pay', when: { n: { minimum: 1000 } } }],
    }),
    smart: agent({ policy: 'smart', ask: [large] }),
    batched: agent({ batch: true }),
    twoKeys: agent({ separate_approver: true }),
    hasty: agent({ timeout: '100ms' }),
    editor: agent({ policy: 'strict' }, { tools: ['write_file', 'edit_file'] }),
    graphed: agent(
      { policy: 'auto' },
      { tool_graph: { start: ['look'], next: { look: ['save'], save: ['pay'] } } },
    ),
    locked: agent({}),
  });
});

const keyFor = async (name: string) => ({
  authorization: `Bearer ${(await service.post('/v1/keys', { name, roles: ['approve', 'submit'] })).key}`,
});
const decideAs = async (who: any, approval: any, body: object) =>
  (await service.request('POST', `/v1/approvals/${approval.id}`, body, who)).status;
const sent = () => outside.hits.map(({ tool, args }) => `${tool} ${args.n ?? ''}`.trim());
const verdictsOf = async (run: any) =>
  (await service.get(`/v1/audit?run_id=${run.id}&type=verdict`)).data
    .reverse()
    .map(({ data, source }: any) => `${data.step} ${data.verdict} ${source}`);

test('only the named approvers decide, not by signal, and an edit is no way round a rule', async () => {
  const [finance, other] = [await keyFor('finance'), await keyFor('other')];
  const run = await service.submit(
    outside.task(
      {
        calls: [
          ['pay', { n: 5 }],
          ['pay', { n: 500 }],
          ['pay', { n: 5000 }],
        ],
      },
      answer('ok'),
    ),
    { agent: 'ruled' },
  );
  const [small, large] = await service.pending(run, 2);
  expect([small.approvers, large.approvers]).toEqual([null, ['finance']]);
  expect(large.signal_token).toBeUndefined();
  await (
    await service.temporal()
  ).workflow
    .getHandle(run.id)
    .signal('decide', { approval_id: large.id, decision: 'approve', actor: 'finance' });
  await service.logged(/forbidden decide signal/);
  expect(await decideAs(other, large, { decision: 'approve', actor: 'finance' })).toBe(403);
  expect(await decideAs(other, small, { decision: 'approve', arguments: { n: 900 } })).toBe(403);
  expect(await decideAs(finance, small, { decision: 'approve', arguments: { n: 9000 } })).toBe(422);
  expect(sent()).toEqual([]);

  await decideAs(other, small, { decision: 'deny' });
  await decideAs(finance, large, { decision: 'approve' });
  await service.reach(run, 'completed');
  expect(sent()).toEqual(['pay 500']);
  expect((await verdictsOf(run)).sort()).toEqual([
    '2 ask policy',
    '2 deny person',
    '3 approve person',
    '3 ask rule',
    '4 deny rule',
  ]);
  expect((await service.get('/v1/audit?key=finance')).data).toMatchObject([
    { source: 'person', data: { approval_id: large.id } },
  ]);
});

test('with `separate_approver`, neither the submitter nor a replayer can approve', async () => {
  const [replayer, third] = [await keyFor('replayer'), await keyFor('third')];
  const run = await service.submit(outside.task(use('pay'), answer('ok')), { agent: 'twoKeys' });
  expect(await decideAs({}, (await service.pending(run))[0], { decision: 'approve' })).toBe(403);
  await service.reach(await service.post(`/v1/runs/${run.id}/cancel`), 'cancelled');
  const replay = await service.post(`/v1/runs/${run.id}/replay`, {}, replayer);
  const [approval] = await service.pending(replay);
  for (const who of [{}, replayer]) expect(await decideAs(who, approval, { decision: 'approve' })).toBe(403);
  await decideAs(third, approval, { decision: 'approve' });
  await service.reach(replay, 'completed');
  expect((await service.get(`/v1/audit?run_id=${run.id}&source=person`)).data).toEqual([]);
  expect(
    (await service.get(`/v1/audit?run_id=${run.id}`)).data
      .map(({ type, key }: any) => [type, key])
      .slice(0, 2),
  ).toEqual([
    ['run.replayed', 'replayer'],
    ['run.cancelled', 'admin'],
  ]);
});

test('a decision can allow its tool for the rest of the run, but not past an ask rule, nor in a replay', async () => {
  const run = await service.submit(
    outside.task(use('pay', { n: 1 }), use('pay', { n: 2 }), use('pay', { n: 500 }), answer('ok')),
    { agent: 'ruled' },
  );
  await service.decide((await service.pending(run))[0], { decision: 'approve', for_rest_of_run: true });
  await until('the third call to ask', async () => (await service.approvals(run)).length === 2);
  expect([sent(), await verdictsOf(run)]).toEqual([
    ['pay 1', 'pay 2'],
    ['2 ask policy', '2 approve person', '2 allow rule', '4 allow rule', '6 ask rule'],
  ]);
  expect(await service.pending(await service.replay(run, { from_step: 3 }))).toMatchObject([
    { arguments: { n: 2 } },
  ]);
});

test('an expiry is audited as a timeout, and a top-up with both budgets', async () => {
  const run = await service.reach(
    await service.submit(outside.task(use('pay'), answer('ok')), {
      agent: 'hasty',
      budget: { max_turns: 1 },
    }),
    'waiting',
  );
  await until('the pause', async () => (await service.get(`/v1/runs/${run.id}`)).budget_shortfall);
  await service.post(`/v1/runs/${run.id}/budget`, { max_turns: 5 });
  expect(await verdictsOf(run)).toEqual(['2 ask policy', '2 deny timeout']);
  expect((await service.get('/v1/audit?type=budget.changed')).data).toMatchObject([
    { key: 'admin', data: { before: { max_turns: 1 }, after: { max_turns: 5 } } },
  ]);
});

test('a deny rule that is saved now stops a call that a live run has already had approved', async () => {
  const task = outside.task(use('pay'), answer('ok'));
  const run = await service.submit(task, { agent: 'locked' });
  const [approval] = await service.pending(run);
  service.config.agents.locked.approval = { deny: ['pay'] };
  service.write('perdure.yaml', stringify(service.config, { aliasDuplicateObjects: false }));
  await service.logged(/config was reloaded/);
  await service.decide(approval, { decision: 'approve' });
  await service.reach(run, 'completed');
  expect([sent(), task.last.results]).toEqual([[], [expect.stringMatching(/a rule denies it/)]]);
});

describe('under `smart`', () => {
  const TURN: Reply = {
    calls: [
      ['pay', { n: 1 }],
      ['save', { n: 2 }],
      ['pay', { n: 500 }],
    ],
  };
  const rate = (...ratings: [number, string][]) =>
    answer(JSON.stringify({ ratings: ratings.map(([id, risk]) => ({ id, risk })) }));
  const judged = (rating: Reply) =>
    outside.task(({ body }: ModelRequest) => (body.tools ? TURN : rating), answer('ok'));

  test('a charged judge waives what it rates low, and never what a rule asks about', async () => {
    const task = judged(rate([2, 'low'], [3, 'high'], [4, 'low']));
    const run = await service.submit(task, { agent: 'smart' });
    const approvals = await service.pending(run, 2);
    expect([approvals.map(({ step }) => step), task.requests[1]!.userTexts[0]!.includes('500')]).toEqual([
      [3, 4],
      false,
    ]);
    for (const approval of approvals) await service.decide(approval, { decision: 'deny' });
    const { usage } = await service.reach(run, 'completed');
    expect([sent(), usage.turns, usage.model_calls, task.last.turn]).toEqual([['pay 1'], 2, 3, 1]);
    expect(usage.cost_usd).toBeCloseTo(task.billedUsd, 9);
    expect((await service.steps(run)).map(({ purpose }) => purpose ?? 'tool')).toEqual([
      'turn',
      'tool',
      'tool',
      'tool',
      'judge',
      'turn',
    ]);
    expect(await verdictsOf(run)).toEqual(expect.arrayContaining(['2 allow judge', '3 ask judge']));

    for (const from_step of [5, 6, 7])
      expect((await service.reach(await service.replay(run, { from_step }), 'completed')).output).toBe('ok');
    expect(
      (await service.pending(await service.replay(run, { from_step: 2 }), 3)).map(({ step }) => step).sort(),
    ).toEqual([2, 3, 4]);
  });

  test.each<[string, Reply]>([
    ['an error', { error: { status: 500 } }],
    ['words', answer('They all look low-risk to me.')],
    ['two minds', rate([2, 'low'], [2, 'high'])],
  ])('%s from the judge asks the person', async (_name, rating) => {
    await service.pending(await service.submit(judged(rating), { agent: 'smart' }), 3);
    expect(sent()).toEqual([]);
  });
});

test.each([
  ['approve', ['look', 'pay 1', 'save 2']],
  ['deny', []],
])('a batch holds a turn’s whole set of calls for one decision: %s', async (decision, calls) => {
  const run = await service.submit(
    outside.task({ calls: [['look'], ['pay', { n: 1 }], ['save', { n: 2 }]] }, answer('ok')),
    { agent: 'batched' },
  );
  const [approval] = await service.pending(run);
  expect(approval.calls).toMatchObject([
    { tool: 'look' },
    { tool: 'pay', arguments: { n: 1 } },
    { tool: 'save' },
  ]);
  expect([(await service.decide(approval, { decision: 'approve', arguments: {} })).status, sent()]).toEqual([
    422,
    [],
  ]);
  await service.decide(approval, { decision });
  await service.reach(run, 'completed');
  expect(sent().sort()).toEqual(calls);
});

test('an edit’s approval carries its diff, against the file as earlier edits would leave it', async () => {
  const calls: Reply['calls'] = [
    ['write_file', { path: 'f', content: 'b\n' }],
    ['edit_file', { path: 'f', old_text: 'b', new_text: 'c' }],
  ];
  const approvals = await service.pending(
    await service.submit(outside.task({ calls }), { agent: 'editor', files: { f: 'a\n' } }),
    2,
  );
  expect(approvals.map(({ diff }) => diff)).toEqual(
    ['-a\n+b\n', '-b\n+c\n'].map((lines) => `--- a/f\n+++ b/f\n@@ -1,1 +1,1 @@\n${lines}`),
  );
});

test('a tool graph is enforced in call order, and a call that fails does not move it on', async () => {
  outside.tools.save = ({ args }) => (args.n === 1 ? { status: 400 } : 'saved');
  const task = outside.task(
    { calls: [['pay'], ['look'], ['save', { n: 1 }], ['pay']] },
    { calls: [['save', { n: 2 }], ['pay'], ['pay']] },
    answer('ok'),
  );
  await service.complete(task, { agent: 'graphed' });
  expect(sent()).toEqual(['look', 'save 1', 'save 2', 'pay']);
  expect([0, 3, 6].map((index) => task.last.results[index])).toEqual(
    [/cannot come first.*look/, /after look.*save/, /after pay.*nothing/].map((text) =>
      expect.stringMatching(text),
    ),
  );
});

describe('a run that repeats itself', () => {
  test.each([
    [[1], 4],
    [[1, 2], 5],
  ])(
    'with the same failures (%j) is warned once, then stopped, and can be replayed',
    async (cycle, turns) => {
      outside.tools.look = ({ args }) => ({ status: 400, body: `no ${args.n}` });
      const task = outside.task(({ turn }) => use('look', { n: cycle[turn % cycle.length] }));
      const run = await service.reach(await service.submit(task), 'failed');
      expect([run.error.code, task.requests.length, task.last.userTexts.length]).toEqual(['stuck', turns, 2]);
      task.lines = [answer('ok')];
      await service.reach(await service.replay(run, { input: 'Give up on that.' }), 'completed');
    },
  );

  test('to poll, with the same answer or a changing error, is not stuck', async () => {
    outside.tools.look = () =>
      outside.hits.length <= 6 ? 'pending' : { status: 409, body: `${outside.hits.length}% done` };
    const task = outside.task(({ turn }) => (turn < 12 ? use('look') : answer('ok')));
    await service.complete(task);
    expect(task.last.userTexts).toHaveLength(1);
  });
});
