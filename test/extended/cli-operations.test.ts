import { describe, expect, test } from '@jest/globals';
import { Perdure } from '../../dist/src/sdk/client/index.js';
import { NO_TERMINAL, Terminal, piped } from '../support/command.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config, env }) => {
  env.TZ = 'Asia/Tokyo';
  config.tools.build = { type: 'wait', description: 'Wait for a build', signal: 'build.finished', key: 'b1' };
  config.tools.render = { ...config.tools.look, url: `${outside.url}/tool/render`, deferred: true };
  config.allowances = { payments: { tools: { pay: '${arguments.n}' }, per_day: 500 } };
  config.agents.default = { ...config.agents.clerk, tools: ['look', 'pay', 'sleep', 'build', 'render'] };
  config.agents.boss = { model: 'small', delegates: ['default'] };
});

const perdure = (...args: string[]) => piped(service, args);
const json = async (...args: string[]) => JSON.parse((await perdure(...args, '--json')).stdout);
const idIn = (text: string) => ({ id: /run_\w{32}/.exec(text)![0] });
const relay = ({ results }: { results: string[] }) => answer(results.at(-1) ?? '');
const DAY = { seconds: 86_400 };

describe('a command that follows a run', () => {
  test('sits through a short sleep, and says until when', async () => {
    const { code, stdout, stderr } = await perdure(
      'run',
      outside.task(use('sleep', { seconds: 4 }), answer('Up')).input,
    );
    expect([code, stdout]).toEqual([0, 'Up\n']);
    expect(stderr).toMatch(/Waiting for the end of a sleep, until .*GMT\+9/);
  });

  test('leaves a sub-agent’s long sleep with exit code 3, which lists and `show` then explain', async () => {
    const task = outside.task(use('delegate', { task: outside.task(use('sleep', DAY)).input }));
    const { code, stderr } = await perdure('run', '-a', 'boss', task.input);
    const sentence = /Its sub-agent run_\w+ is waiting for the end of a sleep, until .* \(in 23 hours\)/;
    expect([code, stderr]).toEqual([3, expect.stringMatching(sentence)]);
    expect((await perdure('runs', '-a', 'boss', '--waiting-for', 'time')).stdout).toContain(
      'asleep (due in 23 hours)',
    );
    expect((await perdure('show', /perdure show (\w+)/.exec(stderr)![1]!)).stdout).toMatch(sentence);
  });

  test('leaves a wait for a signal, which `perdure signal` ends', async () => {
    const { code, stderr } = await perdure('run', '--quiet', outside.task(use('build'), relay).input);
    expect([code, stderr]).toEqual([3, expect.stringMatching(/Waiting for .*build\.finished/)]);
    expect(await json('signal', 'build.finished', '{"ok":true}', '--key', 'b1')).toMatchObject({ woken: 1 });
    expect((await service.reach(idIn(stderr), 'completed')).output).toBe('{"ok":true}');
  });

  test('stays for a callback', async () => {
    outside.tools.render = () => ({ status: 202 });
    const running = perdure('run', outside.task(use('render'), relay).input);
    await until('the wait', async () => (await service.get('/v1/runs?waiting_for=callback')).data.length > 0);
    const url = outside.hits[0]!.headers['perdure-callback'] as string;
    await fetch(url, { method: 'POST', body: '{"result":"rendered"}' });
    expect(await running).toMatchObject({ code: 0, stdout: 'rendered\n' });
  });

  test('takes a --start-at with no zone as local time, and says that the run is scheduled', async () => {
    const day = new Date(Date.now() + 3 * 86_400_000).toISOString().slice(0, 10);
    const { code, stdout, stderr } = await perdure('run', 'Later', '--start-at', `${day} 09:00`, '--json');
    expect([code, stderr]).toEqual([3, expect.stringContaining('scheduled')]);
    expect(JSON.parse(stdout).waits).toMatchObject([{ until: `${day}T00:00:00.000Z` }]);
  });

  test('leaves a paused run, which `perdure resume` lets go on', async () => {
    await perdure('pause', '--tool', 'look', '--reason', 'bad deploy');
    const { code, stderr } = await perdure('run', outside.task(use('look'), answer('ok')).input);
    expect([code, stderr]).toEqual([3, expect.stringMatching(/the pause pau_\w+ \(bad deploy\)/)]);
    expect((await perdure('pauses')).stdout).toMatch(/calls of look .* bad deploy/);
    expect(outside.hits).toEqual([]);
    await perdure('resume');
    await service.reach(idIn(stderr), 'completed');
  });
});

describeUnless(NO_TERMINAL, 'in a terminal', () => {
  function terminal(...args: string[]): Terminal {
    const opened = new Terminal(service, args);
    defer(() => opened.kill());
    return opened;
  }

  test('a chat stays through a long sleep, which a typed line ends', async () => {
    const chat = terminal('chat');
    await chat.answer('> ', outside.task(use('sleep', DAY), answer('Good morning')).input);
    await chat.answer('Waiting for the end of a sleep', 'Wake up');
    await chat.sees('Good morning');
  });

  test('an approval is asked for before the command leaves a long sleep beside it', async () => {
    const run = terminal(
      'run',
      outside.task({
        calls: [
          ['sleep', DAY],
          ['pay', { n: 1 }],
        ],
      }).input,
    );
    await run.answer('[y]es', 'y');
    expect(await run.exited).toBe(3);
  });
});

describe('commands about many runs', () => {
  test('find the runs that a tool let down, and replay them', async () => {
    outside.tools.look = () => ({ status: 404, body: 'No \x1b[2Jsuch order' });
    const run = await service.complete(outside.taskFor('Trace the Ñandú parcel', use('look'), relay));
    expect((await perdure('failures', '--since', '1h')).stdout).toMatch(
      /1 +1 call +clerk +tool_error +look .*\\u\{1b\}/,
    );
    expect(await json('runs', '--search', 'nandu', '--failed-tool', 'look')).toMatchObject([{ id: run.id }]);
    outside.tools = {};
    expect((await perdure('replay', '--failed-tool', 'look', '--dry-run')).stderr).toContain(
      '1 run would be replayed.',
    );
    const [{ replay_id: id }] = await json('replay', '--failed-tool', 'look', '--since', '1h');
    expect((await service.reach({ id }, 'completed')).output).toBe('look did {}');
  });

  test('approve by a filter, after a dry run that decides nothing', async () => {
    const run = await service.submit(outside.task(use('pay', { n: 12.5 }), answer('ok')), {
      metadata: { batch: 'a' },
    });
    await service.pending(run);
    const filter = ['--label', 'batch=a', '--tool', 'pay'];
    expect((await perdure('approve', ...filter, '--dry-run')).stdout).toContain('12.5');
    expect(await json('approve', ...filter)).toMatchObject([{ run_id: run.id, refusal: null }]);
    await service.reach(run, 'completed');
    expect((await perdure('allowances')).stdout).toMatch(/payments +day +1[23]\.5 +500/);
  });

  test('approve by a filter leaves a call that is past an allowance, which the list marks', async () => {
    const task = outside.task(use('pay', { n: 600 }), answer('ok'));
    const run = await service.submit(task, { metadata: { batch: 'over' } });
    const [approval] = await service.pending(run);
    expect((await perdure('approvals')).stdout).toContain('(past an allowance)');
    expect(await json('approve', '--label', 'batch=over')).toMatchObject([
      { status: 'pending', refusal: { message: expect.stringContaining('is past an allowance') } },
    ]);
    await perdure('deny', approval.id);
  });

  test('approve by a filter does not send a call that was already made', async () => {
    const run = await service.complete(outside.task(use('pay', { n: 0 }), answer('ok')), { agent: 'free' });
    const [approval] = await service.pending(await service.replay(run, { from_step: 1 }));
    expect(await json('approve', '--agent', 'free')).toMatchObject([
      { status: 'pending', refusal: { message: expect.stringContaining('was already made') } },
    ]);
    expect(outside.hits).toHaveLength(1);
    await perdure('deny', approval.id);
  });

  test.each([
    [['replay', '--failed-tool', 'lok', '--dry-run'], 'no agent has a tool named "lok"'],
    [['runs', '--agent', 'bos'], 'no agent named "bos"'],
  ])('say that %j may be misspelt', async (args, hint) => {
    expect((await perdure(...args)).stderr).toContain(hint);
  });

  test('cancel by a filter, after a dry run that cancels nothing', async () => {
    const run = await service.submit(outside.task(use('pay', { n: 1 })), { metadata: { batch: 'b' } });
    expect((await perdure('cancel', '--label', 'batch=b', '--dry-run')).stderr).toContain(
      '1 run would be cancelled.',
    );
    expect((await perdure('cancel', '--label', 'batch=b')).stderr).toContain('1 run cancelled.');
    await service.reach(run, 'cancelled');
  });

  test.each([
    [['cancel'], '--all'],
    [['cancel', '--search', ''], 'must not be blank'],
    [['approve'], 'a filter'],
    [['pause', '--tool', 'pay', '--tool', 'look'], 'given twice'],
    [['cancel', '-a', 'boss', '--agent', 'clerk'], 'given twice'],
    [['replay', '--failed-tool', 'look'], '--since'],
    [['signal', 'build.finished', '{"ok":'], 'starts like JSON'],
    [['run', 'Later', '--start-at', '2031-02-30T09:00'], 'Expected a delay'],
  ])('refuse %j', async (args, cause) => {
    expect(await perdure(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(cause) });
  });
});

test('`perdure token` prints a token for that subject', async () => {
  const { stdout } = await perdure('token', 'free', 'ada', '--expires-in', '5m');
  const headers = { authorization: `Bearer ${stdout.trim()}` };
  const run = await service.post(
    '/v1/runs',
    { agent: 'free', input: outside.task(answer('Hi')).input },
    headers,
  );
  expect((await service.reach(run, 'completed')).subject).toBe('ada');
});

describe('the client', () => {
  test('waits through a signal to the run’s end, with no request while nothing happens', async () => {
    const routes: string[] = [];
    const counting: typeof fetch = (url, init) => (
      routes.push(new URL(url as string).pathname),
      fetch(url, init)
    );
    const client = new Perdure({ url: service.url, key: API_KEY });
    const { id } = await client.submit({ agent: 'default', input: outside.task(use('build'), relay).input });
    expect((await client.wait(id, { stopFor: ['signal'] })).status).toBe('waiting');

    const ending = new Perdure({ url: service.url, key: API_KEY, fetch: counting }).wait(id);
    await until('a second request', () => routes.length >= 2);
    expect(await client.signalToken(id)).toEqual(expect.any(String));
    expect(routes).toEqual([`/v1/runs/${id}`, `/v1/runs/${id}/events`]);
    await client.signal({ name: 'build.finished', key: 'b1', data: 'green' });
    expect((await ending).output).toContain('green');
  });
});
