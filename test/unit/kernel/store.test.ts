import { beforeEach, expect, test } from '@jest/globals';
import { findRun } from '../../../src/kernel/journal/runs.js';
import { loadHistory, loadPastHistory } from '../../../src/kernel/journal/transcript.js';
import { ROOT_CALLER } from '../../../src/kernel/tenants/keys.js';
import { deleteRun } from '../../../src/kernel/threads/delete.js';
import { listApprovals } from '../../../src/kernel/views/approvals.js';
import { listEvents } from '../../../src/kernel/views/events.js';
import { getRun, listRuns } from '../../../src/kernel/views/runs.js';
import { listSteps } from '../../../src/kernel/views/steps.js';
import { Store } from '../../../src/platform/store/store.js';
import { changesOf } from '../../../src/platform/store/wakeups.js';
import { Workspaces } from '../../../src/platform/workspace/workspaces.js';
import {
  administer,
  createDatabase,
  describeEachDatabase,
  describeWithPostgres,
} from '../../support/databases.js';
import { scratchDir, useCleanup, useOutside } from '../../support/hooks.js';
import { type Services, load, openServices, silent, wire, isCurrent } from '../../support/in-process.js';
import { type Task, answer, configFor, delta, use } from '../../support/outside.js';
import { latch, until } from '../../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const caller = ROOT_CALLER;
const ALL = { limit: 1000, cursor: 0 };

describeEachDatabase((database) => {
  let services: Services;
  beforeEach(async () => {
    services = await openServices(defer, database, configFor(outside));
  });

  const submit = (task: Task, fields = {}) =>
    services.submissions.submit(caller, { agent: 'free', input: task.input, ...fields });
  const model = (runId: string, step: number) =>
    services.modelSteps.run({ runId, step }, new AbortController().signal, isCurrent);
  const tool = (runId: string, step: number) =>
    services.toolSteps.run({ runId, step }, new AbortController().signal, isCurrent);
  const view = (runId: string) => getRun(services.store, 'default', runId);
  const steps = async (runId: string): Promise<any[]> =>
    (await listSteps(services.store.db, 'default', runId, ALL)).data;
  const events = async (runId: string) =>
    (await listEvents(services.store.db, await findRun(services.store.db, 'default', runId), ALL)).data;
  const approvals = async (run_id: string) =>
    (await listApprovals(services.store.db, 'default', { run_id, limit: 100 })).data;

  test('a step that is run again returns its recorded result and does no work', async () => {
    const task = outside.task(use('pay'), answer('ok'));
    const id = await submit(task);
    const verdict = await model(id, 1);
    expect(await model(id, 1)).toEqual(verdict);
    expect([await tool(id, 2), await tool(id, 2)]).toEqual([{ kind: 'done' }, { kind: 'done' }]);
    expect([task.requests.length, outside.hits.length, (await view(id)).usage.model_calls]).toEqual([
      1, 1, 1,
    ]);
  });

  test('a step of a run that has ended and been deleted tells its workflow to stop', async () => {
    const id = await submit(outside.task(answer('ok')));
    await model(id, 1);
    await services.finalizer.finalize(id, { status: 'completed', step: 1 });
    await deleteRun(services.store, services.get(Workspaces), caller, id);
    expect(await model(id, 1)).toMatchObject({ kind: 'stopped' });
    expect(await tool(id, 2)).toMatchObject({ kind: 'stopped' });
  });

  test('a model attempt that was overtaken records nothing, and both attempts are charged', async () => {
    const zombieReply = latch<any>();
    const task = outside.task(({ attempt }) => (attempt === 1 ? zombieReply.opened : answer('newer')));
    const id = await submit(task);
    const zombie = model(id, 1);
    await until('the first request', () => task.requests.length);
    expect(await model(id, 1)).toEqual({ kind: 'answer', step: 1 });
    const before = await view(id);

    zombieReply.open({ text: 'zombie', ...use('pay') });
    expect(await zombie).toMatchObject({ kind: 'retry' });
    expect(await steps(id)).toMatchObject([{ text: 'newer', attempts: 2, cost_usd: before.usage.cost_usd }]);
    expect(JSON.stringify(await events(id))).not.toContain('zombie');
    expect((await view(id)).usage).toEqual({ ...before.usage, model_calls: 2, estimated: true });
    expect(before.usage.cost_usd).toBeGreaterThan(task.billedUsd);
  });

  test.each([
    ['a model call', 1],
    ['a read', 2],
    ['a payment', 3],
  ])('an attempt that Temporal has given up on leaves %s to its replacement', async (_, step) => {
    const release = latch<string>();
    outside.tools = { look: () => release.opened, pay: () => release.opened };
    const reply = { calls: [['look'], ['pay']] } as any;
    const task = outside.task(() => (step === 1 ? release.opened.then(() => reply) : reply));
    const runId = await submit(task);
    if (step > 1) await model(runId, 1);
    const replacement = (step === 1 ? model : tool)(runId, step);
    const sent = () => (step === 1 ? task.requests : outside.hits).length;
    await until('the call', sent);
    const before = await events(runId);

    const runner = step === 1 ? services.modelSteps : services.toolSteps;
    const stale = await runner.run({ runId, step }, new AbortController().signal, async () => false);
    expect([stale, await events(runId)]).toEqual([expect.objectContaining({ cause: 'held' }), before]);
    release.open('done');
    expect((await replacement).kind).not.toBe('retry');
    expect([sent(), await approvals(runId), (await steps(runId))[step - 1]]).toMatchObject([
      1,
      [],
      { status: 'completed', attempts: 1 },
    ]);
  });

  test('an attempt that is replaced just after Temporal has vouched for it asks again', async () => {
    const release = latch<string>();
    outside.tools.look = () => release.opened;
    const runId = await submit(outside.task(use('look')));
    await model(runId, 1);
    const others = [tool(runId, 2)];
    await until('the first call', () => outside.hits.length === 1);

    const isCurrentOnce = async () => {
      if (others.length > 1) return false;
      others.push(tool(runId, 2));
      return until('the replacement’s call', () => outside.hits.length === 2);
    };
    const verdict = await services.toolSteps.run(
      { runId, step: 2 },
      new AbortController().signal,
      isCurrentOnce,
    );
    release.open('seen');
    expect([verdict, ...(await Promise.all(others)), outside.hits.length]).toMatchObject([
      { cause: 'held' },
      { cause: 'overtaken' },
      { kind: 'done' },
      2,
    ]);
  });

  test('an external result that lands late settles its approval; a read’s is dropped', async () => {
    const late = latch<string>();
    outside.tools = {
      pay: () => late.opened,
      look: () => (outside.hits.length <= 2 ? late.opened : 'fresh'),
    };
    const id = await submit(outside.task({ calls: [['pay'], ['look']] }));
    await model(id, 1);
    const zombies = [tool(id, 2), tool(id, 3)];
    await until('both calls', () => outside.hits.length === 2);
    expect([await tool(id, 2), await tool(id, 3)]).toMatchObject([{ kind: 'wait' }, { kind: 'done' }]);

    late.open('late');
    await Promise.all(zombies);
    expect((await steps(id)).slice(1)).toMatchObject([{ result: 'late' }, { result: 'fresh' }]);
    expect(await approvals(id)).toMatchObject([
      { kind: 'unknown_outcome', status: 'decided', via: 'late_result' },
    ]);
    expect([(await view(id)).status, outside.hits.length]).toEqual(['running', 3]);
  });

  test('a gated call does not run, however often its step is tried', async () => {
    const id = await submit(outside.task(use('pay')), { agent: 'clerk' });
    await model(id, 1);
    const verdicts = await Promise.all([1, 2, 3, 4].map(() => tool(id, 2)));
    expect(verdicts.map(({ kind }) => kind)).toEqual(['wait', 'wait', 'wait', 'wait']);
    expect([outside.hits, (await approvals(id)).length]).toEqual([[], 1]);
  });

  test('attempts that race send an external call once', async () => {
    const id = await submit(outside.task(use('pay')));
    await model(id, 1);
    await Promise.all([1, 2, 3, 4, 5, 6].map(() => tool(id, 2)));
    expect([outside.hits.length, (await steps(id))[1].status]).toEqual([1, 'completed']);
  });

  test('a result is held through a commit that fails, and is not fetched again', async () => {
    const task = outside.task(use('pay'));
    const id = await submit(task);
    const { store } = services;
    const changeRun = store.changeRun.bind(store);
    let calls = 0;
    // Claim, commit, commit again: the first commit of each step meets a lost connection.
    store.changeRun = (runId, work) =>
      ++calls % 3 === 2 ? Promise.reject(new Error('connection lost')) : changeRun(runId, work);
    await model(id, 1);
    expect(await tool(id, 2)).toEqual({ kind: 'done' });
    expect([calls, task.requests.length, outside.hits.length]).toEqual([6, 1, 1]);
  });

  test('an attempt that was given up before its claim takes none', async () => {
    const id = await submit(outside.task(use('pay')));
    expect(
      await services.modelSteps.run({ runId: id, step: 1 }, AbortSignal.abort(), isCurrent),
    ).toMatchObject({
      kind: 'retry',
    });
    await model(id, 1);
    expect(
      await services.toolSteps.run({ runId: id, step: 2 }, AbortSignal.abort(), isCurrent),
    ).toMatchObject({
      kind: 'retry',
    });
    expect(await tool(id, 2)).toEqual({ kind: 'done' });
    expect((await steps(id)).map(({ attempts }) => attempts)).toEqual([1, 1]);
  });

  test('a signal that comes after an approval’s time does not approve it', async () => {
    const id = await submit(outside.task(use('pay')), { agent: 'clerk' });
    await model(id, 1);
    await services.store.db.updateTable('approvals').set({ expires_at: 1 }).execute();
    await services.decisions.settle({
      runId: id,
      approvalId: (await approvals(id))[0]!.id,
      signal: { decision: 'approve' },
    });
    await tool(id, 2);
    expect([(await approvals(id))[0]!.status, outside.hits]).toEqual(['expired', []]);
  });

  test('a second replay of a run does not send again the call that the first took over', async () => {
    const id = await submit(outside.task(use('pay')));
    await model(id, 1);
    await services.finalizer.finalize(id, { status: 'cancelled' });
    const [first, second] = [
      await services.replays.replay(caller, { runId: id }),
      await services.replays.replay(caller, { runId: id }),
    ];
    expect([await tool(second, 2), await tool(first, 2)]).toMatchObject([{ kind: 'wait' }, { kind: 'done' }]);
    expect([outside.hits.length, (await approvals(second))[0]!.kind]).toEqual([1, 'unknown_outcome']);
  });

  test('NULs, lone surrogates, key order and unknown fields all survive', async () => {
    const odd = 'a\u0000b\ud83d';
    const call = {
      index: 0,
      id: 'x',
      function: { name: 'look', arguments: JSON.stringify({ z: odd, a: 1 }) },
      signature: 'sig',
    };
    const badCall = { index: 1, id: 'y', function: { name: odd } };
    const chunks = [
      delta({ content: odd, reasoning: 'hm' }),
      delta({ reasoning: 'm', tool_calls: [call, badCall] }),
    ];
    outside.tools.look = () => 'r\u0000';
    const task = outside.task({ chunks }, answer(odd));
    const id = await submit(task, {
      input: `${task.input} ${odd}`,
      metadata: { label: odd },
      context: { odd },
    });
    await model(id, 1);
    await tool(id, 2);
    await model(id, 4);
    await services.finalizer.finalize(id, { status: 'completed', step: 4 });

    const [first, second, third] = await steps(id);
    expect(first.reply).toMatchObject({
      text: odd,
      extra: { reasoning: 'hmm' },
      calls: [{ extra: { signature: 'sig' } }, { name: odd }],
    });
    expect([Object.entries(second.arguments), second.result, third.name]).toEqual([
      [
        ['z', odd],
        ['a', 1],
      ],
      'r\u0000',
      odd,
    ]);
    expect(
      (await listRuns(services.store, 'default', { metadata: { label: odd }, limit: 9 })).data,
    ).toMatchObject([{ output: odd }]);
    expect(task.last.messages[2]).toMatchObject({
      reasoning: 'hmm',
      tool_calls: [{ signature: 'sig' }, {}],
    });
  });

  test('a message that comes between a run’s answer and its end is refused, not lost', async () => {
    const id = await submit(outside.task(answer('ok')));
    await model(id, 1);
    await expect(services.steering.sendMessage(caller, id, 'wait')).rejects.toMatchObject({
      code: 'run_ended',
    });
  });

  test('twin submissions make one run', async () => {
    const ids = await Promise.all(
      Array.from({ length: 12 }, () =>
        services.submissions.submit(caller, { agent: 'free', input: 'x' }, 'key'),
      ),
    );
    expect(new Set(ids).size).toBe(1);
    expect(
      await services.submissions.submit({ ...caller, tenant: 'other' }, { agent: 'free', input: 'x' }, 'key'),
    ).not.toBe(ids[0]);
  });

  test('changes that race get event ids with no gap and no repeat', async () => {
    const id = await submit(outside.task());
    await Promise.all(
      Array.from({ length: 30 }, (_, n) => services.steering.changeBudget(caller, id, { max_turns: n + 1 })),
    );
    expect((await events(id)).map((event) => event.id)).toEqual(Array.from({ length: 30 }, (_, n) => n + 1));
  });

  test('a transaction that fails leaves nothing, and wakes nobody', async () => {
    const id = await submit(outside.task());
    let wakes = 0;
    services.store.wakeups.listen(changesOf(id), () => wakes++);
    const failing = services.store.changeRun(id, async (change) => {
      change.emit('run.resumed', {});
      await change.tellWorkflow({ kind: 'cancel' });
      throw new Error('no');
    });
    await expect(failing).rejects.toThrow('no');
    expect([
      wakes,
      await events(id),
      (await services.store.db.selectFrom('outbox').selectAll().execute()).length,
    ]).toEqual([0, [], 1]);
  });

  test('finalize closes all that is open, once, and nothing starts after it', async () => {
    const id = await submit(outside.task({ calls: [['pay'], ['look']] }), { agent: 'clerk' });
    await model(id, 1);
    await Promise.all([1, 2].map(() => services.finalizer.finalize(id, { status: 'cancelled' })));
    expect([await tool(id, 3), await model(id, 4)]).toMatchObject([{ kind: 'stopped' }, { kind: 'stopped' }]);
    expect((await steps(id)).map(({ status }) => status)).toEqual(['completed', 'cancelled', 'cancelled']);
    expect((await events(id)).slice(-4).map(({ type }) => type)).toEqual([
      'approval.cancelled',
      'tool.completed',
      'tool.completed',
      'run.cancelled',
    ]);
  });

  test('replays that race give the thread one live run', async () => {
    const id = await submit(outside.task(use('look')));
    await model(id, 1);
    await tool(id, 2);
    await services.finalizer.finalize(id, { status: 'cancelled' });
    const replays = await Promise.all(
      [1, 2, 3].map(async () => view(await services.replays.replay(caller, { runId: id }))),
    );
    expect(new Set(replays.map((replay) => replay.thread_id)).size).toBe(3);
    expect(await steps(replays[0]!.id)).toMatchObject([
      { reused: true },
      { reused: true, result: 'look did {}' },
    ]);
  });

  test('runs are paged by labels and by their exact times', async () => {
    const runs = [];
    for (const n of [0, 1, 2, 3, 4]) {
      runs.unshift(await view(await submit(outside.task(), { metadata: { team: 'a', odd: `${n % 2}` } })));
      await until('the clock to move', () => Date.now() > Date.parse(runs[0].created_at));
    }
    const placesOf = async (filter: object, cursor?: string): Promise<number[]> => {
      const page = await listRuns(services.store, 'default', { limit: 2, ...filter, cursor });
      const rest = page.next_cursor ? await placesOf(filter, page.next_cursor) : [];
      return [...page.data.map(({ id }) => runs.findIndex((run) => run.id === id)), ...rest];
    };
    expect(await placesOf({ metadata: { team: 'a', odd: '0' } })).toEqual([0, 2, 4]);
    expect(await placesOf({ metadata: { odd: '1', team: 'b' } })).toEqual([]);
    expect(await placesOf({ created_after: runs[2].created_at })).toEqual([0, 1, 2]);
    expect(await placesOf({ created_before: runs[1].created_at, metadata: { team: 'a' } })).toEqual([
      2, 3, 4,
    ]);
    expect(await placesOf({ created_after: '1901-01-01', created_before: '9999-01-01' })).toHaveLength(5);
  });

  test('a transcript that is kept from turn to turn is the one that the store holds', async () => {
    outside.tools.look = ({ args }) => `page ${args.n} `.repeat(2000);
    const task = outside.task(({ turn, attempt }) =>
      turn === 3 && attempt === 1 ? { error: { status: 500 } } : use('look', { n: turn }),
    );
    const runId = await submit(task);
    for (let step = 1; step < 12; step += 2) {
      if (step > 4) await services.steering.sendMessage(caller, runId, `before ${step}`);
      while ((await model(runId, step)).kind === 'retry')
        await services.steering.sendMessage(caller, runId, 'between attempts');
      await tool(runId, step + 1);
    }
    const run = await findRun(services.store.db, 'default', runId);
    const [kept, stored] = await Promise.all(
      [loadHistory, loadPastHistory].map((load) => load(services.store.db, run, 13)),
    );
    expect(kept).toEqual(stored);
    expect(task.last.userTexts.slice(1)).toEqual([
      'before 5',
      'before 7',
      'between attempts',
      'before 9',
      'before 11',
    ]);
    // Or nothing was kept, and this has shown nothing.
    expect((await loadHistory(services.store.db, run, 13)).transcript[0]).toBe(kept!.transcript[0]);
  });

  test('runs are listed by status, agent and time, and another tenant sees none of it', async () => {
    const [queued, waiting] = [
      await submit(outside.task()),
      await submit(outside.task(use('pay')), { agent: 'clerk' }),
    ];
    await model(waiting, 1);
    const idsOf = async (filter: object, tenant = 'default') =>
      (await listRuns(services.store, tenant, { limit: 9, ...filter })).data.map(({ id }) => id);
    expect(await idsOf({})).toEqual([waiting, queued]);
    expect([await idsOf({ status: 'waiting' }), await idsOf({ agent: 'free' })]).toEqual([
      [waiting],
      [queued],
    ]);
    expect([await idsOf({ created_before: '2001-01-01' }), await idsOf({}, 'other')]).toEqual([[], []]);

    const stranger = { ...caller, tenant: 'other' };
    const approvalId = (await approvals(waiting))[0]!.id;
    for (const attempt of [
      () => getRun(services.store, 'other', waiting),
      () => services.steering.cancel(stranger, waiting),
      () => services.replays.replay(stranger, { runId: waiting, from_step: 1 }),
      () => services.decisions.decide(stranger, { approvalId, decision: { decision: 'approve' } }),
    ]) {
      await expect(attempt()).rejects.toMatchObject({ code: 'not_found' });
    }
  });
});

describeWithPostgres('two processes on one PostgreSQL database', () => {
  test('migrate together, and wake each other, also after losing their connections', async () => {
    const postgresUrl = (await createDatabase('PostgreSQL', defer))!;
    const live = { current: await load(defer, configFor(outside)) };
    const [services, reader] = await Promise.all([
      wire(defer, live, scratchDir(defer), { DATABASE_URL: postgresUrl }),
      Store.open({ postgresUrl, blobs: scratchDir(defer) }, silent),
    ]);
    defer(() => reader.close());
    expect(services.store.id).toBe(reader.id);
    const id = await services.submissions.submit(caller, { agent: 'free', input: 'x' });
    let wakes = 0;
    reader.wakeups.listen(changesOf(id), () => wakes++);
    const changeAndHear = async () => {
      const before = wakes;
      await services.steering.changeBudget(caller, id, { max_turns: 5 });
      await until('a wake-up', () => wakes > before);
    };

    await changeAndHear();
    const beforeOutage = wakes;
    await administer(
      `select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = '${new URL(postgresUrl).pathname.slice(1)}'`,
    );
    await until('the wake-up that follows a reconnection', () => wakes > beforeOutage);
    await changeAndHear();
  });
});
