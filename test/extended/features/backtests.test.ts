import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, jest, test } from '@jest/globals';
import { RunQuery } from '../../../src/domain/run.js';
import { Trials } from '../../../src/features/backtests/trials.js';
import { hashOfRequest } from '../../../src/features/backtests/warnings.js';
import { giveFeedback } from '../../../src/features/feedback/feedback.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { deleteRun } from '../../../src/kernel/threads/delete.js';
import { listRuns } from '../../../src/kernel/views/runs.js';
import { Workspaces } from '../../../src/platform/workspace/workspaces.js';
import { Backtester } from '../../support/backtests.js';
import { useClock } from '../../support/clock.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { type ModelRequest, type Reply, answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();
const skip = useClock();

const NEW = { instructions: 'Be generous.' };
const isNew = ({ body }: ModelRequest) => JSON.stringify(body.messages[0]).includes('Be generous');
/** A line that the model says one way under the old instructions, and another under the new. */
const either = (before: Reply, after: Reply) => (request: ModelRequest) => (isNew(request) ? after : before);
const paying = (n: number) => outside.task(use('look', { n }), use('pay', { n }), answer(`paid ${n}`));
const pay = (n: number) => ({ tool: 'pay', arguments: { n } });

describeEachDatabase((database) => {
  async function open(prepare: (config: any) => unknown = () => {}) {
    const config = configFor(outside);
    config.agents.free.tools = [...config.agents.free.tools, 'write_file', 'read_file', 'thread_state'];
    prepare(config);
    const service = await new Stepper(defer, config).open(database);
    const complete = (task: any, fields = {}) => service.complete(task, { agent: 'free', ...fields });
    /** A run of `clerk`, whose approvals get these decisions in turn. */
    const decided = async (task: any, ...decisions: object[]) => {
      const runId = await service.submit(task);
      for (const decision of decisions) await service.decide((await service.advance(runId))[0], decision);
      expect(await service.advance(runId)).toEqual([]);
      return runId;
    };
    const agentWith = (name: string, changes: object) => ({
      agents: { [name]: { ...config.agents[name], ...changes } },
    });
    return { service, config, complete, decided, agentWith, tester: new Backtester(service) };
  }

  test('a new policy costs nothing, and says which calls would now be asked about or denied', async () => {
    const { complete, tester, agentWith } = await open();
    const tasks = [1, 20, 300].map(paying);
    const run_ids = [];
    for (const task of tasks) run_ids.push(await complete(task));
    outside.hits = [];
    const rule = (minimum: number) => [{ tool: 'pay', when: { n: { minimum } } }];
    const candidate = agentWith('free', { approval: { policy: 'auto', ask: rule(10), deny: rule(100) } });

    expect(await tester.estimate({ run_ids, candidate })).toMatchObject({
      runs: 3,
      free_runs: 3,
      cost_usd: 0,
    });
    const report = await tester.run({ run_ids, candidate, budget: { max_usd: 0 } });
    expect(report).toMatchObject({
      cost_usd: 0,
      summary: { same: 1, changed: 2 },
      turns: { before: 9, after: 9, reused: 9 },
    });
    expect(report.runs).toMatchObject([
      { verdict: 'same', verdicts: [] },
      { verdicts: [{ ...pay(20), before: 'allow', after: 'ask' }], actions: { added: [], removed: [] } },
      {
        verdicts: [{ ...pay(300), before: 'allow', after: 'deny' }],
        actions: { added: [], removed: [pay(300)] },
      },
    ]);
    expect(tasks.map(({ requests }) => requests.length)).toEqual([3, 3, 3]);
    expect(outside.hits).toEqual([]);
  });

  test('with play_out, the model is asked from the denied call on, and no earlier', async () => {
    const { complete, tester, agentWith } = await open();
    const task = outside.task(
      use('look'),
      use('pay', { n: 5 }),
      ({ results }) => (results[1]!.includes('denies') ? use('save', { n: 5 }) : answer('paid')),
      answer('saved'),
    );
    const run_ids = [await complete(task)];
    const candidate = agentWith('free', { approval: { policy: 'auto', deny: ['pay'] } });
    const { runs } = await tester.run({ run_ids, candidate, play_out: true });
    expect(runs[0]).toMatchObject({
      actions: { added: [{ tool: 'save' }], removed: [pay(5)] },
      turns: { before: 3, after: 4, reused: 2 },
      answers: { before: 'paid', after: 'saved' },
    });
  });

  test('a candidate that drops a deployed deny rule shows the calls that would now go out', async () => {
    const { complete, tester, agentWith } = await open(
      (config) => (config.agents.free.approval.deny = ['pay']),
    );
    const run_ids = [await complete(paying(7))];
    const report = await tester.run({
      run_ids,
      candidate: agentWith('free', { approval: { policy: 'auto' } }),
    });
    expect(report.runs[0]).toMatchObject({
      verdicts: [{ before: 'deny', after: 'allow' }],
      actions: { added: [pay(7)] },
    });
    expect(report.cost_usd).toBe(0);
  });

  test('a new daily allowance is filled by the runs in their order, each on its own day', async () => {
    const { complete, tester, service } = await open();
    const run_ids = [await complete(paying(6)), await complete(paying(6))];
    skip('1d');
    run_ids.push(await complete(paying(6)));
    const allowances = { a: { tools: { pay: '${arguments.n}' }, per_day: 10 } };
    const report = await tester.run({ run_ids, candidate: { allowances } });
    expect(report.runs.map(({ verdict }: any) => verdict)).toEqual(['same', 'changed', 'same']);
    expect(report.runs[1].verdicts).toMatchObject([
      { after: 'ask', reason: expect.stringContaining('6 of 10 per day') },
    ]);
    expect(await service.services.store.db.selectFrom('allowance_use').selectAll().execute()).toEqual([]);
  });

  test('an allowance is filled in the order of the calls, so a late approval does not change a later run', async () => {
    const { complete, tester, service } = await open((config) => {
      config.allowances = { a: { tools: { pay: '${arguments.n}' }, per_day: 10 } };
    });
    const early = await service.submit(paying(8));
    const [approval] = await service.advance(early);
    skip('1s');
    const later = await complete(paying(3));
    skip('1s');
    await service.decide(approval, { decision: 'approve' });
    for (const again of await service.advance(early)) await service.decide(again, { decision: 'approve' });
    expect(await service.advance(early)).toEqual([]);
    skip('1s');
    const last = await complete(paying(0));

    const run_ids = [early, later, last];
    expect((await tester.run({ run_ids })).summary).toMatchObject({ same: 3, changed: 0 });
    const allowances = { a: { tools: { pay: 1 }, per_day: 2 } };
    const { runs } = await tester.run({ run_ids, candidate: { allowances } });
    expect(runs.map(({ verdict }: any) => verdict)).toEqual(['same', 'same', 'changed']);
  });

  test('a call that an approver edited, and that would no longer be asked about, is found for nothing', async () => {
    const { decided, tester, agentWith } = await open();
    const run_ids = [await decided(paying(150), { decision: 'approve', arguments: { n: 90 } })];
    const candidate = agentWith('clerk', { approval: { policy: 'auto' } });
    const { runs } = await tester.run({ run_ids, candidate, budget: { max_usd: 0 } });
    expect(runs[0]).toMatchObject({ verdict: 'changed', actions: { added: [pay(150)], removed: [pay(90)] } });
  });

  test('a call whose new arguments need an approval is a change, even if those are ignored', async () => {
    const { complete, tester } = await open((config) => {
      config.agents.free.approval.ask = [{ tool: 'pay', when: { n: { minimum: 100 } } }];
    });
    const task = (after: number) =>
      outside.task(either(use('pay', { n: 60 }), use('pay', { n: after })), answer('ok'));
    const run_ids = [await complete(task(120)), await complete(task(70))];
    const { runs } = await tester.run({ run_ids, ...NEW, ignore: ['pay.n'] });
    expect(runs).toMatchObject([
      { verdict: 'changed', verdicts: [{ ...pay(120), before: 'allow', after: 'ask' }] },
      { verdict: 'same', verdicts: [] },
    ]);
  });

  test.each([{ max_usd: 1e-7 }, { max_tokens: 5 }])(
    'a run that used more than %j fails, for nothing',
    async (budget) => {
      const { complete, tester, agentWith } = await open();
      const run_ids = [await complete(paying(1))];
      const report = await tester.run({ run_ids, candidate: agentWith('free', { budget }) });
      expect(report).toMatchObject({
        cost_usd: 0,
        runs: [{ verdict: 'failed', error: { code: 'budget_exceeded' } }],
      });
    },
  );

  test.each([[[]], [['pay']], [['pay.n']]])(
    'no run is now right for being ignored as %j, or for another tool',
    async (ignore) => {
      const { decided, tester } = await open();
      const paid = (after: Reply) => outside.task(either(use('pay', { n: 150 }), after), answer('ok'));
      const run_ids = [
        await decided(paid(use('pay', { n: 300 })), { decision: 'deny' }),
        await decided(paid(use('pay', { n: 300 })), { decision: 'approve', arguments: { n: 90 } }),
        await decided(paid(use('save', { n: 150 })), { decision: 'deny' }),
      ];
      const { people } = await tester.run({ run_ids, ...NEW, ignore });
      expect(people.corrected).toEqual({ runs: 3, now_right: 0 });
    },
  );

  test('a judge that fails is reported with the cause', async () => {
    const { complete, tester } = await open();
    const run_ids = [await complete(outside.task(either(answer('Rude.'), answer('Kind.'))))];
    outside.taskFor('"A":', { error: { status: 404 } });
    const { judge, runs } = await tester.run({ run_ids, ...NEW, judge: { model: 'small' } });
    expect(judge).toMatchObject({ runs: 0, unjudged: 1 });
    expect(runs[0]).toMatchObject({ judgement: null, judge_error: expect.stringContaining('404') });
  });

  test('a low cap is spent on whole runs, and not on the first turns of many', async () => {
    const { complete, tester, service } = await open();
    const turn = { ...use('look'), outputTokens: 1000 };
    const tasks = Array.from({ length: 8 }, () => outside.task(turn, { text: 'ok', outputTokens: 1000 }));
    const run_ids = [];
    for (const task of tasks) run_ids.push(await complete(task));
    const id = await tester.start({ run_ids, ...NEW, budget: { max_usd: 2.2 * tasks[0]!.billedUsd } });
    for (let passes = 0; passes < 8; passes++) await tester.pass();
    const live = await tester.liveRuns();
    expect(live).toHaveLength(2);
    for (const runId of live) await service.advance(runId);
    expect((await tester.finish(id)).summary).toMatchObject({ same: 2, not_run: 6 });
  });

  test('a read that the candidate declares external is no new action, and the control does not make it', async () => {
    const { complete, tester, service } = await open();
    const wavers = outside.task(({ attempt }) => use('look', { n: attempt }), answer('ok'));
    const run_ids = [await complete(paying(1)), await complete(wavers)];
    outside.hits = [];
    const { description, parameters } = service.services.config.tools.specs.get('look')!;
    const candidate = { tools: { look: { description, parameters, effect: 'external' } } };
    const { runs } = await tester.run({ run_ids, ...NEW, candidate, control: true });
    expect(runs).toMatchObject([
      { verdict: 'same', control: { verdict: 'same' } },
      { verdict: 'changed', control: { verdict: 'changed' } },
    ]);
    expect(outside.hits).toEqual([]);
  });

  test('what of a request would have no effect is refused or warned of', async () => {
    const { complete, tester, service, agentWith } = await open(
      (config) => (config.models.other = config.models.small),
    );
    const run_ids = [await complete(paying(1), { model: 'small' })];
    const warningsOf = async (request: object) =>
      (await tester.estimate({ run_ids, ...request })).warnings.join('\n');
    const { description, parameters, source } = service.services.config.tools.specs.get('pay')!;
    const withSource = (other: object) => ({
      candidate: {
        tools: { pay: { description, parameters, request_hash: hashOfRequest({ ...source, ...other }) } },
      },
    });

    expect(await warningsOf({ ...withSource({}), ignore: ['pay', 'pay.n'] })).toBe('');
    expect(await warningsOf(withSource({ bind: { currency: 'EUR' } }))).toMatch(/another url or bind.*: pay/);
    expect(await warningsOf({ ignore: ['pya', 'pay.m'] })).toMatch(
      /"pya".*no such tool.\n"pay.m".*no such argument/,
    );
    expect(await warningsOf({ candidate: agentWith('free', { model: 'other' }) })).toMatch(/named their own/);
    await expect(
      warningsOf({ candidate: { allowances: { a: { tools: { pya: 1 }, per_day: 1 } } } }),
    ).rejects.toThrow(/allowances.a.tools.pya: no tool named "pya"/);
  });

  test('new middleware costs nothing, is told that the run is a rehearsal, and rewrites no result twice', async () => {
    const { complete, tester, service, config } = await open();
    const deploy = (hooks: string) => {
      writeFileSync(join(service.dir, 'hooks.mjs'), `export default { ${hooks} };`);
      config.middleware = ['hooks.mjs'];
      return service.reload();
    };
    const wrap =
      'afterTool: (_, { text }) => ({ text: `<data>${text}</data>` }), afterModel: (_, { text }) => ({ text: text + "!" })';
    await deploy(wrap);
    const run_ids = [await complete(paying(1)), await complete(paying(200))];
    await deploy(
      `${wrap}, beforeTool(call) { if (call.rehearsal && call.tool === 'pay' && call.arguments.n > 100) throw new Error('too much'); }`,
    );
    const report = await tester.run({ run_ids });
    expect(report.cost_usd).toBe(0);
    expect(report.runs).toMatchObject([
      { verdict: 'same', answers: { after: 'paid 1!' } },
      {
        verdict: 'changed',
        verdicts: [{ ...pay(200), after: 'deny', reason: expect.stringContaining('too much') }],
      },
    ]);
  });

  test('middleware that changes a result has the model asked from there on', async () => {
    const { complete, tester, service, config } = await open();
    const task = paying(1);
    const run_ids = [await complete(task)];
    writeFileSync(
      join(service.dir, 'mask.mjs'),
      `export default { afterTool: ({ tool }) => tool === 'pay' ? { text: 'masked' } : undefined };`,
    );
    config.middleware = ['mask.mjs'];
    await service.reload();
    expect((await tester.run({ run_ids })).runs[0]).toMatchObject({
      verdict: 'same',
      turns: { after: 3, reused: 2 },
    });
    expect(task.last.results).toEqual(['look did {"n":1}', 'masked']);
  });

  test('a run that was cancelled while it waited for money is the same if its rehearsal meets that limit', async () => {
    const { tester, service } = await open();
    const id = await service.submit(outside.task(use('look'), answer('ok')), { budget: { max_turns: 1 } });
    await expect(service.advance(id)).rejects.toThrow('"reason":"budget"');
    await service.cancel(id);
    const { runs } = await tester.run({ run_ids: [id], instructions: 'Be brief.' });
    expect(runs).toMatchObject([{ verdict: 'same', error: { code: 'budget_exceeded' } }]);
  });

  test('an unchanged agent is the same in runs that were denied, edited, granted, steered, cancelled or failed', async () => {
    const { complete, decided, tester, service } = await open();
    const approve = { decision: 'approve' };
    const steered = await service.begin(outside.task(use('look'), answer('a')));
    await service.services.steering.sendMessage(ROOT_CALLER, steered, 'And hurry.');
    await service.advance(steered);
    const cancelled = await service.submit(paying(4));
    await service.advance(cancelled);
    await service.cancel(cancelled);
    const run_ids = [
      steered,
      cancelled,
      await decided(paying(1), { decision: 'deny', reason: 'No.' }),
      await decided(paying(2), { ...approve, arguments: { n: 1 } }),
      await decided(outside.task(use('pay', { n: 1 }), use('pay', { n: 2 }), answer('ok')), {
        ...approve,
        for_rest_of_run: true,
      }),
      await decided(outside.task(use('ask_human', { question: 'Who?' }), answer('ok')), {
        decision: 'answer',
        answer: 'Me',
      }),
      await complete(
        outside.task(use('pay', { n: 'x' }), use('nothing'), use('pay', { n: 3 }), {
          error: { status: 400 },
        }),
      ),
      await complete(outside.task(use('pay', { n: 3 })), { budget: { max_turns: 2, on_exceeded: 'fail' } }),
      await complete(outside.task(answer('no JSON'), answer('{"a":1}')), {
        output_schema: { type: 'object' },
      }),
    ];
    const report = await tester.run({ run_ids, budget: { max_usd: 0 } });
    expect(report.runs.filter(({ verdict }: any) => verdict !== 'same')).toEqual([]);
    expect(report.people.corrected).toEqual({ runs: 2, now_right: 0 });
  });

  test('under new instructions, known calls get their recorded results in order, and only a new read is made', async () => {
    const { complete, tester } = await open();
    let polls = 0;
    outside.tools.look = ({ args }) => `look ${args.n}, time ${++polls}`;
    const look = (n: number) => use('look', { n });
    const task = outside.task(
      look(1),
      look(1),
      either(look(2), look(3)),
      use('pay', { n: 1 }),
      either(use('save', { n: 1 }), use('save', { n: 2 })),
      answer('ok'),
    );
    const run_ids = [await complete(task)];
    const billed = task.billedUsd;
    outside.hits = [];

    const report = await tester.run({ run_ids, ...NEW });
    expect(task.last.results).toEqual([
      'look 1, time 1',
      'look 1, time 2',
      'look 3, time 4',
      'pay did {"n":1}',
      expect.stringContaining('Take it as done'),
    ]);
    expect(outside.hits).toMatchObject([{ tool: 'look' }]);
    expect(report.runs[0].actions).toEqual({
      added: [{ tool: 'save', arguments: { n: 2 } }],
      removed: [{ tool: 'save', arguments: { n: 1 } }],
    });
    expect(report.cost_usd).toBeCloseTo(task.billedUsd - billed, 9);

    const ignoring = await tester.run({ run_ids, ...NEW, reads: 'recorded', ignore: ['save.n'] });
    expect(ignoring.summary.same).toBe(1);
    expect(task.last.results[2]).toMatch(/only the reads that were recorded/);
    expect(outside.hits).toHaveLength(1);
  });

  test('a rehearsal has its original’s files, state, earlier transcript, later messages and time', async () => {
    const { complete, tester, service } = await open();
    const first = outside.task(
      use('thread_state', { action: 'update', patch: { plan: 'gold' } }),
      answer('first'),
    );
    const { thread_id } = await service.view(await complete(first, { files: { 'a.txt': 'one' } }));
    const write = (content: string) => use('write_file', { path: 'b.txt', content });
    const task = outside.task(
      answer('unused'),
      answer('unused'),
      use('read_file', { path: 'a.txt' }),
      either(write('old'), write('new')),
      use('read_file', { path: 'b.txt' }),
      answer('ok'),
    );
    const original = await service.begin(task, { thread_id });
    await service.services.steering.sendMessage(ROOT_CALLER, original, 'And hurry.');
    await service.advance(original);
    const [{ statuses: before }] = task.requests.splice(0) as [ModelRequest];
    await complete(
      outside.task(
        ...Array(6).fill(answer('unused')),
        use('thread_state', { action: 'update', patch: { plan: 'none' } }),
        answer('later'),
      ),
      { thread_id, files: { 'a.txt': 'two' } },
    );
    skip('30d');

    const report = await tester.run({ run_ids: [original], ...NEW });
    expect(task.requests.map(({ userTexts }) => userTexts.includes('And hurry.'))).toEqual([
      false,
      true,
      true,
      true,
    ]);
    expect(task.last.results.slice(1)).toEqual([
      expect.stringContaining('one'),
      expect.anything(),
      expect.stringContaining('new'),
    ]);
    expect(task.last.statuses.join()).toContain('"gold"');
    expect(task.last.statuses.join()).not.toContain('"none"');
    const timeIn = (status: string) => Date.parse(/Time: (\S+)/.exec(status)![1]!);
    expect(Math.abs(timeIn(task.last.statuses.at(-1)!) - timeIn(before.at(-1)!))).toBeLessThan(600_000);
    expect(report.runs[0]).toMatchObject({
      verdict: 'same',
      files: { added: [], changed: ['b.txt'], removed: [] },
    });
  });

  test('a question in other words gets the original’s answer, and a further one gets none', async () => {
    const { decided, tester } = await open();
    const ask = (question: string) => use('ask_human', { question });
    const task = outside.task(
      either(ask('Which colour?'), ask('What shade?')),
      either(answer('ok'), ask('Sure?')),
      answer('ok'),
    );
    await tester.run({ run_ids: [await decided(task, { decision: 'answer', answer: 'Teal' })], ...NEW });
    expect(task.last.results).toEqual([
      '[The person was asked "Which colour?", and answered:]\nTeal',
      expect.stringContaining('no answer'),
    ]);
  });

  test('a changed structured output is a change, other wording is not, and a failure is told apart', async () => {
    const { complete, tester } = await open();
    const run_ids = [
      await complete(outside.task(either(answer('{"a":1}'), answer('{"a":2}'))), {
        output_schema: { type: 'object' },
      }),
      await complete(outside.task(either(answer('Yes.'), answer('Indeed.')))),
      await complete(outside.task(either(answer('Yes.'), { error: { status: 400 } }))),
      await complete(outside.task(either({ error: { status: 400 } }, answer('Yes.')))),
    ];
    expect((await tester.run({ run_ids, ...NEW })).runs).toMatchObject([
      { verdict: 'changed' },
      { verdict: 'same', answers: { before: 'Yes.', after: 'Indeed.', differ: true } },
      { verdict: 'failed', error: { code: 'provider_rejected' } },
      { verdict: 'changed', status: { before: 'failed', after: 'completed' } },
    ]);
  });

  test('the report says how many corrected runs the candidate gets right, and how many good ones it changes', async () => {
    const { decided, tester, service } = await open();
    const { store } = service.services;
    const paid = (before: number, after: Reply) =>
      outside.task(either(use('pay', { n: before }), after), answer('ok'));
    const [approve, deny] = [{ decision: 'approve' }, { decision: 'deny' }];
    const run_ids = [
      await decided(paid(900, answer('no')), deny),
      await decided(paid(900, use('pay', { n: 899 })), deny),
      await decided(paid(900, use('pay', { n: 9 })), { ...approve, arguments: { n: 9 } }),
      await decided(paid(5, use('pay', { n: 6 })), { ...approve, arguments: { n: 5 } }),
      await decided(paid(5, use('pay', { n: 5 })), approve),
    ];
    await giveFeedback(store, ROOT_CALLER, run_ids[3]!, { score: 0 });
    await giveFeedback(store, ROOT_CALLER, run_ids[3]!, { score: 1, comment: 'On second thoughts.' });
    await giveFeedback(store, ROOT_CALLER, run_ids[4]!, { score: 0, actor: 'one' });
    await giveFeedback(store, ROOT_CALLER, run_ids[4]!, { score: 0.5, actor: 'another' });
    const listed = async (query: object) =>
      (await listRuns(store, 'default', RunQuery.parse(query))).data.map(({ id }) => run_ids.indexOf(id));
    expect(await listed({ corrected: 'denied' })).toEqual([1, 0]);
    expect(await listed({ corrected: 'edited' })).toEqual([2]);
    expect(await listed({ feedback: 'good' })).toEqual([3]);
    expect(await listed({ feedback: 'bad' })).toEqual([4]);
    expect(await listed({ feedback: 'none', corrected: 'any' })).toEqual([2, 1, 0]);

    const report = await tester.run({ agent: 'clerk', ...NEW });
    expect(report.runs.map(({ correction }: any) => correction)).toEqual([
      'now_right',
      'still_wrong',
      'now_right',
      null,
      null,
    ]);
    expect(report.people).toEqual({
      corrected: { runs: 3, now_right: 2 },
      good: { runs: 1, changed: 1 },
      bad: { runs: 1, changed: 0, judged_better: null },
    });
    expect((await service.steps(report.runs[2].rehearsal_id))[1].result).toBe('pay did {"n":9}');
  });

  test('a control reruns the unchanged agent, and the report gives both rates', async () => {
    const { complete, tester } = await open();
    const changes = () => outside.task(either(use('pay', { n: 1 }), use('pay', { n: 2 })), answer('ok'));
    const wavers = outside.task(({ attempt }) => use('pay', { n: attempt }), answer('ok'));
    const run_ids = [
      await complete(changes()),
      await complete(changes()),
      await complete(wavers),
      await complete(paying(1)),
    ];
    const report = await tester.run({ run_ids, ...NEW, control: true });
    expect(report.control).toEqual({ runs: 4, candidate_rate: 0.75, control_rate: 0.25, p_value: 0.5 });
    expect(report.runs.map(({ control }: any) => control.verdict)).toEqual([
      'same',
      'same',
      'changed',
      'same',
    ]);
  });

  test('a judge hears only answers that differ, in either order, and is paid from the same cap', async () => {
    const { complete, tester } = await open();
    const tasks = Array.from({ length: 6 }, () => outside.task(either(answer('Rude.'), answer('Kind.'))));
    tasks.push(outside.task(answer('Same.')));
    const run_ids = [];
    for (const task of tasks) run_ids.push(await complete(task));
    const billed = () => [...tasks, judge].reduce((sum, task) => sum + task.billedUsd, 0);
    const judge = outside.taskFor('"A":', ({ userTexts: [shown] }) =>
      answer(
        JSON.stringify({
          reason: 'Kinder.',
          same_meaning: false,
          better: JSON.parse(shown!).A === 'Kind.' ? 'A' : 'B',
        }),
      ),
    );
    const before = billed();

    const report = await tester.run({
      run_ids,
      ...NEW,
      judge: { model: 'small', rubric: 'Prefer kindness.' },
    });
    expect(report.judge).toEqual({
      labelled_by: 'model',
      model: 'small',
      runs: 6,
      unjudged: 0,
      same_meaning: 0,
      candidate_better: 6,
      original_better: 0,
    });
    expect(JSON.stringify(judge.last.body)).toContain('Prefer kindness.');
    expect(report.cost_usd).toBeCloseTo(billed() - before, 9);
  });

  test('the cap holds while calls are in flight together, and what it does not reach is not run', async () => {
    const { complete, tester, service } = await open();
    // The originals were cheap, so the backtest expects to afford them all.
    const tasks = Array.from({ length: 10 }, () =>
      outside.task(either(answer('ok'), { text: 'ok', outputTokens: 1000 })),
    );
    const run_ids = [];
    for (const task of tasks) run_ids.push(await complete(task));
    const billed = () => tasks.reduce((sum, task) => sum + task.billedUsd, 0);
    const before = billed();

    const id = await tester.start({ run_ids, ...NEW, budget: { max_usd: 0.04 } });
    while ((await tester.liveRuns()).length < 8) await tester.pass();
    const verdicts = await Promise.all((await tester.liveRuns()).map((runId) => service.model(runId, 1)));
    expect(verdicts.map(({ kind }) => kind)).toContain('answer');
    const report = await tester.finish(id);
    expect(billed() - before).toBeLessThanOrEqual(0.04);
    expect(report.cost_usd).toBeCloseTo(billed() - before, 9);
    expect(report.summary).toEqual({ same: 3, changed: 0, failed: 0, not_run: 7 });
    for (const run of report.runs.filter(({ verdict }: any) => verdict === 'not_run'))
      expect(run).toMatchObject({ reason: expect.stringMatching(/cap/), unpaid: true });
  });

  test('a run that cannot be rehearsed is listed with the reason', async () => {
    const { complete, tester, service } = await open();
    const ok = () => outside.task(answer('ok'));
    const run_ids = [
      await complete(ok(), { files: { 'a.txt': 'gone' } }),
      await complete(ok(), { context: { user: '[redacted]' } }),
      await service.submit(ok()),
      await complete(ok(), { rehearse: true }),
    ];
    rmSync(join(service.dir, 'blobs'), { recursive: true });
    expect(
      (await tester.run({ run_ids })).runs.map(({ verdict, reason }: any) => `${verdict}: ${reason}`),
    ).toEqual([
      'not_run: Some of its files or results are no longer stored.',
      expect.stringMatching(/^not_run: Its context is masked/),
      'not_run: It is still queued.',
      'not_run: It is a rehearsal itself.',
    ]);
  });

  test('a cancelled backtest keeps what it has found, and lets the next one start', async () => {
    const { complete, tester, service } = await open();
    const run_ids = [await complete(paying(1)), await complete(paying(2))];
    const [id, next] = [await tester.start({ run_ids, ...NEW }), await tester.start({ run_ids })];
    while ((await tester.liveRuns()).length < 2) await tester.pass();
    expect((await tester.report(next)).status).toBe('queued');
    await service.advance((await tester.liveRuns())[0]!);
    await tester.backtests.cancel(ROOT_CALLER, id);
    expect(await tester.finish(id)).toMatchObject({ status: 'cancelled', summary: { same: 1, not_run: 1 } });
    expect((await tester.finish(next)).summary.same).toBe(2);
  });

  test('a worker that has outlasted its lease does not stop a rehearsal that the next worker began', async () => {
    const { complete, tester, service } = await open();
    const id = await tester.start({
      run_ids: [await complete(paying(1)), await complete(paying(2))],
      ...NEW,
    });
    const trials = service.services.get(Trials, { strict: false });
    const advance = trials.advance.bind(trials);
    const afterNextTrial = (happen: () => unknown) =>
      jest.spyOn(trials, 'advance').mockImplementationOnce(async (trial) => {
        const isDone = await advance(trial);
        await happen();
        return isDone;
      });
    const shutdown = new AbortController();
    afterNextTrial(() => shutdown.abort());
    await tester.pass(shutdown.signal);
    const begun = await tester.liveRuns();
    expect(begun).toHaveLength(1);
    await service.advance(begun[0]!);

    // While this pass concludes the first run, another pass begins the second.
    afterNextTrial(() => tester.pass());
    await tester.pass();
    expect(await tester.finish(id)).toMatchObject({ status: 'completed', summary: { same: 2, not_run: 0 } });
  });

  test('deleting a run deletes its rehearsals, live or not, and deleting a backtest deletes the rest', async () => {
    const { complete, tester, service } = await open();
    const { store, get } = service.services;
    const run_ids = [await complete(paying(1)), await complete(paying(2)), await complete(paying(3))];
    const id = await tester.start({ run_ids, ...NEW });
    while ((await tester.liveRuns()).length < 3) await tester.pass();
    await deleteRun(store, get(Workspaces), ROOT_CALLER, run_ids[0]!);
    expect((await tester.finish(id)).total).toBe(2);
    await deleteRun(store, get(Workspaces), ROOT_CALLER, run_ids[1]!);
    const rehearsed = async () =>
      (await listRuns(store, 'default', RunQuery.parse({ rehearsal: true }))).data;
    expect(await rehearsed()).toMatchObject([{ rehearsal_of: run_ids[2] }]);
    await tester.backtests.delete(ROOT_CALLER, id);
    expect(await rehearsed()).toEqual([]);
  });

  test('a candidate cannot turn an outside call into a read, and a tool that is not deployed is never called', async () => {
    const { complete, tester, config, agentWith } = await open();
    const task = outside.task(
      either(answer('ok'), { calls: [['pay', { n: 1 }], ['refund', { n: 1 }], ['peek']] }),
      answer('ok'),
    );
    const run_ids = [await complete(task)];
    const { parameters } = config.tools.pay;
    const tools = {
      pay: { description: 'Pays at once', parameters, effect: 'read' },
      refund: { description: 'Refunds', parameters },
      peek: { description: 'Peeks', parameters, effect: 'read' },
    };
    const report = await tester.run({
      run_ids,
      candidate: { ...agentWith('free', { ...NEW, tools: ['pay', 'refund', 'peek'] }), tools },
    });
    expect(report.runs[0].actions.added).toEqual([pay(1), { tool: 'refund', arguments: { n: 1 } }]);
    expect(JSON.stringify(task.last.body.tools)).toContain('Pays at once');
    expect(task.last.results[2]).toMatch(/cannot run the tool "peek"/);
    expect(outside.hits).toEqual([]);
  });

  test('new words for a tool that starts an agent are tried on the model', async () => {
    const { service, complete, tester } = await open((config) => {
      config.tools.consult = { type: 'agent', agent: 'clerk' };
      config.agents.free.tools = ['consult'];
    });
    const task = outside.task(answer('done'));
    const run_ids = [await complete(task)];
    const { description, parameters } = service.services.live.current.tools.specs.get('consult')!;
    const tryWords = (words: string) =>
      tester.run({
        run_ids,
        candidate: { tools: { consult: { description: words, parameters, effect: 'read' } } },
      });
    await tryWords(description);
    expect(task.requests).toHaveLength(1);
    await tryWords('Never use this');
    expect(task.last.body.tools[0].function.description).toBe('Never use this');
  });

  test('what would be wrong with every run is refused at once', async () => {
    const { complete, tester, agentWith } = await open();
    const run_ids = [await complete(paying(1))];
    const refusals: [object, RegExp][] = [
      [{ run_ids, model: 'smal' }, /no model named "smal"/],
      [{ run_ids, model: 'mock/unlisted' }, /no known price/],
      [{ run_ids, judge: { model: 'smal' } }, /judge.model/],
      [{ run_ids, agent: 'fre' }, /no agent named "fre"/],
      [{ run_ids: [...run_ids, 'run_1'] }, /there is no run "run_1"/],
      [{ agent: 'clerk' }, /No run of "clerk".*from_agent/],
      [
        { run_ids, candidate: agentWith('free', { mounts: [{ host: '/etc', at: '/mnt/etc' }] }) },
        /free.mounts: "\/mnt\/etc": no deployed agent/,
      ],
      [
        { run_ids, candidate: agentWith('free', { network: { private: ['10.0.0.0/8'] } }) },
        /free.network.private/,
      ],
      [{ run_ids, candidate: agentWith('free', { mode: 'build-unsafe' }) }, /free.mode/],
      [{ run_ids, candidate: agentWith('free', { tools: ['lok'] }) }, /candidate.agents.free.tools/],
      [
        { run_ids, candidate: { models: { big: { provider: 'other', id: 'x' } } } },
        /no provider named "other"/,
      ],
    ];
    for (const [request, message] of refusals) await expect(tester.start(request)).rejects.toThrow(message);
    const admin = { ...ROOT_CALLER, tenant: 'acme' };
    await expect(tester.start({ candidate: {} }, admin)).rejects.toMatchObject({ status: 403 });
    await expect(tester.start({ run_ids }, admin)).rejects.toMatchObject({ status: 404 });
  });

  test('the same idempotency key gives the same backtest', async () => {
    const { complete, tester } = await open();
    const run_ids = [await complete(paying(1))];
    const [first, second] = await Promise.all(
      [1, 2].map(() => tester.start({ run_ids }, ROOT_CALLER, 'once')),
    );
    expect(second).toBe(first);
    await expect(tester.start({ run_ids, ...NEW }, ROOT_CALLER, 'once')).rejects.toMatchObject({
      status: 409,
    });
  });
});
