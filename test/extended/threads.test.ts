import { afterAll, describe, expect, test } from '@jest/globals';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';

const outside = useOutside();

describeEachDatabase((database) => {
  const defer = useCleanup(afterAll);
  const service = useService(outside, async ({ config, env }) => {
    env.DATABASE_URL = await createDatabase(database, defer);
    config.agents.clerk.tools.push('thread_state', 'write_file', 'read_file');
    config.agents.chatty = { ...config.agents.clerk, status: 'each_turn' };
    config.agents.small = { ...config.agents.clerk, limits: { workspace: '1KB' } };
    config.models.narrow = { ...config.models.small, context_window: 4000, max_output_tokens: 500 };
  });
  const thread = (run: any) => service.get(`/v1/threads/${run.thread_id}`);
  const parked = async (...lines: Parameters<typeof outside.task>) => {
    const task = outside.task(...lines);
    const run = await service.submit(task);
    return { task, run, approval: (await service.pending(run))[0], on: { thread_id: run.thread_id } };
  };

  describe('a busy thread', () => {
    test('runs what is submitted in order, each on the transcript and files that the last one left', async () => {
      const first = await parked(
        use('pay'),
        use('write_file', { path: 'a', content: 'from the first' }),
        answer('one'),
      );
      const [second, dropped, third] = [
        outside.task(answer('two')),
        outside.task(),
        outside.task(answer('three')),
      ];
      const runs = [
        await service.submit(second, { ...first.on, files: { b: 'with the second' } }),
        await service.submit(dropped, first.on),
        await service.submit(third, first.on),
      ];
      expect(await thread(first.run)).toMatchObject({
        latest_run_id: first.run.id,
        queued_run_ids: runs.map(({ id }) => id),
      });
      await service.reach(await service.post(`/v1/runs/${runs[1].id}/cancel`), 'cancelled');
      expect(second.requests).toEqual([]);

      await service.decide(first.approval, { decision: 'approve' });
      await service.reach(runs[2], 'completed');
      expect(third.last.userTexts).toEqual([
        first.task.input,
        second.input,
        expect.stringMatching(/Added.*"b"/),
        third.input,
      ]);
      expect((await service.get(`/v1/runs/${runs[2].id}/files`)).data.map(({ path }: any) => path)).toEqual([
        'a',
        'b',
      ]);
      expect((await service.request('POST', `/v1/runs/${runs[1].id}/replay`)).json.code).toBe(
        'run_not_started',
      );
      const { data } = await service.get(`/v1/threads/${first.run.thread_id}/messages`);
      expect(data.map(({ text }: any) => text)).toEqual([
        first.task.input,
        'one',
        second.input,
        'two',
        dropped.input,
        third.input,
        'three',
      ]);
    });

    test('fails a waiting run whose files no longer fit, and goes on to the next', async () => {
      const first = await parked(
        use('pay'),
        use('write_file', { path: 'a', content: 'x'.repeat(900) }),
        answer('one'),
      );
      const tooMuch = await service.submit(outside.task(), {
        ...first.on,
        agent: 'small',
        files: { b: 'y'.repeat(900) },
      });
      const next = await service.submit(outside.task(answer('fine')), first.on);
      await service.decide(first.approval, { decision: 'approve' });
      expect((await service.reach(tooMuch, 'failed')).error.code).toBe('files_refused');
      await service.reach(next, 'completed');
    });

    test('refuses with reject, and with interrupt cancels all that is ahead', async () => {
      const first = await parked(use('pay'));
      const refused = await service.request('POST', '/v1/runs', {
        agent: 'clerk',
        input: 'x',
        ...first.on,
        on_busy: 'reject',
      });
      expect([refused.status, refused.json.code]).toEqual([409, 'thread_busy']);
      const waiting = await service.submit(outside.task(), first.on);
      const urgent = outside.task(answer('now'));
      await service.complete(urgent, { ...first.on, on_busy: 'interrupt' });
      await Promise.all([first.run, waiting].map((run) => service.reach(run, 'cancelled')));
      expect([urgent.last.userTexts, urgent.last.results, outside.hits]).toEqual([
        [first.task.input, urgent.input],
        [expect.stringMatching(/run ended/)],
        [],
      ]);
    });

    test('never has two runs going, however many come at once', async () => {
      const { id } = await service.post('/v1/threads');
      const task = outside.task(answer('next'));
      const runs = await Promise.all(
        Array.from({ length: 8 }, () => service.submit(task, { thread_id: id })),
      );
      await Promise.all(runs.map((run) => service.reach(run, 'completed')));
      expect(task.requests.map(({ turn }) => turn)).toEqual([0, 1, 2, 3, 4, 5, 6, 7]);
    });
  });

  test('the agent and the caller share a state, which a replay has as it was at its step', async () => {
    const { id } = await service.post('/v1/threads', { state: { order: { id: 7, note: 'old' } } });
    const update = use('thread_state', { action: 'update', patch: { order: { note: null, paid: true } } });
    const task = outside.task(update, use('pay'), answer('ok'));
    const run = await service.submit(task, { thread_id: id });
    const [approval] = await service.pending(run);
    const change = (method: string, body: object) => service.request(method, `/v1/threads/${id}/state`, body);
    expect((await change('PATCH', { state: { x: 1 }, if_version: 1 })).json.code).toBe('version_conflict');
    expect((await change('PUT', { state: { x: 'x'.repeat(20_000) } })).json.detail).toMatch(/16384/);
    expect((await change('PATCH', { state: { by: 'caller\0' }, if_version: 2 })).json).toMatchObject({
      state_version: 3,
    });
    await service.decide(approval, { decision: 'approve' });
    await service.reach(run, 'completed');
    expect(task.last.statuses.map((status) => JSON.parse(/Thread state: (.*)/.exec(status)![1]!))).toEqual([
      { order: { id: 7, note: 'old' } },
      { order: { id: 7, paid: true } },
      { order: { id: 7, paid: true }, by: 'caller\0' },
    ]);

    task.lines = [answer('again')];
    const replay = await service.reach(await service.replay(run, { from_step: 3 }), 'completed');
    expect((await thread(replay)).state).toEqual({ order: { id: 7, paid: true } });
  });

  test('a fork and a replay go their own way, and outlive the thread that they came from', async () => {
    const tasks = [outside.task(answer('one')), outside.task(answer('two'))];
    const first = await service.complete(tasks[0]!, { files: { a: '1' } });
    const path = `/v1/threads/${first.thread_id}`;
    const second = await service.complete(tasks[1]!, { thread_id: first.thread_id, files: { a: '2' } });
    const fork = await service.post(`${path}/fork`, { run_id: first.id });
    const replay = await service.reach(await service.replay(second, { from_step: 1 }), 'completed');
    expect((await service.get('/v1/threads?limit=3')).data.map(({ id }: any) => id)).toEqual([
      replay.thread_id,
      fork.id,
      first.thread_id,
    ]);

    expect((await service.request('DELETE', path)).status).toBe(204);
    for (const gone of [path, `/v1/runs/${first.id}`])
      expect((await service.request('GET', gone)).status).toBe(404);
    for (const [thread_id, inputs, content] of [
      [fork.id, 1, '1'],
      [replay.thread_id, 2, '2'],
    ]) {
      const next = outside.task(answer('on'));
      const run = await service.complete(next, { thread_id });
      expect(next.last.userTexts.filter((text) => text.startsWith('task'))).toEqual(
        [...tasks.slice(0, inputs), next].map(({ input }) => input),
      );
      expect(String(await service.get(`/v1/runs/${run.id}/files/a`))).toBe(content);
    }
  });

  test('a thread with a live run is neither deleted nor forked', async () => {
    const { run } = await parked(use('pay'));
    expect((await service.request('DELETE', `/v1/threads/${run.thread_id}`)).json.code).toBe('thread_busy');
    expect((await service.request('POST', `/v1/threads/${run.thread_id}/fork`)).json.code).toBe('run_live');
  });

  describe('the status', () => {
    test('with each_turn is appended to each request and recorded, and a retry or a replay sends the same prefix', async () => {
      const task = outside.task(
        use('look'),
        ({ attempt }) => (attempt === 1 ? { error: { status: 500 } } : use('look')),
        answer('ok'),
      );
      const run = await service.complete(task, { agent: 'chatty', budget: { max_turns: 9, max_usd: 1 } });
      const [first, second] = task.last.statuses;
      expect(first).toMatch(
        /^Time: \d{4}-.*Z\nLeft: 9 turns, \$1\nMode: build\nPaths: the workspace.*writable.*\nNetwork: none for code$/m,
      );
      expect(second).toMatch(/^.*\nTime: .*\nLeft: 8 turns, \$0\.99\d$/);
      expect(task.requests[2]!.body).toEqual(task.requests[1]!.body);
      expect((await service.steps(run)).flatMap((step) => step.status_text ?? [])).toEqual(
        task.last.statuses,
      );

      await service.reach(await service.replay(run, { from_step: 5 }), 'completed');
      for (const { body } of task.requests.slice(0, 3))
        expect(task.last.body.messages.slice(0, body.messages.length)).toEqual(body.messages);
      expect(task.last.statuses).toHaveLength(3);
    });

    test('by default comes only with an input or with news', async () => {
      const task = outside.task(
        use('look'),
        use('thread_state', { action: 'update', patch: { a: 1 } }),
        answer('ok'),
      );
      await service.complete(task);
      expect(task.requests.map(({ statuses }) => statuses.length)).toEqual([1, 1, 2]);
    });

    test('tells the mode and the state again once a compaction has dropped them', async () => {
      const { id } = await service.post('/v1/threads', { state: { keep: 'this' } });
      outside.tools.look = () => 'word '.repeat(500);
      let turns = 0;
      const task = outside.task(({ body }) =>
        !body.tools ? answer('a summary') : turns++ < 8 ? use('look') : answer('ok'),
      );
      await service.complete(task, { thread_id: id, model: 'narrow' });
      const turnRequests = task.requests.filter(({ body }) => body.tools);
      expect(turnRequests.length).toBeLessThan(task.requests.length);
      for (const { statuses } of turnRequests)
        expect(statuses.join().match(/Mode: build|"keep":"this"/g)).toHaveLength(2);
    });
  });
});
