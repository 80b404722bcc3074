import { afterAll, beforeAll, beforeEach, expect, test } from '@jest/globals';
import { Peer } from '../support/a2a-peer.js';
import { useOutside } from '../support/hooks.js';
import { type ModelRequest, answer, use } from '../support/outside.js';
import { countRowsOf } from '../support/rows.js';
import { useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

const TOKEN = 'peer-token-666777888';

const outside = useOutside();
const peer = new Peer();
const { work } = peer;
beforeAll(() => peer.start());
afterAll(() => peer.stop());
beforeEach(() => void Object.assign(peer, { requests: [], work, fault: undefined }));

const service = useService(outside, async ({ config, env }) => {
  const stopped = new Peer();
  await stopped.start();
  stopped.stop();
  env.PEER_TOKEN = TOKEN;
  config.secrets = { peer: { env: 'PEER_TOKEN' } };
  const current = { url: `${peer.url}/current`, headers: { Authorization: 'Bearer ${secret:peer}' } };
  config.remote_agents = {
    peer: current,
    old: { url: `${peer.url}/old` },
    hurried: { ...current, timeout: '1s' },
    shaky: { ...current, max_outage: '1s' },
    straying: { ...current, url: `${peer.url}/elsewhere` },
    dead: { url: stopped.url, retry_for: '1s', on_unavailable: 'tell_model' },
    theirs: { ...current, tenants: ['acme'] },
  };
  config.agents.clerk.delegates = ['peer'];
  config.agents.free.delegates = Object.keys(config.remote_agents);
  config.agents.reader = { ...config.agents.clerk, approval: { policy: 'deny_mutations' } };
  config.agents.panel = {
    model: 'small',
    strategy: 'coordinator',
    delegates: ['peer'],
    approval: { policy: 'auto' },
    options: { next: 'in_turn', stop: { max_messages: 1 } },
  };
});

const give = (agent: string, fields = {}) => use('delegate', { agent, task: 'sums', ...fields });
const echo = ({ results }: ModelRequest) => answer(results.at(-1)!);
const resultOf = async (agent: string, fields = {}) =>
  (await service.complete(outside.task(give(agent, fields), echo), { agent: 'free' })).output;

test('a task for a remote agent is gated as an outside effect, and carries the configured secret', async () => {
  peer.work = (text) => ['COMPLETED', `did ${text} with ${TOKEN}`];
  const run = await service.submit(outside.task(use('delegate', { task: 'sums' }), echo));
  const [approval] = await service.pending(run);
  expect(peer.requests).toEqual([]);
  await service.decide(approval, { decision: 'approve' });
  const { output } = await service.reach(run, 'completed');
  expect([output.startsWith('did sums with '), output.includes(TOKEN)]).toEqual([true, false]);
  expect(peer.requests[0]).toMatchObject({
    method: 'SendMessage',
    headers: { authorization: `Bearer ${TOKEN}` },
  });
});

test('it is out of reach under deny_mutations, for another tenant, and for an agent that a tenant makes', async () => {
  const reading = await service.complete(outside.task(give('peer'), echo), { agent: 'reader' });
  expect(reading.output).toMatch(/deny_mutations/);
  expect(await resultOf('theirs')).toMatch(/agent: /);
  expect(await resultOf('peer', { max_usd: 1 })).toMatch(/cannot be capped/);
  const made = await service.request('POST', '/v1/agents', {
    name: 'mine',
    model: 'small',
    delegates: ['peer'],
  });
  expect([made.json.detail, peer.requests]).toEqual([expect.stringContaining('no agent named "peer"'), []]);
});

test('an agent that speaks A2A 0.3 works too, and so does a remote member of a coordinator', async () => {
  expect(await resultOf('old')).toBe('did sums');
  expect(peer.count('message/send')).toBe(1);
  expect((await service.complete(outside.task(), { agent: 'panel' })).output).toMatch(/^did /);
});

test('its answer is checked against output_schema, and its failure is an error result', async () => {
  const output_schema = { type: 'object', required: ['n'] };
  peer.work = () => ['COMPLETED', '{"m":1}'];
  expect(await resultOf('peer', { output_schema })).toMatch(/does not fit output_schema/);
  peer.work = () => ['FAILED', 'No ink.'];
  expect(await resultOf('peer')).toMatch(/"peer" failed\. No ink\.$/);
});

test('its question reaches the model, whose answer goes to the same task', async () => {
  peer.work = (text) =>
    text === 'sums' ? ['INPUT_REQUIRED', 'Which year?'] : ['COMPLETED', `sums of ${text}`];
  const task = outside.task(
    give('peer'),
    ({ results }) =>
      give('peer', { task: '2020', reply_to: /Which year.*reply_to "(.*?)"/s.exec(results[0]!)?.[1] }),
    echo,
  );
  expect((await service.complete(task, { agent: 'free' })).output).toBe('sums of 2020');
  expect(
    new Set(peer.requests.map(({ params }) => params.id ?? params.message.taskId).filter(Boolean)).size,
  ).toBe(1);
  expect(
    peer.requests.findLast(({ method }) => method === 'SendMessage')?.params.message.taskId,
  ).toBeDefined();
});

test('a dead, malformed or straying agent costs only its own call', async () => {
  const task = outside.task(
    { calls: ['dead', 'straying', 'peer'].map((agent) => ['delegate', { agent, task: 'sums' }]) },
    answer('ok'),
  );
  await service.complete(task, { agent: 'free' });
  expect(task.last.results).toEqual([
    expect.stringMatching(/sent nothing.*ECONNREFUSED/),
    expect.stringMatching(/localhost.* not among its `origins`/),
    'did sums',
  ]);
  expect(peer.count('SendMessage')).toBe(1);
  for (const [at, said] of [
    ['card', /sent nothing/],
    ['SendMessage', /no usable answer/],
  ] as const) {
    peer.fault = (method) => (method === at ? { status: 200, body: '<html>' } : undefined);
    expect(await resultOf('peer')).toMatch(said);
  }
});

test('a message that may have arrived is not sent again unless a person says so', async () => {
  peer.fault = (method) => (method === 'SendMessage' ? { status: 502, body: '' } : undefined);
  const run = await service.submit(outside.task(give('peer'), echo), { agent: 'free' });
  const [approval] = await service.pending(run);
  expect([approval.kind, peer.count('SendMessage')]).toEqual(['unknown_outcome', 1]);
  peer.fault = undefined;
  await service.decide(approval, { decision: 'retry' });
  expect((await service.reach(run, 'completed')).output).toBe('did sums');
});

test('a task that runs out of time is cancelled, and an agent that falls silent is given up on', async () => {
  peer.work = never;
  expect(await resultOf('hurried')).toMatch(/did not finish within 1s.*may or may not/s);
  await until('the cancel', () => peer.count('CancelTask'));
  peer.fault = (method) => (method === 'GetTask' ? { status: 503, body: 'down' } : undefined);
  expect(await resultOf('shaky')).toMatch(/no usable answer for 1s: HTTP 503/);
  await until('the second cancel', () => peer.count('CancelTask') === 2);
});

test('a cancel reaches the remote task, and a replay does not send it again', async () => {
  peer.work = never;
  const run = await service.submit(outside.task(give('peer'), echo), { agent: 'free' });
  await until('a look at the task', () => peer.count('GetTask'));
  await service.post(`/v1/runs/${run.id}/cancel`);
  await until('the cancel', () => peer.count('CancelTask'));
  const replay = await service.reach(await service.replay(run), 'completed');
  expect([replay.output, peer.count('SendMessage')]).toEqual([
    expect.stringMatching(/had its task cancelled/),
    1,
  ]);
  expect(countRowsOf(service, 'remote_tasks', replay)).toBe(1);
  await service.request('DELETE', `/v1/threads/${run.thread_id}`);
  expect(countRowsOf(service, 'remote_tasks', replay)).toBe(0);
});

test('a killed service takes the task up again without sending it twice', async () => {
  const done = latch();
  peer.work = () => done.opened.then(() => ['COMPLETED', 'at last']);
  const run = await service.submit(outside.task(give('peer'), echo), { agent: 'free' });
  await until('a look at the task', () => peer.count('GetTask'));
  await service.crash();
  done.open();
  expect([(await service.reach(run, 'completed')).output, peer.count('SendMessage')]).toEqual(['at last', 1]);
});
