// A push is approved on its commits, and only those are pushed.
import { afterAll, expect, test } from '@jest/globals';
import { verifyRecording } from '../../src/app/verify-recording.js';
import { startGitServer } from '../support/git-server.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { describeWithSandbox } from '../support/needs.js';
import { type Reply, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';

const TOKEN = 'git-token-5550001111';

describeWithSandbox('a push that needs approval', () => {
  const outside = useOutside();
  const defer = useCleanup(afterAll);
  let server: Awaited<ReturnType<typeof startGitServer>>;
  const service = useService(outside, async ({ config, env }) => {
    server = await startGitServer(defer, TOKEN, { 'a.txt': 'one\n' });
    env.GIT_TOKEN = TOKEN;
    config.secrets = { git: { env: 'GIT_TOKEN' } };
    const url = `${server.url}/team/app.git`;
    config.git = { remotes: { team: { url, secret: 'git', existing_branches: ['agent/*'] } } };
    config.agents.clerk.tools = ['shell', 'git_clone', 'git_commit', 'git_push'];
    config.agents.batcher = { ...config.agents.clerk, approval: { batch: true } };
  });

  const sh = (command: string) => use('shell', { command: `cd app; ${command}` });
  const commit = (message: string) => use('git_commit', { path: 'app', message });
  const push = (branch: string, path = 'app') => use('git_push', { path, repository: 'team', branch });
  const inOneTurn = (...replies: Reply[]): Reply => ({ calls: replies.flatMap(({ calls = [] }) => calls) });

  async function start(turns: Reply[], agent = 'clerk') {
    const task = outside.task(use('git_clone', { repository: 'team' }), ...turns, answer('ok'));
    return { task, run: await service.submit(task, { agent }) };
  }

  async function differenceOf(run: { id: string }) {
    const recording = await service.get(`/v1/runs/${run.id}/export`);
    return (await verifyRecording(recording, { config: `${service.dir}/perdure.yaml` })).difference;
  }

  test.each(['clerk', 'batcher'])(
    'shows the commit that %s made in the same turn, and pushes it',
    async (agent) => {
      const { run } = await start(
        [inOneTurn(sh('echo two > a.txt'), commit('Count on'), push(agent))],
        agent,
      );
      const [approval] = await service.pending(run);
      expect(approval).toMatchObject({ tool: 'git_push', calls: null });
      expect(approval.preview).toMatch(
        /^Pushes 1 commit to the new branch \w+ of http.*\n\n\w+ Count on\n a\.txt \| 2/,
      );
      expect(approval.diff).toContain('-one\n+two');
      expect(server.git('branch', '--list', agent)).toBe('');

      await service.decide(approval, { decision: 'approve' });
      await service.reach(run, 'completed');
      expect(approval.diff).toContain(`commit ${server.git('rev-parse', agent)}`);
      expect(await differenceOf(run)).toBeNull();
    },
  );

  test('shows only what an existing branch lacks', async () => {
    const change = (text: string) => [sh(`echo ${text} > a.txt`), commit(text)];
    const { run } = await start([
      inOneTurn(...change('first'), ...change('second'), push('agent/x')),
      inOneTurn(...change('third'), push('agent/x')),
    ]);
    const [first] = await service.pending(run);
    expect(first.preview).toMatch(/^Pushes 2 commits/);
    await service.decide(first, { decision: 'approve' });
    const [second] = await service.pending(run);
    expect(second.preview).toMatch(/^Pushes 1 commit to the existing branch/);
    expect(second.diff).not.toContain('first');
    await service.decide(second, { decision: 'approve' });
    await service.reach(run, 'completed');
    expect(server.git('log', '-1', '--format=%s', 'agent/x')).toBe('third');
  });

  test('shows a change that the repository’s settings would hide, and redacts it', async () => {
    const hide = `echo '* -diff' > .gitattributes; git config diff.external true; echo ${TOKEN} > a.txt`;
    const { run } = await start([inOneTurn(sh(hide), commit('Tidy'), push('hidden'))]);
    expect((await service.pending(run))[0].diff).toContain('-one\n+[redacted]');
  });

  test('pushes nothing if an edit points it at other commits', async () => {
    const other = 'cp -r . ../other; cd ../other; git commit -q --allow-empty -m Unseen';
    const { task, run } = await start([
      inOneTurn(sh('echo 2 > a.txt'), commit('Seen'), sh(other), push('moved')),
    ]);
    const [approval] = await service.pending(run);
    await service.decide(approval, {
      decision: 'approve',
      arguments: { ...approval.arguments, path: 'other' },
    });
    await service.reach(run, 'completed');
    expect(task.last.results.at(-1)).toContain('Not pushed: the approver was shown');
    expect(server.git('branch', '--list', 'moved')).toBe('');
  });

  test('asks nobody if it cannot succeed, and its recording verifies', async () => {
    const { task, run } = await start([
      inOneTurn(
        push('x', '.'),
        sh('git init -q ../empty; echo 3 > a.txt'),
        push('x', 'empty'),
        commit('Three'),
        push('main'),
      ),
    ]);
    await service.reach(run, 'completed');
    expect(await service.approvals(run)).toEqual([]);
    expect(task.last.results.filter((result) => result.startsWith('Error'))).toEqual([
      expect.stringContaining('not in a git repository'),
      expect.stringContaining('no commit to push'),
      expect.stringContaining('takes only new branches'),
    ]);
    expect(await differenceOf(run)).toBeNull();
  });

  test('shows the commit of a linked worktree, and pushes it', async () => {
    const linked = 'git worktree add -q -b side ../side; cd ../side; git commit -q --allow-empty -m Side';
    const { run } = await start([sh(linked), push('side', 'side')]);
    const [approval] = await service.pending(run);
    expect(approval.preview).toMatch(/^Pushes 1 commit to the new branch side of http.*\n\n\w+ Side/);
    await service.decide(approval, { decision: 'approve' });
    await service.reach(run, 'completed');
    expect(server.git('log', '-1', '--format=%s', 'side')).toBe('Side');
  });

  test('shows the commit of a checkout whose .git holds a relative path, as a submodule’s does', async () => {
    const moved = 'git commit -q --allow-empty -m Moved; mv .git ../kept; echo "gitdir: ../kept" > .git';
    const { run } = await start([sh(moved), push('kept')]);
    expect((await service.pending(run))[0].preview).toMatch(/^Pushes 1 commit .*\n\n\w+ Moved/);
  });

  test('fails, and pushes nothing, if its commits cannot be shown', async () => {
    // Git in the sandbox finds the commit in the other folder. The preview copies no pointer to one, and does not.
    const borrowed =
      'git commit -q --allow-empty -m Unseen; mv .git/objects ../store; mkdir -p .git/objects/info; ' +
      'echo ../../../store > .git/objects/info/alternates; git log -1 --format=%s';
    const { task, run } = await start([sh(borrowed), push('unseen')]);
    await service.reach(run, 'completed');
    expect(task.last.results.at(-2)).toContain('Unseen');
    expect(task.last.results.at(-1)).toContain('its approver could not be shown what it would do');
    expect(await service.approvals(run)).toEqual([]);
    expect(server.git('branch', '--list', 'unseen')).toBe('');
    expect(await differenceOf(run)).toBeNull();
  });
});
