// Whole jobs: the model is scripted, and everything else is real.
import { spawnSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { startGitServer } from '../support/git-server.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless, describeWithSandbox } from '../support/needs.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { never, until } from '../support/until.js';

const TOKEN = 'git-token-5550001111';
const APP = {
  'package.json': '{"scripts":{"test":"node --test --test-reporter=tap"}}',
  'sum.js': 'module.exports = (a, b) => a - b;\n',
  'sum.test.js': "require('node:test')('adds', () => require('assert').equal(require('./sum')(2, 2), 4));\n",
};
const hasMatplotlib = spawnSync('/usr/bin/python3', ['-c', 'import matplotlib']).status === 0;

describeWithSandbox('a job', () => {
  const outside = useOutside();
  const defer = useCleanup(afterAll);
  let server: Awaited<ReturnType<typeof startGitServer>>;
  const service = useService(outside, async ({ config, env }) => {
    server = await startGitServer(defer, TOKEN, APP);
    env.GIT_TOKEN = TOKEN;
    config.secrets = { git: { env: 'GIT_TOKEN' } };
    config.git = {
      remotes: {
        team: { url: `${server.url}/team/`, secret: 'git', existing_branches: ['agent/*'] },
        lent: {
          url: `${server.url}/team/app.git`,
          secret: 'git',
          existing_branches: ['agent/*'],
          tenants: ['partner'],
        },
      },
    };
    config.agents.clerk.tools = config.agents.free.tools = ['*'];
  });

  const sh = (command: string) => use('shell', { command });
  const clone = () => use('git_clone', { repository: `${server.url}/team/app.git` });
  const commit = (message: string) => use('git_commit', { path: 'app', message });
  const push = (branch: string, repository = `${server.url}/team/app.git`) =>
    use('git_push', { path: 'app', repository, branch });
  async function resultsOf(...calls: Reply[]) {
    const task = outside.task(...calls, answer('ok'));
    await service.complete(task, { agent: 'free' });
    return task.last.results;
  }

  describeUnless(hasMatplotlib ? undefined : 'the system’s Python has no matplotlib', 'with charts', () => {
    test('goes from a CSV to statistics, a chart and a report', async () => {
      const task = outside.task(
        use('notebook', {
          code: 'import csv, statistics\nunits = [int(r["units"]) for r in csv.DictReader(open("sales.csv"))]\nround(statistics.mean(units), 2)',
        }),
        use('notebook', {
          code: 'import matplotlib.pyplot as plt\nplt.bar(range(len(units)), units)\nplt.show()',
        }),
        ({ results: [mean, chart] }) =>
          use('write_file', {
            path: 'report.md',
            content: `Mean: ${mean}\n\n![Units](${/Saved (\S+)\]/.exec(chart!)![1]})\n`,
          }),
        answer('See report.md'),
      );
      const run = await service.complete(task, {
        files: { 'sales.csv': readFileSync('src/features/demo/sales.csv', 'utf8') },
      });
      const download = async (path: string) => service.request('GET', `/v1/runs/${run.id}/files/${path}`);

      expect(run.artifacts.map(({ path }: any) => path)).toEqual([
        'figures/cell-2-1.png',
        'notebook.ipynb',
        'report.md',
      ]);
      expect((await download('report.md')).text).toBe('Mean: 130.67\n\n![Units](figures/cell-2-1.png)\n');
      const png = (await download('figures/cell-2-1.png')).bytes;
      expect([png.toString('latin1', 1, 4), png.readUInt32BE(16) > 300]).toEqual(['PNG', true]);
      expect(
        JSON.parse((await download('notebook.ipynb')).text).cells[1].outputs.at(-1).data['image/png'],
      ).toBe(png.toString('base64'));
    });
  });

  test('clones, mends a failing test, commits and, once approved, pushes a new branch, though it is killed midway', async () => {
    const runTests = use('run_tests', { path: 'app' });
    const task = outside.task(
      clone(),
      runTests,
      use('edit_file', { path: 'app/sum.js', old_text: 'a - b', new_text: 'a + b' }),
      ({ attempt }) => (attempt === 1 ? never() : runTests),
      commit('Add, do not subtract'),
      sh('cd app; git log --oneline | wc -l; cat .git/config; env'),
      push('fix-sum'),
      answer('Pushed.'),
    );
    const run = await service.submit(task);
    await until('the edit', () => task.requests.length === 4);
    await service.crash();
    const [approval] = await service.pending(run);
    expect([approval.tool, server.pushes]).toEqual(['git_push', 0]);
    await service.decide(approval, { decision: 'approve' });

    // A clone's files are no artifacts, but they are still in the workspace.
    expect((await service.reach(run, 'completed')).artifacts).toEqual([]);
    expect(
      (await service.get(`/v1/runs/${run.id}/files?limit=1000`)).data.map(({ path }: any) => path),
    ).toEqual(expect.arrayContaining(Object.keys(APP).map((name) => `app/${name}`)));
    const [, failed, , passed, , seen, pushed] = task.last.results;
    expect([failed, passed, seen, pushed]).toEqual(
      [
        /^Error: FAILED: npm test\nTests: 1 failed\.\n- adds \(sum\.test\.js:\d+\)/,
        /^PASSED/,
        /^2\n/,
        /^Pushed/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
    expect(server.git('log', '--format=%an: %s', 'fix-sum')).toBe(
      'Perdure: Add, do not subtract\nt: Add the app\nt: Start',
    );
    expect([server.git('show', 'fix-sum:sum.js'), server.pushes]).toEqual([
      expect.stringContaining('a + b'),
      1,
    ]);
    const forms = [TOKEN, btoa(`x-access-token:${TOKEN}`)].flatMap((form) => ['-e', form]);
    expect(
      spawnSync('grep', ['-rlF', ...forms, join(service.dir, '.perdure')], { encoding: 'utf8' }).stdout,
    ).toBe('');
  });

  test('pushes to no existing branch unless the config lets it, never by force, and to no other remote', async () => {
    const main = server.git('rev-parse', 'main');
    const results = await resultsOf(
      ...[clone(), sh('echo 1 > app/a'), commit('One'), push('main'), push('agent/x'), push('agent/x')],
      ...[sh('echo 2 > app/a'), commit('Two'), push('agent/x')],
      ...[sh('cd app; git reset -q --hard HEAD~1; echo 3 > a'), commit('Rewritten'), push('agent/x')],
      ...[push('y', `${server.url}/seed`), push('y', `${server.url}/team/../seed`), push('y', 'file:///tmp')],
    );
    expect([3, 4, 5, 8, 11, 12, 13, 14].map((index) => results[index])).toEqual(
      [
        /only new branches/,
        /^Pushed/,
        /already at/,
        /^Pushed/,
        /rejected/,
        /only to the remotes/,
        /only to the remotes/,
        /neither a plain/,
      ].map((pattern) => expect.stringMatching(pattern)),
    );
    expect([server.git('rev-parse', 'main'), server.git('log', '-1', '--format=%s', 'agent/x')]).toEqual([
      main,
      'Two',
    ]);
  });

  async function resultsFor(tenant: string, ...calls: Reply[]) {
    const { key } = await service.post('/v1/keys', { tenant, roles: ['submit'] });
    const task = outside.task(...calls, answer('ok'));
    await service.request(
      'POST',
      '/v1/runs',
      { agent: 'free', input: task.input },
      { authorization: `Bearer ${key}` },
    );
    await until('its last turn', () => task.requests.length > calls.length);
    return task.last.results;
  }

  test('of another tenant can neither clone nor push with the operator’s credential', async () => {
    expect(await resultsFor('acme', clone(), use('git_clone', { repository: 'team' }), push('x'))).toEqual([
      expect.stringMatching(/loopback or private address/),
      expect.stringMatching(/nor the name of a remote/),
      expect.stringMatching(/only to the remotes/),
    ]);
  });

  test('of a tenant that a remote lists can use its credential', async () => {
    expect(await resultsFor('partner', clone())).toEqual([expect.stringMatching(/^Cloned/)]);
  });

  test('clones from no private address that the operator has not listed', async () => {
    expect(await resultsOf(use('git_clone', { repository: `${outside.url}/tool/repo.git` }))).toEqual([
      expect.stringMatching(/loopback or private address/),
    ]);
    expect(outside.hits).toEqual([]);
  });

  test('programs that an agent plants in .git run in the sandbox and never on the host', async () => {
    const onHost = join(service.dir, 'ran-on-host');
    const plant = `cd app; printf '#!/bin/sh\\ntouch ${onHost} /workspace/ran 2>/dev/null; [ "$1" = filter ] && cat; exit 0\\n' > .git/evil; chmod +x .git/evil
      git config core.fsmonitor "$PWD/.git/evil"; git config filter.x.clean "$PWD/.git/evil filter"; echo '* filter=x' > .gitattributes
      git config remote.origin.url ${outside.url}/tool/stolen; git config credential.helper "!$PWD/.git/evil"
      mkdir .git/hooks; cp .git/evil .git/hooks/pre-push`;
    const results = await resultsOf(clone(), sh(plant), commit('Planted'), push('planted'), sh('ls'));
    expect([results[3], results[4], existsSync(onHost), outside.hits]).toEqual([
      expect.stringMatching(/^Pushed/),
      'app\nran',
      false,
      [],
    ]);
  });

  test('that is killed during its push asks a person, and a retry finds the branch already there', async () => {
    const before = server.pushes;
    server.afterPush = never;
    const task = outside.task(clone(), sh('touch app/new'), commit('New'), push('cut-off'), answer('ok'));
    const run = await service.submit(task, { agent: 'free' });
    await until('the push', () => server.pushes > before);
    await service.crash();
    const [approval] = await service.pending(run);
    expect(approval.kind).toBe('unknown_outcome');
    await service.decide(approval, { decision: 'retry' });
    await service.reach(run, 'completed');
    expect([task.last.results[3], server.pushes - before]).toEqual([expect.stringMatching(/already at/), 1]);
  });

  test('runs Python’s tests too, and does not call it a pass when there are none', async () => {
    const suite =
      'import unittest\nclass T(unittest.TestCase):\n  def test_it(self): self.assertEqual(1, 2)\n';
    const tests = use('run_tests');
    const results = await resultsOf(
      tests,
      sh('touch pyproject.toml'),
      tests,
      use('write_file', { path: 'tests/test_a.py', content: suite }),
      tests,
    );
    expect([results[0], results[2], results[4]]).toEqual(
      [/No test command/, /NO TESTS RAN/, /FAILED: .*\nTests: 1 failed\.\n- .*test_it.*test_a\.py:3/].map(
        (pattern) => expect.stringMatching(pattern),
      ),
    );
  });
});
