// The sixth promise through every source of tools, and backtests of runs that make calls within calls.
import { mkdirSync, readdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { findChromium } from '../../src/features/web/browser/find-chromium.js';
import { Perdure } from '../../src/sdk/client/index.js';
import { defineTool } from '../../src/sdk/index.js';
import { Peer } from '../support/a2a-peer.js';
import { APP_SECRET, DeployedApp } from '../support/app.js';
import { CLIS_BIN, whyNoClis } from '../support/clis.js';
import { startGitServer } from '../support/git-server.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless, testWithSandbox } from '../support/needs.js';
import { type Reply, type Task, answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { siteServer } from '../support/site.js';
import { latch, until } from '../support/until.js';

const GIT_TOKEN = 'git-token-5550001111';
const PAGE = `<script>fetch('/seen', { method: 'POST' }).catch(() => {}); new WebSocket('ws://' + location.host + '/live');</script>
  <form method="post" action="/buy"><button>Buy</button></form>`;

const outside = useOutside();
const defer = useCleanup(afterAll);
const peer = new Peer();
beforeAll(() => peer.start());
afterAll(() => peer.stop());
const shared = scratchDir(defer);
const chromium = findChromium(process);
const shipped: unknown[] = [];
let git: Awaited<ReturnType<typeof startGitServer>>;
let site: Awaited<ReturnType<ReturnType<typeof siteServer>>>;

const service = useService(outside, async (service) => {
  const { config, env } = service;
  git = await startGitServer(defer, GIT_TOKEN, { 'a.txt': 'a' });
  site = await siteServer(defer)((_, response) => response.setHeader('content-type', 'text/html').end(PAGE));
  site.server.on('upgrade', (_, socket) => (site.requests.push('a socket'), socket.destroy()));
  const ship = defineTool({ description: 'Ships', run: (args) => String(shipped.push(args)) });
  const app = await DeployedApp.start(defer, { tools: { ship } });
  Object.assign(env, { GIT_TOKEN, APP_SECRET });
  mkdirSync(join(shared, 'mcp'));
  mkdirSync(join(shared, 'mount'));
  service.write(
    'api.json',
    JSON.stringify({ openapi: '3.1.0', paths: { '/tool/send': { post: { operationId: 'send' } } } }),
  );
  const files = resolve('node_modules/@modelcontextprotocol/server-filesystem/dist/index.js');
  Object.assign(config, {
    secrets: { git: { env: 'GIT_TOKEN' }, app: { env: 'APP_SECRET' } },
    git: { remotes: { team: { url: `${git.url}/team/`, secret: 'git' } } },
    apps: { shop: { url: app.url, secret: 'app' } },
    apis: { mail: { spec: 'api.json', base_url: outside.url } },
    mcp_servers: {
      disk: {
        command: process.execPath,
        args: [files, join(shared, 'mcp')],
        effects: { list_directory: 'read' },
      },
    },
    remote_agents: { peer: { url: `${peer.url}/old` } },
    ...(!whyNoClis && { coding_clis: { claude: `${CLIS_BIN}/claude` } }),
  });
  config.tools.render = { ...config.tools.look, url: `${outside.url}/tool/render`, deferred: true };
  const agent = (tools: string[], more = {}) => ({ ...config.agents.free, tools, ...more });
  const steps = [
    { id: 'gate', approve: 'May it?', value: 7 },
    { id: 'paid', tool: 'pay', arguments: { n: '${steps.gate}' } },
  ];
  Object.assign(config.agents, {
    wired: agent(['ship', 'mail__*', 'disk__*', 'render'], { delegates: ['peer'] }),
    boss: agent(['python', 'pay', 'look', 'notebook'], { delegates: ['free'] }),
    sleeper: agent(['python', 'sleep']),
    coder: agent(['git_clone', 'git_commit', 'git_push', 'write_file', 'install_skill']),
    online: agent(['shell', 'start_process'], { network: { allow: [site.host] } }),
    mounted: agent(['shell'], { mounts: [{ host: join(shared, 'mount'), at: '/mnt/out', writable: true }] }),
    unsafe: agent(['shell'], { mode: 'build-unsafe' }),
    surfer: agent(chromium ? ['browser'] : [], { network: { allow: [site.host] } }),
    line: agent(['pay'], { strategy: 'pipeline', options: { steps } }),
    claude: agent(['shell', 'pay'], { strategy: 'cli', options: { cli: 'claude' } }),
    careful: agent(['pay'], { approval: { policy: 'smart' } }),
  });
});

const client = () => new Perdure({ url: service.url, key: API_KEY });
const statusesOf = async (run: any) =>
  (await service.steps(run)).flatMap(({ kind, name, status }) =>
    kind === 'tool' ? `${name} ${status}` : [],
  );
const rehearse = (agent: string, ...lines: Reply[]) =>
  service.complete(outside.task(...lines, answer('ok')), { agent, rehearse: true });
async function backtest(runs: any[], fields: object = {}) {
  const request = { run_ids: runs.map(({ id }) => id), budget: { max_usd: 1 }, ...fields };
  return client().waitForBacktest((await client().startBacktest(request)).id);
}
const billedFor = (tasks: Task[]) => tasks.reduce((sum, task) => sum + task.billedUsd, 0);

test('an app, an API, an MCP server and a remote agent get none of a rehearsal’s calls but its reads', async () => {
  const run = await rehearse(
    'wired',
    use('ship'),
    use('mail__send'),
    use('disk__write_file', { path: join(shared, 'mcp/a.txt'), content: 'a' }),
    use('delegate', { task: 'sums' }),
    use('disk__list_directory', { path: join(shared, 'mcp') }),
  );
  expect(await statusesOf(run)).toEqual([
    'ship held',
    'mail__send held',
    'disk__write_file held',
    'delegate held',
    'disk__list_directory completed',
  ]);
  expect(shipped).toEqual([]);
  expect(outside.hits).toEqual([]);
  expect(readdirSync(join(shared, 'mcp'))).toEqual([]);
  expect(peer.requests).toEqual([]);
});

test('a deferred read is not waited for', async () => {
  outside.tools.render = () => ({ status: 202 });
  const [, call] = await service.steps(await rehearse('wired', use('render')));
  expect(call).toMatchObject({ status: 'failed', result: expect.stringContaining('None will come') });
});

test('a pipeline passes its gate with nobody asked, and sends nothing', async () => {
  const run = await rehearse('line');
  expect((await service.steps(run)).slice(0, 2)).toMatchObject([
    { verdict: 'ask' },
    { name: 'pay', arguments: { n: 7 }, status: 'held' },
  ]);
  expect(await service.approvals(run)).toEqual([]);
  await expect(client().export(run.id)).rejects.toThrow(/is a rehearsal/);
  expect(outside.hits).toEqual([]);
});

test('a backtest of a pipeline takes the value that its approver gave', async () => {
  const run = await service.submit(outside.task(), { agent: 'line' });
  await service.decide((await service.pending(run))[0], { decision: 'approve', arguments: { value: 3 } });
  await service.reach(run, 'completed');
  expect((await backtest([run])).summary.same).toBe(1);
  expect(outside.hits).toMatchObject([{ args: { n: 3 } }]);
});

testWithSandbox(
  'the calls of a script and of its sub-agent are held, and are judged again at no cost',
  async () => {
    const child = outside.task(use('pay', { n: 200 }), answer('child done'));
    const code = `from perdure import *\nprint(tools.pay(n=1), tools.delegate(task=${JSON.stringify(child.input)}))`;
    const task = outside.taskFor('the boss’s task', use('python', { code }), answer('ok'));
    expect(await statusesOf(await service.complete(task, { agent: 'boss', rehearse: true }))).toEqual([
      'python completed',
      'pay held',
      'delegate completed',
    ]);
    expect(outside.hits).toEqual([]);

    const run = await service.complete(task, { agent: 'boss' });
    const free = { ...service.config.agents.free, approval: { policy: 'auto', deny: ['pay'] } };
    const report = await backtest([run], { candidate: { agents: { free } }, budget: { max_usd: 0 } });
    expect(report.runs[0]).toMatchObject({
      verdict: 'changed',
      actions: { added: [], removed: [{ arguments: { n: 200 } }] },
    });
    expect(outside.hits).toHaveLength(2);
  },
);

testWithSandbox('an unchanged backtest of a script that prints when it woke asks no model', async () => {
  const code = 'from perdure import *\nprint(tools.sleep(seconds=0.1))';
  const task = outside.task(use('python', { code }), answer('ok'));
  const report = await backtest([await service.complete(task, { agent: 'sleeper' })]);
  expect(report.summary.same).toBe(1);
  expect(task.requests).toHaveLength(2);
});

test('a sub-agent that is given the same task costs nothing, though its parent has changed', async () => {
  const child = outside.task(use('pay', { n: 2 }), answer('child done'));
  const run = await service.complete(outside.task(use('delegate', { task: child.input }), answer('ok')), {
    agent: 'boss',
  });
  expect((await backtest([run], { instructions: 'Be brief.' })).summary.same).toBe(1);
  expect(child.requests).toHaveLength(2);
});

testWithSandbox('a new cell finds the variables that a known one has left', async () => {
  const cell = (code: string) => use('notebook', { code });
  const task = outside.task(cell('x = 20'), ({ attempt }) => cell(`x + ${attempt}`), answer('ok'));
  await backtest([await service.complete(task, { agent: 'boss' })], { instructions: 'Be brief.' });
  expect(task.last.results[1]).toBe('22');
});

testWithSandbox('git clones and commits, and neither pushes nor installs a skill', async () => {
  const repository = `${git.url}/team/app.git`;
  const run = await rehearse(
    'coder',
    use('git_clone', { repository }),
    use('write_file', {
      path: 'app/SKILL.md',
      content: '---\nname: app\ndescription: Does it.\n---\nDo it.',
    }),
    use('git_commit', { path: 'app', message: 'Add a skill' }),
    use('git_push', { path: 'app', repository, branch: 'new' }),
    use('install_skill', { path: 'app' }),
  );
  expect((await statusesOf(run)).slice(2)).toEqual([
    'git_commit completed',
    'git_push held',
    'install_skill held',
  ]);
  expect(git.pushes).toBe(0);
  expect((await client().skills()).map(({ name }) => name)).not.toContain('app');
});

testWithSandbox('code that has the network, a writable mount or the host is not run', async () => {
  const command = `curl -d x ${site.url}/code; touch /mnt/out/a ${join(shared, 'mount/b')}`;
  for (const agent of ['online', 'mounted', 'unsafe'])
    expect(await statusesOf(await rehearse(agent, use('shell', { command })))).toEqual(['shell held']);
  expect(site.requests).toEqual([]);
  expect(readdirSync(join(shared, 'mount'))).toEqual([]);
});

describeUnless(chromium ? undefined : 'there is no Chromium', 'the browser', () => {
  test('reads a page, and neither its clicks nor the page’s own scripts send anything', async () => {
    const open = use('browser', { action: 'open', url: site.url });
    const run = await rehearse('surfer', open, use('browser', { action: 'click', ref: 'e3' }));
    expect(await statusesOf(run)).toEqual(['browser completed', 'browser held']);
    expect(site.requests.filter((request) => !request.startsWith('GET'))).toEqual([]);

    await service.complete(outside.task(open, answer('ok')), { agent: 'surfer' });
    expect(site.requests).toEqual(expect.arrayContaining(['POST /seen', 'a socket']));
  });
});

describeUnless(whyNoClis, 'a coding CLI', () => {
  test('works on its files, and its outside calls are held', async () => {
    const run = await rehearse(
      'claude',
      use('Bash', { command: 'echo one > made.txt' }),
      use('pay', { n: 1 }),
    );
    expect(await statusesOf(run)).toEqual(['cli.session completed', 'shell completed', 'pay held']);
    expect(run.artifacts).toMatchObject([{ path: 'made.txt' }]);
    expect(outside.hits).toEqual([]);
  });

  test('is backtested on real files, with the recorded results of its outside calls', async () => {
    const shell = (command: string) => use('Bash', { command });
    const task = outside.task(
      shell('echo one > a'),
      use('pay', { n: 1 }),
      ({ attempt }) => shell(`cat a; echo ${attempt}`),
      answer('ok'),
    );
    expect((await backtest([await service.complete(task, { agent: 'claude' })])).summary.same).toBe(1);
    expect(task.last.results.slice(1)).toEqual(['pay did {"n":1}', expect.stringMatching(/one\s+2/)]);
    expect(outside.hits).toHaveLength(1);
  });
});

test('the ratings of a risk judge are reused too', async () => {
  const task = outside.task(use('pay', { n: 1 }), answer('ok'));
  outside.taskFor('"calls":[{"id":2', answer('{"ratings":[{"id":2,"risk":"low"}]}'));
  const run = await service.complete(task, { agent: 'careful' });
  expect((await backtest([run], { budget: { max_usd: 0 } })).summary.same).toBe(1);
});

test('a browser’s token can score its own run, and sees no rehearsal of it', async () => {
  const { token } = await client().createToken({ agent: 'free', subject: 'ada' });
  const browser = new Perdure({ url: service.url, key: token });
  const run = await browser.wait(
    (await browser.submit({ agent: 'free', input: outside.task(answer('ok')).input })).id,
  );
  expect(await browser.giveFeedback(run.id, { score: 0, comment: 'Wrong.' })).toMatchObject({ actor: 'ada' });
  await expect(browser.giveFeedback(run.id, { score: 1, actor: 'bob' })).rejects.toMatchObject({
    status: 403,
  });
  await expect(browser.submit({ agent: 'free', input: 'x', rehearse: true })).rejects.toMatchObject({
    status: 403,
  });
  await expect(client().giveFeedback(run.id, { score: 5 })).rejects.toThrow(/from 0 \(bad\) to 1/);

  const { runs } = await backtest([], { run_ids: undefined, feedback: 'bad' });
  expect(runs).toMatchObject([{ run_id: run.id, score: 0 }]);
  await expect(browser.run(runs[0]!.rehearsal_id!)).rejects.toMatchObject({ status: 404 });
  expect((await browser.runs()).data).toMatchObject([{ id: run.id }]);
});

test('a backtest goes on after a kill -9, and the calls that were cut off count against its cap', async () => {
  const gate = latch();
  const line = async ({ attempt }: any) => (
    attempt === 2 && (await gate.opened),
    { text: 'ok', outputTokens: 1000 }
  );
  const tasks = Array.from({ length: 12 }, () => outside.task(use('pay'), line));
  const runs = await Promise.all(tasks.map((task) => service.complete(task, { agent: 'free' })));
  const before = billedFor(tasks);
  const request = { run_ids: runs.map(({ id }) => id), instructions: 'Be brief.', budget: { max_usd: 0.2 } };
  const { id } = await client().startBacktest(request);
  await until(
    'eight calls in flight',
    () => tasks.filter(({ requests }) => requests.length === 4).length === 8,
  );
  await service.crash();
  gate.open();

  const report = await client().waitForBacktest(id);
  expect(report.summary.same).toBeGreaterThan(0);
  expect(report.summary.same + report.summary.not_run).toBe(12);
  expect(report.summary.not_run).toBeGreaterThan(0);
  expect(billedFor(tasks) - before).toBeLessThanOrEqual(report.cost_usd + 1e-9);
  expect(report.cost_usd).toBeLessThanOrEqual(0.2);
  expect(outside.hits).toHaveLength(12);
});
