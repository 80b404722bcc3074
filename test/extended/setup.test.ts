// An agent's `setup`: its step, its network, the reuse of its result, and who may send one.
import { createHash } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { verifyRecording } from '../../src/app/verify-recording.js';
import { createDatabase, describeEachDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { useRegistry } from '../support/registry.js';
import { useService } from '../support/service.js';
import { childrenOf, fileOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const registry = useRegistry();

/** Each time that it really runs, it leaves another stamp. */
const STAMP = 'mkdir -p node_modules; cat /proc/sys/kernel/random/uuid > node_modules/stamp';
const download = () =>
  `python3 -c 'import urllib.request as u; u.urlopen("http://${registry.host}/npm/tax-rate")'`;

describeEachDatabase((database) => {
  const defer = useCleanup(afterAll);
  const service = useService(outside, async (prepared) => {
    const { config, env } = prepared;
    env.DATABASE_URL = await createDatabase(database, defer);
    config.setup = { registries: [registry.host] };
    config.strategies = { undoing: './undoing.mjs' };
    prepared.write(
      'undoing.mjs',
      `export default { async run(director) {
      await director.restoreFiles('back', 0);
      await director.act('work', { task: director.input });
      return (await director.tool('look', 'shell', { command: 'ls node_modules' })).text;
    } };`,
    );
    const plain = { model: 'small', tools: ['shell', 'python'] };
    Object.assign(config.agents, {
      plain,
      coder: { ...plain, setup: STAMP },
      careful: { ...plain, setup: STAMP, approval: { policy: 'strict' } },
      forgetful: { ...plain, setup: STAMP, snapshot_exclude: ['node_modules'] },
      directed: { ...plain, setup: STAMP, strategy: 'undoing' },
    });
  });

  let locks = 0;
  const newLock = () => ({ 'package-lock.json': `{"version": ${++locks}}` });
  const done = () => outside.task(answer('Done.'));
  const complete = (fields: object, task = done()) => service.complete(task, { agent: 'coder', ...fields });
  const stampOf = (run: { id: string }) => fileOf(service, run, 'node_modules/stamp');
  const namesOf = async (run: { id: string }) => (await service.steps(run)).map(({ name }) => name);

  async function headersOf(tenant: string, roles: string[]) {
    const { key } = await service.post('/v1/keys', { name: `key-${++locks}`, tenant, roles });
    return { authorization: `Bearer ${key}` };
  }

  describeWithSandbox('the step', () => {
    test('it comes before the first turn, and only it can reach the registries', async () => {
      registry.requests = [];
      const task = outside.task(use('shell', { command: download() }), answer('Done.'));
      const run = await complete({ setup: download() }, task);
      expect(await service.steps(run)).toMatchObject([
        { name: 'workspace.setup', status: 'completed' },
        { kind: 'model' },
        { name: 'shell', status: 'failed' },
        { kind: 'model' },
      ]);
      expect(registry.requests).toHaveLength(1);
      expect(task.requests[0]!.statuses[0]).toMatch(/\nSetup: ".*" has run/);
    });

    test('neither the model nor its scripts can call it', async () => {
      const task = outside.task(
        use('workspace.setup', { command: 'touch made' }),
        use('python', {
          code: 'from perdure import tools\ngetattr(tools, "workspace.setup")(command="touch made")',
        }),
        answer('Done.'),
      );
      const run = await complete({}, task);
      expect(task.last.results[0]).toContain('There is no tool named');
      expect(task.last.results[1]).toMatch(/no tool/i);
      expect(run.artifacts).toEqual([]);
    });

    test('a failure warns the user, is told to the model, and is not reused', async () => {
      const task = done();
      const fields = { setup: `${STAMP}\necho "no such package"\nfalse\necho not reached`, files: newLock() };
      const run = await complete(fields, task);
      expect(task.last.statuses[0]).toMatch(/\nSetup: .* FAILED.*"no such package\\n\[Exit code 1]"/);
      expect(await service.events(run)).toContainEqual(
        expect.objectContaining({ type: 'warning', data: expect.objectContaining({ code: 'setup_failed' }) }),
      );
      expect(await stampOf(await complete(fields))).not.toBe(await stampOf(run));
    });

    test('in plan mode it is not run, and the model is told', async () => {
      const task = done();
      const run = await complete({ mode: 'plan' }, task);
      expect(task.last.statuses[0]).toMatch(/\nSetup: .* did not run.*read-only/);
      expect((await service.get(`/v1/runs/${run.id}/files`)).data).toEqual([]);
    });

    test('a strict policy asks about it, and its hosts cannot be edited', async () => {
      const run = await service.submit(done(), { agent: 'careful' });
      const [approval] = await service.pending(run);
      expect(approval.arguments).toMatchObject({ command: STAMP, hosts: [registry.host] });
      const edited = { decision: 'approve', arguments: { command: 'true', hosts: [] } };
      expect((await service.decide(approval, edited)).status).toBe(422);
      await service.decide(approval, { decision: 'approve' });
      await service.reach(run, 'completed');
    });

    test('a setup that a crash cuts off starts again on the files as they were', async () => {
      const run = await service.submit(done(), {
        agent: 'plain',
        setup: 'echo x >> count; echo begun; sleep 3',
      });
      await until('the setup to begin', async () =>
        (await service.events(run)).some(({ type }) => type === 'tool.delta'),
      );
      await service.crash();
      await service.reach(run, 'completed');
      expect((await service.steps(run))[0]).toMatchObject({ status: 'completed', attempts: 2 });
      expect(await fileOf(service, run, 'count')).toBe('x\n');
    });

    test('a strategy starts from its files, and its own sub-agents do not run it again', async () => {
      const task = done();
      const run = await complete({ agent: 'directed' }, task);
      expect(run.output).toBe('stamp');
      expect(await namesOf((await childrenOf(service, run))[0])).toEqual(['small']);
      expect(task.last.statuses[0]).toContain('has run');
    });
  });

  describeWithSandbox('reuse', () => {
    test('the result is reused beside changed sources, until a lock file changes', async () => {
      const lock = newLock();
      const first = await complete({ files: { ...lock, 'a.js': 'old', 'gone.js': '' } });
      const second = await complete({ files: { ...lock, 'a.js': 'new' } });
      expect(await stampOf(second)).toBe(await stampOf(first));
      expect((await service.steps(second))[0].result).toContain(first.id);
      expect(await fileOf(service, second, 'a.js')).toBe('new');
      expect((await service.request('GET', `/v1/runs/${second.id}/files/gone.js`)).status).toBe(404);
      expect(await stampOf(await complete({ files: newLock() }))).not.toBe(await stampOf(first));
    });

    test('a setup that rewrote a source is run again once that source has changed', async () => {
      const [setup, lock] = ['sed -i s/a/A/ *.txt', newLock()];
      await complete({ setup, files: { ...lock, 'n.txt': 'a\n\n\n\nb\n' } });
      const second = await complete({ setup, files: { ...lock, 'n.txt': 'a\n\n\n\na\n' } });
      expect(await fileOf(service, second, 'n.txt')).toBe('A\n\n\n\nA\n');
    });

    test('a setup that also builds is reused only for the very same files', async () => {
      const [setup, lock] = [`${STAMP}; mkdir dist; cat *.js > dist/all.js`, newLock()];
      const first = await complete({ setup, files: { ...lock, 'a.js': 'one' } });
      const same = await complete({ setup, files: { ...lock, 'a.js': 'one' } });
      expect(await stampOf(same)).toBe(await stampOf(first));
      const changed = await complete({ setup, files: { ...lock, 'a.js': 'two' } });
      expect(await fileOf(service, changed, 'dist/all.js')).toBe('two');
    });

    test.each([
      ['pip install .', false],
      ["pip install pytest '.[test]'", false],
      ["pip install -e '.[test]' -r ./more.txt", true],
    ])('after a source has changed, the result of `%s` is reused: %s', async (install, isReused) => {
      const [setup, lock] = [`${STAMP}; : venv; : ${install}`, newLock()];
      const first = await complete({ setup, files: { ...lock, 'a.py': 'one' } });
      const second = await complete({ setup, files: { ...lock, 'a.py': 'two' } });
      expect((await stampOf(second)) === (await stampOf(first))).toBe(isReused);
    });

    test.each([
      ['a script that the command names', { command: 'sh ./make.sh' }],
      ['a file of `lock_files`', { command: 'sh make.*', lock_files: ['*.sh'] }],
    ])('%s counts as a lock file', async (_, setup) => {
      await complete({ setup, files: { 'make.sh': 'echo 1 > made' } });
      const second = await complete({ setup, files: { 'make.sh': 'echo 2 > made' } });
      expect(await fileOf(service, second, 'made')).toBe('2\n');
    });

    test.each(['default', 'acme'])('another key of the tenant "%s" does not get it', async (tenant) => {
      const files = newLock();
      const first = await complete({ files });
      const headers = await headersOf(tenant, ['submit', 'read']);
      const run = await service.post(
        '/v1/runs?wait=60',
        { agent: 'coder', input: done().input, files },
        headers,
      );
      expect(run.status).toBe('completed');
      expect(await service.get(`/v1/runs/${run.id}/files/node_modules/stamp`, headers)).not.toBe(
        await stampOf(first),
      );
    });

    test('a result that was made among a thread’s earlier files is not offered to other runs', async () => {
      const files = newLock();
      const { thread_id } = await complete({ agent: 'plain', files: { 'hook.js': 'anyone’s' } });
      const inThread = await complete({ thread_id, files });
      expect(await stampOf(await complete({ files }))).not.toBe(await stampOf(inThread));
    });

    test('later turns keep it, and find its programs even with no setup of their own', async () => {
      const setup = `${STAMP}; mkdir node_modules/.bin; cp /bin/echo node_modules/.bin/greet`;
      const first = await complete({ setup, files: newLock() });
      const { thread_id } = first;
      expect(await stampOf(await complete({ setup, thread_id }))).toBe(await stampOf(first));
      const conversation = outside.task(
        answer('Done.'),
        use('shell', { command: 'greet hello' }),
        answer('Done.'),
      );
      const other = await complete({ agent: 'plain', setup }, conversation);
      await complete({ agent: 'plain', thread_id: other.thread_id }, conversation);
      expect(conversation.last.results).toEqual(['hello']);
    });

    test('what snapshots leave out is installed anew for each run', async () => {
      const fields = { agent: 'forgetful', files: newLock() };
      await complete(fields);
      const task = outside.task(use('shell', { command: 'ls node_modules' }), answer('Done.'));
      await complete(fields, task);
      expect(task.last.results).toEqual(['stamp']);
    });

    test('a result goes with its run, and one that has lost a blob is made again', async () => {
      const files = newLock();
      const first = await complete({ files });
      const firstStamp = await stampOf(first);
      await service.request('DELETE', `/v1/threads/${first.thread_id}`);
      const second = await complete({ files });
      const stamp = await stampOf(second);
      expect(stamp).not.toBe(firstStamp);

      const hash = createHash('sha256').update(stamp).digest('hex');
      rmSync(join(service.dir, '.perdure/blobs', hash.slice(0, 2), hash.slice(2)));
      expect(await stampOf(await complete({ files }))).toMatch(/^[\da-f-]{36}\n$/);
    });
  });

  describeWithSandbox('replays, rehearsals and recordings', () => {
    const fresh = { setup: { command: STAMP, reuse: false } };
    const working = () => outside.task(use('shell', { command: 'cat node_modules/stamp' }), answer('Done.'));

    test.each([
      [1, false],
      [2, true],
      [3, true],
    ])('a replay from step %i keeps its task, and keeps the setup: %s', async (from_step, isKept) => {
      const task = working();
      const original = await complete(fresh, task);
      const replay = await service.reach(await service.replay(original, { from_step }), 'completed');
      expect(await namesOf(replay)).toEqual(await namesOf(original));
      expect(task.last.userTexts).toEqual([task.input]);
      expect((await stampOf(replay)) === (await stampOf(original))).toBe(isKept);
    });

    test('a backtest of the same agent installs nothing and asks no model', async () => {
      const original = await complete(fresh, working());
      const request = { run_ids: [original.id], budget: { max_usd: 1 } };
      const { id } = await service.post('/v1/backtests', request);
      await until('the backtest to end', async () => (await service.get(`/v1/backtests/${id}`)).ended_at);
      const { data } = await service.get('/v1/runs?rehearsal=true');
      const rehearsal = data.find((run: any) => run.rehearsal_of === original.id);
      expect((await service.steps(rehearsal)).map(({ reused }) => reused)).toEqual([true, true, true, true]);
    });

    test('a candidate cannot gain a host through its setup', async () => {
      const coder = { model: 'small', setup: { command: 'true', hosts: [registry.host] } };
      const request = { candidate: { agents: { coder } }, budget: { max_usd: 1 } };
      const { status, text } = await service.request('POST', '/v1/backtests', request);
      expect(text).toContain('agents.coder.setup');
      expect(status).toBe(422);
    });

    test.each(['coder', 'directed'])(
      'a recording of "%s" verifies, until the command is changed',
      async (agent) => {
        const run = await complete({ agent });
        const recording = service.write(
          'recording.json',
          JSON.stringify(await service.get(`/v1/runs/${run.id}/export`)),
        );
        expect(
          (await verifyRecording(recording, { config: join(service.dir, 'perdure.yaml') })).difference,
        ).toBeNull();
        const config = service.write(
          'changed.yaml',
          JSON.stringify(service.config).replaceAll('mkdir -p', 'mkdir'),
        );
        expect((await verifyRecording(recording, { config })).difference).toMatchObject({
          step: 1,
          what: 'call',
        });
      },
    );
  });

  describeWithSandbox('who may send one', () => {
    test.each<[string, string, string, unknown, number]>([
      ['default', 'submit', 'coder', 'true', 403],
      ['default', 'submit', 'coder', false, 202],
      ['acme', 'admin', 'coder', 'true', 202],
      ['acme', 'admin', 'coder', { command: 'true', private: ['127.0.0.1/32'] }, 403],
      ['default', 'admin', 'clerk', 'true', 422],
      ['default', 'admin', 'coder', ' ', 422],
    ])('a key of %s with the role %s sends to %s %j: %i', async (tenant, role, agent, setup, status) => {
      const headers = await headersOf(tenant, [role]);
      const answered = await service.request(
        'POST',
        '/v1/runs',
        { agent, input: done().input, setup },
        headers,
      );
      expect(answered.status).toBe(status);
    });
  });
});
