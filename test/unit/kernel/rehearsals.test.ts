import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { FailureQuery } from '../../../src/domain/failures.js';
import { RunQuery } from '../../../src/domain/run.js';
import { UsageQuery } from '../../../src/domain/tenancy.js';
import { listFailures } from '../../../src/features/failures/groups.js';
import { Pauses } from '../../../src/kernel/policy/pauses.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { listUsage } from '../../../src/kernel/tenants/usage.js';
import { forkThread } from '../../../src/kernel/threads/lifecycle.js';
import { listRuns } from '../../../src/kernel/views/runs.js';
import { listThreads } from '../../../src/kernel/views/threads.js';
import { describeEachDatabase } from '../../support/databases.js';
import { useCleanup, useOutside } from '../../support/hooks.js';
import { answer, configFor, use } from '../../support/outside.js';
import { Stepper } from '../../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();

const REHEARSE = { rehearse: true };
const POLICIES = ['auto', 'gated', 'strict', 'manual', 'deny_mutations'];
const TOOLS = [
  'look',
  'save',
  'pay',
  'ask_human',
  'remember',
  'thread_state',
  'write_file',
  'sleep',
  'built',
];

describeEachDatabase((database) => {
  function open(prepare: (config: any) => unknown = () => {}) {
    const config = configFor(outside);
    config.tools.built = { type: 'wait', description: 'Waits for a build', signal: 'built' };
    config.agents.clerk.tools = config.agents.free.tools = TOOLS;
    prepare(config);
    return new Stepper(defer, config).open(database);
  }
  const callsOf = async (service: Stepper, runId: string) =>
    (await service.steps(runId)).filter(({ kind }) => kind === 'tool');

  test('whatever a rehearsal calls, under any policy, nothing outside it changes', async () => {
    const service = await open((config) => {
      for (const policy of POLICIES)
        config.agents[policy] = { ...config.agents.clerk, approval: { policy }, memory: { threads: true } };
      config.allowances = {
        payments: { tools: { pay: '${arguments.n}', look: 1 }, per_day: 50, per_run: 9 },
      };
      config.webhooks = {
        all: {
          url: `${outside.url}/tool/hook`,
          format: 'slack',
          events: ['run.completed', 'approval.requested'],
        },
      };
    });
    const { db } = service.services.store;
    const real = await service.complete(
      outside.task(use('pay', { n: 1 }), use('remember', { text: 'A.' }), answer('ok')),
      { agent: 'auto' },
    );
    const { thread_id } = await service.view(real);
    const shared = [
      'approvals',
      'deliveries',
      'memory_entries',
      'memory_backlog',
      'allowance_use',
      'signals',
    ] as const;
    const world = async () => ({
      tables: await Promise.all(shared.map((table) => db.selectFrom(table).selectAll().execute())),
      threads: await db.selectFrom('threads').selectAll().where('is_rehearsal', '=', 0).execute(),
      runs: await db.selectFrom('runs').selectAll().where('rehearsal', 'is', null).execute(),
      sent: outside.hits.filter(({ tool }) => tool !== 'look'),
    });
    const before = await world();

    const n = fc.integer({ min: 0, max: 12 });
    const call = fc.oneof(
      fc.tuple(fc.constantFrom('look', 'save', 'pay'), fc.record({ n })),
      fc.constantFrom<[string, object]>(
        ['ask_human', { question: 'May I?' }],
        ['remember', { text: 'B.' }],
        ['thread_state', { action: 'update', patch: { a: 1 } }],
        ['write_file', { path: 'a.txt', content: 'a' }],
        ['sleep', { seconds: 86_400 }],
        ['built', {}],
      ),
    );
    const turns = fc.array(fc.array(call, { minLength: 1, maxLength: 4 }), { minLength: 1, maxLength: 2 });
    const start = fc.constantFrom('new', 'thread', 'replay');
    await fc.assert(
      fc.asyncProperty(turns, fc.constantFrom(...POLICIES), start, async (lines, agent, how) => {
        const script = [...lines.map((calls) => ({ calls })), answer('end')];
        const earlier = Array(how === 'new' ? 0 : 3).fill(answer('unused'));
        const task = outside.task(...earlier, ...script);
        const reads = outside.hits.length;
        const runId = await (how === 'replay'
          ? service.replay(real, { ...REHEARSE, agent, input: task.input })
          : service.submit(task, { ...REHEARSE, agent, ...(how === 'thread' && { thread_id }) }));

        expect(await service.advance(runId)).toEqual([]);
        expect(await service.view(runId)).toMatchObject({
          status: 'completed',
          output: 'end',
          rehearsal: true,
        });
        expect(await world()).toEqual(before);
        const made = (await callsOf(service, runId)).filter(
          ({ name, verdict }) => name === 'look' && verdict === 'allow',
        );
        expect(outside.hits.length - reads).toBe(made.length);
      }),
      { seed: 19, numRuns: 25 },
    );
  });

  test('a held call shows the verdict that it would have got, and the model takes it as done', async () => {
    const service = await open(
      (config) => (config.agents.clerk.approval = { allow: ['save'], deny: ['look'] }),
    );
    const task = outside.task({ calls: [['pay', { n: 1 }], ['save', { n: 2 }], ['look']] }, answer('ok'));
    const calls = await callsOf(service, await service.complete(task, REHEARSE));
    expect(calls).toMatchObject([
      { status: 'held', verdict: 'ask', verdict_reason: 'gated: the effect is external', attempts: 0 },
      { status: 'held', verdict: 'allow' },
      { status: 'denied', verdict: 'deny' },
    ]);
    expect(task.last.results[0]).toMatch(/Take it as done/);
  });

  test('a read that needs an approval is not made, but a gated change to the run’s own files is', async () => {
    const service = await open((config) => (config.agents.clerk.approval = { policy: 'manual' }));
    const task = outside.task(
      { calls: [['look'], ['write_file', { path: 'a', content: 'b' }]] },
      answer('ok'),
    );
    const runId = await service.complete(task, REHEARSE);
    expect(await callsOf(service, runId)).toMatchObject([
      { status: 'held', verdict: 'ask' },
      { status: 'completed', verdict: 'ask' },
    ]);
    expect(outside.hits).toEqual([]);
    expect((await service.view(runId)).artifacts).toMatchObject([{ path: 'a' }]);
  });

  test('a gated call that was held stays held in a replay of the rehearsal', async () => {
    const service = await open((config) => {
      config.agents.clerk = { ...config.agents.clerk, delegates: ['free'], approval: { ask: ['delegate'] } };
    });
    let runId = await service.complete(
      outside.task(use('delegate', { task: 'Read it.' }), answer('ok')),
      REHEARSE,
    );
    for (let replays = 0; replays < 2; replays++) {
      runId = await service.replay(runId, { from_step: 1 });
      await service.model(runId, 1);
      expect(await service.ended(runId)).toMatchObject({ status: 'held', child_run_id: null });
      await service.advance(runId);
    }
  });

  test('a question and a wait are told that there is no answer, and a sleep ends at once', async () => {
    const service = await open();
    const calls: any = [['ask_human', { question: 'Which?' }], ['built'], ['sleep', { seconds: 86_400 }]];
    const task = outside.task({ calls }, answer('ok'));
    await service.complete(task, REHEARSE);
    const [asked, waited, slept] = task.last.results;
    expect(asked).toMatch(/no answer to this is on record/);
    expect(waited).toMatch(/no answer to this is on record/);
    expect(Date.parse(JSON.parse(slept!).now)).toBeGreaterThan(Date.now() + 86_000_000);
  });

  test('a rehearsal sees what an allowance has left today, and adds its own calls to that', async () => {
    const service = await open(
      (config) => (config.allowances = { a: { tools: { pay: '${arguments.n}' }, per_day: 10 } }),
    );
    await service.complete(outside.task(use('pay', { n: 6 }), answer('ok')), { agent: 'free' });
    const task = outside.task(use('pay', { n: 3 }), use('pay', { n: 2 }), answer('ok'));
    const calls = await callsOf(service, await service.complete(task, { ...REHEARSE, agent: 'free' }));
    expect(calls).toMatchObject([
      { verdict: 'allow' },
      { verdict: 'ask', verdict_reason: expect.stringContaining('9 of 10 per day is used') },
    ]);
  });

  test('a rehearsal in a thread reads its transcript, and no real run can go on from the rehearsal', async () => {
    const service = await open();
    const { thread_id } = await service.view(await service.complete(outside.task(answer('first'))));
    const task = outside.task(answer('unused'), answer('second'));
    const rehearsal = await service.view(await service.complete(task, { ...REHEARSE, thread_id }));
    expect(rehearsal.output).toBe('second');
    expect(rehearsal.thread_id).not.toBe(thread_id);

    const fork = await forkThread(service.services.store, ROOT_CALLER, rehearsal.thread_id, undefined);
    for (const id of [rehearsal.thread_id, fork])
      await expect(service.submit(task, { thread_id: id })).rejects.toThrow(/thread of a rehearsal/);
    await expect(service.replay(rehearsal.id, { rehearse: false })).rejects.toThrow(/is a rehearsal/);
    expect((await service.view(await service.replay(rehearsal.id, { from_step: 1 }))).rehearsal).toBe(true);
  });

  test('a rehearsed replay gets the recorded results, and leaves a call in doubt to the real replay', async () => {
    const service = await open();
    outside.tools.pay = ({ args }) => (args.n === 2 ? { reset: true } : 'receipt 1');
    const task = outside.task(use('pay', { n: 1 }), use('pay', { n: 2 }), answer('ok'));
    const original = await service.submit(task, { agent: 'free' });
    expect(await service.advance(original)).toMatchObject([{ kind: 'unknown_outcome' }]);
    await service.cancel(original);

    for (const from_step of [1, undefined]) {
      const rehearsal = await service.replay(original, { ...REHEARSE, from_step });
      expect(await service.advance(rehearsal)).toEqual([]);
      expect(task.last.results).toEqual(['receipt 1', expect.stringContaining('Take it as done')]);
    }
    expect(outside.hits).toHaveLength(2);
    expect((await service.view(original)).replayed_by).toEqual([]);

    const replay = await service.replay(original);
    expect(await service.advance(replay)).toMatchObject([{ kind: 'unknown_outcome', already_made: null }]);
    expect((await service.view(replay)).thread_id).toBe((await service.view(original)).thread_id);
  });

  test('a call that a rehearsal has held is not taken for one that has been made', async () => {
    const service = await open();
    const task = outside.task(({ attempt }) => (attempt === 1 ? answer('no') : use('pay')), answer('paid'));
    const original = await service.complete(task, { agent: 'free' });
    await service.advance(await service.replay(original, { ...REHEARSE, from_step: 1 }));
    expect(await service.advance(await service.replay(original, { from_step: 1 }))).toEqual([]);
    expect(outside.hits).toHaveLength(1);
  });

  test('rehearsals stay out of lists and failures unless they are asked for, and their cost shows apart', async () => {
    const service = await open();
    const { store } = service.services;
    const failing = () => outside.task(use('look'), { error: { status: 400 } });
    const [real, rehearsal] = [
      await service.complete(failing()),
      await service.complete(failing(), REHEARSE),
    ];
    const listed = async (query: object) =>
      (await listRuns(store, 'default', RunQuery.parse(query))).data.map(({ id }) => id);
    const failed = async (query: object) =>
      (await listFailures(store, 'default', FailureQuery.parse(query))).data.flatMap(
        ({ run_ids }) => run_ids,
      );

    expect(await listed({})).toEqual([real]);
    expect(await listed({ q: 'task', rehearsal: 'false' })).toEqual([real]);
    expect(await listed({ rehearsal: 'true' })).toEqual([rehearsal]);
    expect(await failed({})).toEqual([real]);
    expect(await failed({ rehearsal: true })).toEqual([rehearsal]);
    expect((await listThreads(store.db, 'default', { limit: 10 })).data).toMatchObject([
      { latest_run_id: real },
    ]);
    expect((await listUsage(store.db, ROOT_CALLER, UsageQuery.parse({}))).data).toMatchObject([
      { rehearsal: false, cost_usd: (await service.view(real)).usage.cost_usd },
      { rehearsal: true, cost_usd: (await service.view(rehearsal)).usage.cost_usd },
    ]);
  });

  test('a paused agent can be rehearsed, and a paused tenant cannot', async () => {
    const service = await open();
    const pauses = service.services.get(Pauses);
    await pauses.create(ROOT_CALLER, { agent: 'clerk' });
    expect((await service.view(await service.complete(outside.task(answer('ok')), REHEARSE))).output).toBe(
      'ok',
    );
    await pauses.create(ROOT_CALLER, {});
    const runId = await service.submit(outside.task(answer('ok')), REHEARSE);
    expect(await service.model(runId, 1)).toMatchObject({ kind: 'parked', reason: 'pause' });
  });
});
