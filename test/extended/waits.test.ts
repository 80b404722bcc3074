import { createHmac } from 'node:crypto';
import { afterAll, expect, test } from '@jest/globals';
import { stringify } from 'yaml';
import { verifyRecording } from '../../src/app/verify-recording.js';
import { closedPort } from '../support/closed-port.js';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { testWithSandbox } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, childrenOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const THREE_DAYS = { seconds: 3 * 86_400 };
const DOWN = { status: 503, body: 'down' };

describeEachDatabase((database) => {
  const service = useService(outside, async (service) => {
    const { config, env } = service;
    env.DATABASE_URL = await createDatabase(database, defer);
    env.HOOK_SECRET = 'a-secret-for-the-hook';
    config.secrets = { hook: { env: 'HOOK_SECRET' } };
    config.triggers = {
      ci: {
        scheme: 'github',
        secret: 'hook',
        signal: 'build.finished',
        key: '${body.id}',
        data: { state: '${body.state}' },
      },
    };
    config.allowances = {
      tips: { tools: { tip: '${arguments.n}' }, per_day: 100 },
      trees: { tools: { pay: 1 }, per_run: 2 },
    };
    Object.assign(config.tools, {
      build_result: {
        type: 'wait',
        description: 'Wait for a build',
        parameters: { type: 'object', properties: { build: {} } },
        signal: 'build.finished',
        key: '${arguments.build}',
      },
      render: { ...config.tools.pay, url: `${outside.url}/tool/render`, deferred: true },
      frail: { ...config.tools.look, url: `${outside.url}/tool/frail`, retry_for: '1s' },
      tip: { ...config.tools.pay, url: `${outside.url}/tool/tip` },
      absent: { ...config.tools.pay, url: `http://127.0.0.1:${await closedPort()}/` },
    });
    const tools = [...Object.keys(config.tools), 'sleep', 'python'];
    const clerk = { model: 'small', tools, approval: { policy: 'auto' } };
    const steps = [
      { id: 'nap', tool: 'sleep', arguments: { seconds: 0.2 } },
      { id: 'build', tool: 'build_result', arguments: { build: '${input}' } },
      { id: 'film', tool: 'render', arguments: { n: '${steps.build.n}' } },
    ];
    config.agents = {
      clerk: { ...clerk, delegates: ['helper'] },
      helper: clerk,
      line: { ...clerk, strategy: 'pipeline', options: { steps } },
    };
  });

  const waitsFor = (run: any, kind: string) =>
    until(`a wait for ${kind}`, async () =>
      (await service.get(`/v1/runs/${run.id}`)).waits.find((wait: any) => wait.kind === kind),
    );
  const signal = (key: unknown, data?: unknown) =>
    service.post('/v1/signals', { name: 'build.finished', key, data });
  const callBack = async (body: object) => {
    const url = String(outside.hits.findLast(({ tool }) => tool === 'render')!.headers['perdure-callback']);
    return (await fetch(url, { method: 'POST', body: JSON.stringify(body) })).status;
  };
  const delegating = (...helpers: { input: string }[]) =>
    outside.task(
      { calls: helpers.map(({ input }) => ['delegate', { agent: 'helper', task: input }]) },
      answer('done'),
    );
  const python = (code: string) =>
    outside.task(
      use('python', { code: `from json import loads\nfrom perdure import *\n${code}` }),
      answer('done'),
    );
  const differenceOf = async (run: any) => {
    const config = service.write('today.yaml', stringify(service.config));
    return (await verifyRecording(await service.get(`/v1/runs/${run.id}/export`), { config })).difference;
  };

  test('a pipeline sleeps, waits for a signal and waits for a callback, and its recording verifies', async () => {
    outside.tools.render = () => ({ status: 202 });
    const run = await service.post('/v1/runs', { agent: 'line', input: 'p1' });
    await waitsFor(run, 'signal');
    await signal('p1', { n: 7 });
    await waitsFor(run, 'callback');
    expect(await callBack({ result: { url: 'a.mp4' } })).toBe(200);
    expect((await service.reach(run, 'completed')).output).toEqual({ url: 'a.mp4' });
    expect(outside.hits.map(({ args }) => args)).toEqual([{ n: 7 }]);
    expect(await differenceOf(run)).toBeNull();
  });

  test('a pipeline’s replay goes on with its callback', async () => {
    outside.tools.render = () => ({ status: 202 });
    const run = await service.post('/v1/runs', { agent: 'line', input: 'p2' });
    await signal('p2', { n: 1 });
    const { until } = await waitsFor(run, 'callback');
    await service.post(`/v1/runs/${run.id}/cancel`);
    await service.reach(run, 'cancelled');
    expect(await callBack({ result: 'film' })).toBe(409);
    const replay = await service.replay(run);
    expect(await waitsFor(replay, 'callback')).toMatchObject({ until });
    expect(await callBack({ result: 'film' })).toBe(200);
    expect((await service.reach(replay, 'completed')).output).toBe('film');
    expect(outside.hits).toHaveLength(1);
  });

  testWithSandbox('a script sleeps and waits for a signal through a crash, and repeats no call', async () => {
    const task = python(
      'tools.pay(n=1)\ntools.sleep(seconds=0.2)\nprint(loads(tools.build_result(build="s1"))["n"] + 1)',
    );
    const run = await service.submit(task);
    await waitsFor(run, 'signal');
    await service.crash();
    await signal('s1', { n: 41 });
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(['42']);
    expect(outside.hits).toHaveLength(1);
  });

  testWithSandbox('a message ends one sleep of a script, and not the next', async () => {
    const task = python('print(*(loads(tools.sleep(seconds=each))["ended_early"] for each in (86400, 0.2)))');
    const run = await service.submit(task);
    await waitsFor(run, 'time');
    await service.post(`/v1/runs/${run.id}/messages`, { input: 'Wake up' });
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(['True False']);
  });

  testWithSandbox('a pause of a tool holds a script’s call of it', async () => {
    const pause = await service.post('/v1/pauses', { tool: 'pay' });
    const run = await service.submit(python('tools.look(n=1)\ntools.pay(n=2)'));
    await waitsFor(run, 'pause');
    expect(outside.hits.map(({ tool }) => tool)).toEqual(['look']);
    await service.request('DELETE', `/v1/pauses/${pause.id}`);
    await service.reach(run, 'completed');
    expect(outside.hits.map(({ tool }) => tool)).toEqual(['look', 'pay']);
  });

  test('a run shows the sleep of its sub-agent, and a message to it ends that', async () => {
    const helper = outside.task(use('sleep', THREE_DAYS), answer('woken'));
    const run = await service.submit(delegating(helper));
    const wait = await waitsFor(run, 'time');
    expect(wait.run_id).toBe((await childrenOf(service, run))[0].id);
    expect((await service.get(`/v1/runs/${run.id}`)).waiting_for).toEqual(['time']);
    await service.post(`/v1/runs/${run.id}/messages`, { input: 'They have replied' });
    await service.reach(run, 'completed');
    expect(helper.last.results[0]).toContain('the agent that you work for');
  });

  test('a replay goes on with the deadline of a sub-agent’s sleep', async () => {
    const run = await service.submit(delegating(outside.task(use('sleep', THREE_DAYS))));
    const { until } = await waitsFor(run, 'time');
    await service.post(`/v1/runs/${run.id}/cancel`);
    await service.reach(run, 'cancelled');
    expect(await waitsFor(await service.replay(run), 'time')).toMatchObject({ until });
  });

  test('a sub-agent gets a signal that came before it was started', async () => {
    const helper = outside.task(use('build_result', { build: 'h1' }), answer('ok'));
    const boss = outside.task(
      () => signal('h1', 'green').then(() => use('delegate', { agent: 'helper', task: helper.input })),
      answer('done'),
    );
    await service.complete(boss);
    expect(helper.last.results).toEqual(['green']);
  });

  test('a cancel ends every kind of wait at once', async () => {
    outside.tools.render = () => ({ status: 202 });
    const pause = await service.post('/v1/pauses', { tool: 'save' });
    const calls: any = [
      ['sleep', THREE_DAYS],
      ['build_result', { build: 'never' }],
      ['render'],
      ['absent'],
      ['save'],
    ];
    const run = await service.submit(outside.task({ calls }));
    const later = await service.submit(outside.task(), {
      start_at: new Date(Date.now() + 86_400_000).toISOString(),
    });
    for (const kind of ['time', 'signal', 'callback', 'outage', 'pause']) await waitsFor(run, kind);
    for (const each of [run, later]) {
      await service.post(`/v1/runs/${each.id}/cancel`);
      expect(await service.reach(each, 'cancelled')).toMatchObject({
        waits: [],
        waiting_for: [],
        retrying: null,
      });
    }
    await service.request('DELETE', `/v1/pauses/${pause.id}`);
  });

  test('a waiting run has no activity', async () => {
    const run = await service.submit(outside.task(use('sleep', THREE_DAYS)));
    await waitsFor(run, 'time');
    const workflow = (await service.temporal()).workflow.getHandle(run.id);
    await until(
      'its timer',
      async () => (await workflow.fetchHistory()).events?.at(-1)?.timerStartedEventAttributes,
    );
    expect((await workflow.describe()).raw.pendingActivities).toEqual([]);
  });

  test('a Temporal signal needs the run’s token, and reaches only that run', async () => {
    const waiting = () => outside.task(use('build_result', { build: 't1' }), answer('ok'));
    const [task, other] = [waiting(), waiting()];
    const [run, otherRun] = [await service.submit(task), await service.submit(other)];
    for (const each of [run, otherRun]) await waitsFor(each, 'signal');
    const tokenOf = async ({ id }: any) => (await service.get(`/v1/runs/${id}/signal-token`)).token;
    const workflow = (await service.temporal()).workflow.getHandle(run.id);
    const body = { name: 'build.finished', key: 't1' };
    await workflow.signal('signal', 'nonsense');
    await workflow.signal('signal', { ...body, data: 'no token' });
    await workflow.signal('signal', { ...body, data: 'wrong token', token: await tokenOf(otherRun) });
    await service.logged('ignored a forbidden signal');
    await workflow.signal('signal', { ...body, data: 'green', token: await tokenOf(run) });
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(['green']);

    await signal('t1', 'its own');
    await service.reach(otherRun, 'completed');
    expect(other.last.results).toEqual(['its own']);
  });

  test('a trigger sends a signal, once for each delivery', async () => {
    const task = outside.task(use('build_result', { build: 99 }), answer('ok'));
    const run = await service.submit(task);
    const body = '{"id": 99, "state": "passed"}';
    const signature = `sha256=${createHmac('sha256', service.env.HOOK_SECRET!).update(body).digest('hex')}`;
    const deliver = () => service.post('/v1/triggers/ci', body, { 'x-hub-signature-256': signature });
    expect(await deliver()).toEqual({
      ...(await deliver()),
      run_id: null,
      signal_id: expect.stringMatching(/^sig_/),
    });
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(['{"state":"passed"}']);
  });

  test('a trigger refuses a delivery whose key is null', async () => {
    const body = '{"id": null, "state": "passed"}';
    const signature = `sha256=${createHmac('sha256', service.env.HOOK_SECRET!).update(body).digest('hex')}`;
    const reply = await service.request('POST', '/v1/triggers/ci', body, {
      'x-hub-signature-256': signature,
    });
    expect(reply.json.detail).toContain('neither text nor a number');
  });

  test('an outage in a sub-agent fails the whole run, and a replay resumes both', async () => {
    outside.tools.frail = () => DOWN;
    const helper = outside.task(use('pay'), use('frail'), answer('ok'));
    const boss = delegating(helper);
    const run = await service.submit(boss);
    expect((await service.reach(run, 'failed')).error.code).toBe('tool_unavailable');
    expect(boss.requests).toHaveLength(1);
    expect(await differenceOf(run)).toBeNull();

    outside.tools.frail = () => 'up';
    await service.reach(await service.replay(run), 'completed');
    expect(helper.last.results.at(-1)).toBe('up');
    expect(outside.hits.filter(({ tool }) => tool === 'pay')).toHaveLength(1);
  });

  testWithSandbox('a script’s call waits through an outage', async () => {
    outside.tools.look = () => (outside.hits.length < 3 ? DOWN : 'up');
    const task = python('print(tools.look())');
    await service.complete(task);
    expect(task.last.results).toEqual(['up']);
  });

  test('sub-agents share their run’s allowance', async () => {
    const run = await service.submit(
      delegating(...[1, 2, 3].map((n) => outside.task(use('pay', { n }), answer('ok')))),
    );
    const asked = await approveNext(service, run, { decision: 'deny' });
    await service.reach(run, 'completed');
    expect(asked.detail).toContain('"trees"');
    expect(outside.hits).toHaveLength(2);
  });

  test('a recording verifies though other runs had used up its allowance', async () => {
    await service.complete(outside.task(use('tip', { n: 90 }), answer('ok')));
    const run = await service.submit(outside.task(use('tip', { n: 20 }), answer('ok')));
    await approveNext(service, run);
    await service.reach(run, 'completed');
    expect(await differenceOf(run)).toBeNull();
  });

  test('the metrics count what runs wait for', async () => {
    await waitsFor(await service.submit(outside.task(use('sleep', THREE_DAYS))), 'time');
    expect(await service.get('/metrics')).toMatch(/^perdure_runs_waiting\{for="time"\} [1-9]/m);
  });
});
