import { describe, expect, test } from '@jest/globals';
import { CLIS_BIN, whyNoClis } from '../support/clis.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { type Task, answer, use } from '../support/outside.js';
import { PIXEL } from '../support/pixel.js';
import { MODEL_KEY, Service, useService } from '../support/service.js';
import { never, until } from '../support/until.js';

describeUnless(whyNoClis, 'coding CLIs', () => {
  const outside = useOutside();
  const defer = useCleanup();
  const service = useService(outside, ({ config }) => {
    config.coding_clis = { claude: `${CLIS_BIN}/claude`, codex: `${CLIS_BIN}/codex` };
    for (const cli of ['claude', 'codex']) {
      config.agents[cli] = {
        model: 'small',
        strategy: 'cli',
        options: { cli },
        instructions: 'Keep the books.',
        tools: ['shell', 'read_file', 'write_file', 'edit_file', 'look', 'pay'],
        approval: {
          deny: ['shell:rm'],
          ask: ['shell:touch', { tool: 'write_file', when: { path: { const: 'asked.txt' } } }],
        },
      };
      config.agents[`${cli}-brief`] = { ...config.agents[cli], options: { cli, keep_alive: '1ms' } };
    }
    config.agents.sleeper = { ...config.agents['claude-brief'], tools: ['look', 'sleep'] };
    config.agents.finder = { ...config.agents.claude, tools: ['list_files', 'search_files'] };
  });
  const file = (run: any, path: string) => service.request('GET', `/v1/runs/${run.id}/files/${path}`);
  const outline = async (run: any) =>
    (await service.steps(run)).map(({ name, status }) => `${name} ${status}`);
  const opening = (request: any) => request.userTexts.join('\n');
  const wasRestarted = (request: any) => opening(request).includes('You were stopped and started again');

  describe.each([
    ['claude', (command: string) => use('Bash', { command })],
    ['codex', (cmd: string) => use('exec_command', { cmd })],
  ])('%s', (agent, shell) => {
    test('works in the sandbox, with each call judged, recorded and charged', async () => {
      const task = outside.task(
        shell('echo one > made.txt; echo DB_PASSWORD=hunter2hunter2'),
        shell('rm made.txt'),
        shell('touch asked.txt'),
        use('pay', { n: 1 }),
        use('WebFetch', { url: outside.url }),
        answer('all done'),
      );
      const run = await service.submit(task, { agent });
      // No rule on commands can read the first, so it is asked about.
      await service.decide((await service.pending(run))[0], { decision: 'approve' });
      const touch = await until('an approval', async () =>
        (await service.approvals(run)).find((each) => each.arguments.command?.startsWith('touch')),
      );
      await service.decide(touch, { decision: 'approve', arguments: { command: 'touch edited.txt' } });
      const payment = await until('an approval', async () =>
        (await service.approvals(run)).find(({ tool }) => tool === 'pay'),
      );
      expect(outside.hits).toEqual([]);
      await service.decide(payment, { decision: 'approve' });

      const ended = await service.reach(run, 'completed');
      expect(ended.output).toBe('all done');
      expect(ended.usage.model_calls).toBe(6);
      expect(ended.usage.cost_usd).toBeCloseTo(task.billedUsd, 6);
      expect((await outline(run)).filter((line) => !line.startsWith('small'))).toEqual([
        'cli.session completed',
        'shell completed',
        'shell denied',
        'shell completed',
        'pay completed',
        'cli completed',
      ]);
      expect(ended.artifacts.map(({ path }: any) => path)).toEqual(['edited.txt', 'made.txt']);

      const [printed, removal, touched, paid] = task.last.results;
      expect(printed).toContain('DB_PASSWORD=[redacted]');
      expect(removal).toBe('Error: Not run: a rule denies it (shell:rm).');
      expect(touched).toContain('The approver changed the arguments');
      expect(paid).toBe('pay did {"n":1}');
      expect(task.last.body.messages[0].content).toContain('Keep the books.');
      expect(task.last.body.tools.map((tool: any) => tool.function.name).sort()).toEqual(
        agent === 'claude'
          ? ['Bash', 'Edit', 'Read', 'Write', 'look', 'pay']
          : ['exec_command', 'look', 'pay', 'view_image', 'write_stdin'],
      );
      expect(outside.hits).toHaveLength(1);
      const warnings = (await service.events(run)).filter(({ type }) => type === 'warning');
      expect(warnings.map(({ data }) => data.code)).toEqual(['cli_limits']);
    });

    test('a long wait stops the CLI, and the approved calls are made once', async () => {
      const task = outside.task((request) =>
        !wasRestarted(request)
          ? shell('touch late.txt')
          : opening(request).includes('pay did')
            ? answer('paid')
            : use('pay', { n: 2 }),
      );
      const run = await service.submit(task, { agent: `${agent}-brief` });
      for (const tool of ['shell', 'pay']) {
        const approval = await until(tool, async () =>
          (await service.approvals(run)).find((each) => each.tool === tool),
        );
        await until('the CLI to end', async () => {
          const { raw } = await (await service.temporal()).workflow.getHandle(run.id).describe();
          return !raw.pendingActivities?.length;
        });
        await service.decide(approval, { decision: 'approve' });
      }
      expect((await service.reach(run, 'completed')).output).toBe('paid');
      expect([(await file(run, 'late.txt')).status, outside.hits.length, task.requests.length]).toEqual([
        200, 1, 3,
      ]);
    });
  });

  test('a pause holds a CLI’s next model call', async () => {
    let pause: any;
    outside.tools.look = async () => (
      (pause = await service.post('/v1/pauses', { agent: 'claude' })),
      'seen'
    );
    const task = outside.task(() => (outside.hits.length > 0 ? answer('done') : use('look')));
    const run = await service.submit(task, { agent: 'claude' });
    expect((await service.reach(run, 'waiting')).waiting_for).toEqual(['pause']);
    expect(task.requests).toHaveLength(1);
    await service.request('DELETE', `/v1/pauses/${pause.id}`);
    expect((await service.reach(run, 'completed')).output).toBe('done');
    expect(outside.hits).toHaveLength(1);
  });

  test('a CLI is stopped while it sleeps, and a message brings it back', async () => {
    const task = outside.task((request) =>
      wasRestarted(request) ? answer('awake') : use('sleep', { seconds: 86_400 }),
    );
    const run = await service.submit(task, { agent: 'sleeper' });
    expect((await service.reach(run, 'waiting')).waiting_for).toEqual(['time']);
    const workflow = (await service.temporal()).workflow.getHandle(run.id);
    await until('the CLI to end', async () => !(await workflow.describe()).raw.pendingActivities?.length);
    await service.post(`/v1/runs/${run.id}/messages`, { input: 'They have replied' });
    expect((await service.reach(run, 'completed')).output).toBe('awake');
    expect(opening(task.last)).toContain('"ended_early":true');
  });

  test('no process in the sandbox has the model’s key', async () => {
    const command = 'cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline /tmp/cli-*/*.json > seen.bin';
    const run = await service.submit(outside.task(use('Bash', { command }), answer('ok')), {
      agent: 'claude',
    });
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    await service.reach(run, 'completed');
    const seen = (await file(run, 'seen.bin')).text;
    expect(seen).toContain('ANTHROPIC_BASE_URL');
    expect(seen).not.toContain(MODEL_KEY);
  });

  test('Claude’s edits are shown as diffs, and a denial reaches the model', async () => {
    const task = outside.task(
      use('Write', { file_path: '/workspace/asked.txt', content: 'new\n' }),
      answer('refused'),
    );
    const run = await service.submit(task, { agent: 'claude' });
    const [approval] = await service.pending(run);
    expect(approval).toMatchObject({
      tool: 'write_file',
      arguments: { path: 'asked.txt' },
      diff: expect.stringContaining('+new'),
    });
    await service.decide(approval, { decision: 'deny', reason: 'not there' });
    await service.reach(run, 'completed');
    expect(task.last.results).toEqual(['Error: Not run: a person denied this call. Reason: not there']);
    expect((await file(run, 'asked.txt')).status).toBe(404);
  });

  test('Codex applies a patch, and Claude compacts a conversation that the model finds too long', async () => {
    const cmd = "apply_patch <<'END'\n*** Begin Patch\n*** Add File: patched.txt\n+line\n*** End Patch\nEND";
    const patching = await service.submit(outside.task(use('exec_command', { cmd }), answer('ok')), {
      agent: 'codex',
    });
    await service.decide((await service.pending(patching))[0], { decision: 'approve' });
    expect((await file(await service.reach(patching, 'completed'), 'patched.txt')).text).toBe('line\n');

    const overflow = { error: { status: 400, code: 'context_length_exceeded' } };
    const task: Task = outside.task((request) => {
      const count = task.requests.length;
      if (count <= 3) return use('look', { n: count });
      if (count === 4) return overflow;
      return answer(
        opening(request).includes('in short') ? 'went on' : `<summary>${task.input}, in short</summary>`,
      );
    });
    expect((await service.complete(task, { agent: 'claude' })).output).toBe('went on');
  });

  test('Claude’s searches keep their options, and are recorded with the folder that they read', async () => {
    const task = outside.task(
      use('Glob', { path: '/workspace/public', pattern: '/workspace/private/*.key' }),
      use('Grep', { pattern: 'needle', output_mode: 'content' }),
      answer('ok'),
    );
    const files = { 'public/a.txt': 'a needle here', 'private/b.key': '' };
    const run = await service.complete(task, { agent: 'finder', files });
    expect(task.last.results).toEqual([
      expect.stringContaining('b.key'),
      expect.stringContaining('a needle here'),
    ]);
    expect((await service.steps(run)).find(({ name }) => name === 'list_files').arguments.path).toBe(
      'private',
    );
  });

  test('an image in the task is refused, as the CLI would never see it', async () => {
    const images = [`data:image/png;base64,${PIXEL}`];
    const { status, text } = await service.request('POST', '/v1/runs', {
      agent: 'claude',
      input: 'Look',
      images,
    });
    expect(status).toBe(422);
    expect(text).toMatch(/coding CLI.*as a file/);
  });

  test('a program that is missing fails the run with the cure', async () => {
    const lacking = new Service(defer, { ...service.config, coding_clis: { codex: 'nowhere/codex' } });
    await lacking.start();
    const { error } = await lacking.reach(await lacking.submit(outside.task(), { agent: 'codex' }), 'failed');
    expect(error.message).toMatch(/Codex cannot start: there is no program at .*nowhere.*npm install -g/);
  });

  test('the cap holds: a call that does not fit is not made, and a top-up takes the work up again', async () => {
    const task = outside.task((request) =>
      wasRestarted(request)
        ? answer('afforded')
        : { ...use('look', { n: request.turn }), outputTokens: 1000 },
    );
    const run = await service.submit(task, { agent: 'claude-brief', budget: { max_usd: 0.08 } });
    const paused = await service.reach(run, 'waiting');
    expect(paused.waiting_for).toEqual(['budget']);
    await until('the CLI to end', async () => (await outline(run))[0] === 'cli.session completed');
    expect(task.billedUsd).toBeGreaterThan(0.04);
    expect(task.billedUsd).toBeLessThanOrEqual(0.08);
    await service.post(`/v1/runs/${run.id}/budget`, { max_usd: 1 });
    expect((await service.reach(run, 'completed')).output).toBe('afforded');
  });

  test('an outage is ridden out unseen, a message reaches the model, and a cancel closes its connection', async () => {
    const task = outside.task(
      async ({ attempt }) => {
        if (attempt === 1) return { error: { status: 503 } };
        await service.post(`/v1/runs/${run.id}/messages`, { input: 'Use euros.' });
        return use('look');
      },
      use('look'),
      { text: 'thinking', after: 'hang' },
    );
    const run: any = await service.submit(task, { agent: 'codex' });
    await until('the third turn', () => task.last?.turn === 2);
    expect(task.last.userTexts.filter((text) => text.includes('Use euros.'))).toHaveLength(1);
    await service.post(`/v1/runs/${run.id}/cancel`);
    await service.reach(run, 'cancelled');
    await until('the connection to close', () => task.last.isClosed);
  });

  test('a crash restarts it from the snapshot, with nothing outside done twice; a replay starts from any step', async () => {
    const write = (content: string) => use('Write', { file_path: `/workspace/${content}.txt`, content });
    const task = outside.task(
      (request) => (wasRestarted(request) ? answer('taken up') : write('first')),
      use('pay', { n: 3 }),
      write('second'),
      () => never(),
    );
    const run = await service.submit(task, { agent: 'claude' });
    await service.decide((await service.pending(run))[0], { decision: 'approve' });
    await until('the fourth turn', () => task.last.turn === 3);
    await service.crash();

    const ended = await service.reach(run, 'completed');
    expect([ended.output, ended.usage.model_calls, outside.hits.length]).toEqual(['taken up', 5, 1]);
    expect(opening(task.last)).toContain('You called: pay {"n":3}\nResult (completed): pay did {"n":3}');
    expect((await file(run, 'second.txt')).text).toBe('second');

    const second = (await service.steps(run)).findLast(({ name }) => name === 'write_file');
    const replay = await service.reach(
      await service.replay(run, { from_step: second.step - 1 }),
      'completed',
    );
    expect([(await file(replay, 'first.txt')).status, (await file(replay, 'second.txt')).status]).toEqual([
      200, 404,
    ]);
    expect(opening(task.last)).not.toContain('second.txt');
    expect(outside.hits).toHaveLength(1);
  });
});
