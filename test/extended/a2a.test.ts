import { randomUUID } from 'node:crypto';
import { ListTasksRequest, SendMessageRequest, type StreamResponse, type Task, TaskState } from '@a2a-js/sdk';
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory } from '@a2a-js/sdk/client';
import { TaskNotCancelableError, TaskNotFoundError, UnsupportedOperationError } from '@a2a-js/sdk/errors';
import { afterAll, expect, test } from '@jest/globals';
import { createDatabase } from '../support/databases.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

const { TASK_STATE_COMPLETED: COMPLETED, TASK_STATE_INPUT_REQUIRED: INPUT_REQUIRED } = TaskState;

const outside = useOutside();
const defer = useCleanup(afterAll);
const service = useService(outside, async ({ config, env }) => {
  // The other protocols' tests are on SQLite.
  if (process.env.PERDURE_TEST_DATABASE_URL) env.DATABASE_URL = await createDatabase('PostgreSQL', defer);
  config.agents.clerk.tools.push('write_file', 'sleep');
  config.agents.private = { ...config.agents.clerk, tenants: ['acme'] };
  config.protocols = { a2a: { agent: 'clerk' } };
  config.outbound = { allow: [new URL(outside.url).host] };
});

async function connect(key = API_KEY, path = '') {
  const fetchImpl: typeof fetch = (url, init) =>
    fetch(url, { ...init, headers: { ...init?.headers, authorization: `Bearer ${key}` } });
  const factory = new ClientFactory({
    transports: [new JsonRpcTransportFactory({ fetchImpl })],
    cardResolver: new DefaultAgentCardResolver(path ? { fetchImpl } : {}),
  });
  const client = await factory.createFromUrl(service.url + path);
  return Object.assign(client, {
    send: (...args: Parameters<typeof messageOf>) => client.sendMessage(messageOf(...args)) as Promise<Task>,
    list: (fields = {}) => client.listTasks(ListTasksRequest.fromJSON(fields)),
  });
}

function messageOf(parts: string | object[], fields = {}, request = {}) {
  const message = {
    messageId: randomUUID(),
    role: 'ROLE_USER',
    parts: typeof parts === 'string' ? [{ text: parts }] : parts,
    ...fields,
  };
  return SendMessageRequest.fromJSON({ message, ...request });
}

const AT_ONCE = { configuration: { returnImmediately: true } };
const keyFor = async (tenant: string, ...roles: string[]) =>
  (await service.post('/v1/keys', { tenant, roles })).key;
const answerIn = ({ artifacts }: Task) => artifacts[0]?.parts[0]?.content?.value;
const waitsOf = ({ status }: Pick<Task, 'status'>) => status?.message?.parts[1]?.content?.value;
const ref = ({ id }: { id: string }) => ({ id, tenant: '', metadata: undefined });

function collect(stream: AsyncIterable<StreamResponse>) {
  const events: any[] = [];
  const ended = (async () => {
    for await (const { payload } of stream) events.push({ kind: payload?.$case, ...payload?.value });
  })();
  return { events, ended };
}

test('the open card names no agent; a key shows those of its tenant, each with a card of its own', async () => {
  expect(await (await fetch(`${service.url}/.well-known/agent-card.json`)).text()).not.toMatch(
    /clerk|private/,
  );
  const skillsFor = async (key: string) =>
    (await (await connect(key)).getAgentCard()).skills.map(({ id }) => id);
  expect(await skillsFor(await keyFor('acme', 'submit'))).toContain('private');
  expect(await skillsFor(API_KEY)).not.toContain('private');
  await expect(connect(API_KEY, '/a2a/private/')).rejects.toThrow(/404/);
  await expect((await connect('wrong')).send('x')).rejects.toThrow(/401/);
  const task = await (
    await connect(API_KEY, '/a2a/free/')
  ).send(outside.task(use('pay'), answer('Paid.')).input);
  expect([task.metadata?.perdure.agent, answerIn(task)]).toEqual(['free', 'Paid.']);
});

test('a message is a run, once per messageId; its context is a thread; files go in and out', async () => {
  const client = await connect();
  outside.tools.file = () => 'fetched';
  const script = outside.task(
    use('write_file', { path: 'out 1.txt', content: 'made' }),
    answer('First.'),
    answer('Second.'),
  );
  const parts = [
    { text: script.input },
    { raw: btoa('sent'), filename: 'a.txt' },
    { url: `${outside.url}/tool/file`, filename: 'b.txt' },
  ];
  const task = await client.send(parts, { messageId: 'm1' });
  expect([task.status?.state, answerIn(task)]).toEqual([COMPLETED, 'First.']);
  expect((await client.send(parts, { messageId: 'm1' })).id).toBe(task.id);
  await expect(client.send('other words', { messageId: 'm1' })).rejects.toThrow(/messageId was used/);
  const paths = [
    `/v1/runs/${task.id}/files/a.txt`,
    `/v1/runs/${task.id}/files/b.txt`,
    new URL(task.artifacts[1]?.parts[0]?.content?.value).pathname,
  ];
  expect(await Promise.all(paths.map((path) => service.get(path)))).toEqual(['sent', 'fetched', 'made']);

  const next = await client.send('And then?', { contextId: task.contextId });
  expect(answerIn(next)).toBe('Second.');
  expect(script.last.userTexts).toEqual([
    script.input,
    expect.stringMatching(/a\.txt.*b\.txt/s),
    'And then?',
  ]);
  expect((await client.getTask(ref(next))).history).toMatchObject([
    { parts: [{ content: { value: 'And then?' } }] },
  ]);
  await expect(client.send('More', { taskId: task.id })).rejects.toBeInstanceOf(UnsupportedOperationError);
  await expect(client.send([{ url: `${service.url}/healthz` }])).rejects.toThrow(/"outbound" does not list/);
});

test('an approval is input-required; words do not settle it, and a decision needs the role', async () => {
  const client = await connect(await keyFor('default', 'submit', 'read', 'approve'));
  const task = await client.send(outside.task(use('pay', { n: 3 }), answer('Paid.')).input);
  const { approvals } = waitsOf(task);
  expect([task.status?.state, approvals]).toMatchObject([
    INPUT_REQUIRED,
    [{ tool: 'pay', arguments: { n: 3 } }],
  ]);
  const decision = { approval_id: approvals[0].id, decision: 'approve' };
  expect((await client.send(JSON.stringify(decision), { taskId: task.id })).status?.state).toBe(
    INPUT_REQUIRED,
  );
  const submitter = await connect(await keyFor('default', 'submit'));
  await expect(submitter.send([{ data: decision }], { taskId: task.id })).rejects.toThrow(/role "approve"/);
  await expect(client.send([{ data: { decision: 'approve' } }], { taskId: task.id })).rejects.toThrow(
    approvals[0].id,
  );
  expect(outside.hits).toEqual([]);
  expect(answerIn(await client.send([{ data: decision }], { taskId: task.id }))).toBe('Paid.');
  expect(outside.hits).toHaveLength(1);
});

test('an admin key that does not name the role approve cannot decide a call', async () => {
  const client = await connect();
  const task = await client.send(outside.task(use('pay'), answer('Paid.')).input);
  const decision = { approval_id: waitsOf(task).approvals[0].id, decision: 'approve' };
  await expect(client.send([{ data: decision }], { taskId: task.id })).rejects.toThrow(
    /"admin" is not enough/,
  );
  expect(await service.approvals(task)).toMatchObject([{ status: 'pending' }]);
});

test('a task that sleeps is working, and its status says until when', async () => {
  const client = await connect();
  const { id } = await client.send(outside.task(use('sleep', { seconds: 86_400 })).input, {}, AT_ONCE);
  const { waits } = await service.reach({ id }, 'waiting');
  const task = await client.getTask(ref({ id }));
  expect(task.status?.state).toBe(TaskState.TASK_STATE_WORKING);
  expect(task.status?.message?.parts[0]?.content?.value).toBe(
    `Waiting for the end of a sleep, until ${waits[0].until}.`,
  );
  expect(waitsOf(task)).toMatchObject({ waiting_for: ['time'], waits });
});

test('words answer a question, and a budget lets a paused task go on', async () => {
  const client = await connect();
  const script = outside.task(use('ask_human', { question: 'Which year?' }), answer('Done.'));
  const paused = await client.send(
    script.input,
    {},
    { metadata: { perdure: { budget: { max_usd: 0.000001 } } } },
  );
  expect(waitsOf(paused).waiting_for).toEqual(['budget']);
  const asking = await client.send([{ data: { budget: { max_usd: 1 } } }], { taskId: paused.id });
  expect(asking.status?.message?.parts[0]?.content?.value).toContain('Which year?');
  expect([answerIn(await client.send('2020', { taskId: paused.id })), script.last.results]).toEqual([
    'Done.',
    ['2020'],
  ]);
});

test('the history has the answers to a task’s questions, in order', async () => {
  const client = await connect();
  const ask = (question: string) => use('ask_human', { question });
  const { input } = outside.task(ask('Which year?'), ask('Which month?'), answer('Done.'));
  const { id: taskId } = await client.send(input);
  await client.send('2020', { taskId });
  const { history } = await client.send('May', { taskId });
  expect(history.map(({ parts }) => parts[0]?.content?.value)).toEqual([input, '2020', 'May']);
});

test('a stream ends where input is required, and a subscription goes on to the end', async () => {
  const client = await connect();
  const held = latch<string>();
  outside.tools.look = () => held.opened;
  const script = outside.task(use('pay'), { ...use('look'), text: 'Checking it now.' }, answer('Paid.'));
  const sent = collect(client.sendMessageStream(messageOf(script.input)));
  await sent.ended;
  expect([sent.events[0].kind, sent.events.at(-1).status.state]).toEqual(['task', INPUT_REQUIRED]);

  const { events, ended } = collect(client.resubscribeTask(ref(sent.events[0])));
  await until('the task', () => events.length);
  await service.decide(waitsOf(events[0]).approvals[0], { decision: 'approve' });
  const shown = () =>
    events
      .filter(({ artifact }) => artifact)
      .reduce((text, { append, artifact }) => (append ? text : '') + artifact.parts[0].content.value, '');
  await until('the words so far', () => shown() === 'Checking it now.');
  held.open('seen');
  await ended;
  expect(shown()).toBe('Paid.');
  expect(events.flatMap(({ status }) => status?.state ?? [])).toEqual([
    INPUT_REQUIRED,
    TaskState.TASK_STATE_WORKING,
    COMPLETED,
  ]);
  await expect(collect(client.resubscribeTask(ref(events[0]))).ended).rejects.toBeInstanceOf(
    UnsupportedOperationError,
  );
});

test('a task outlives its stream, and ends by a cancel or with its failure', async () => {
  const client = await connect();
  const [script, hangUp] = [outside.task(never), new AbortController()];
  const { events, ended } = collect(
    client.sendMessageStream(messageOf(script.input), { signal: hangUp.signal }),
  );
  await until('the model call', () => script.requests.length && events.length);
  hangUp.abort();
  await expect(ended).rejects.toThrow();
  expect((await client.getTask(ref(events[0]))).status?.state).toBe(TaskState.TASK_STATE_WORKING);
  expect((await client.cancelTask(ref(events[0]))).status?.state).toBe(TaskState.TASK_STATE_CANCELED);

  const failed = await client.send(outside.task({ error: { status: 401 } }).input);
  expect(failed.status).toMatchObject({
    state: TaskState.TASK_STATE_FAILED,
    message: { parts: [{ content: { value: expect.stringMatching(/^provider_/) } }] },
  });
  await expect(client.cancelTask(ref(failed))).rejects.toBeInstanceOf(TaskNotCancelableError);
});

test('tasks are listed by page and filter, and only to their own tenant', async () => {
  const client = await connect(await keyFor('lister', 'submit', 'read'));
  const done = await client.send(outside.task(answer('One.')).input);
  const waiting = await client.send(outside.task(use('pay')).input);
  const first = await client.list({ pageSize: 1 });
  expect(first).toMatchObject({ tasks: [{ id: waiting.id }], totalSize: 2 });
  expect(await client.list({ pageToken: first.nextPageToken })).toMatchObject({
    tasks: [{ id: done.id, artifacts: [] }],
    nextPageToken: '',
  });
  expect(
    (await client.list({ contextId: done.contextId, includeArtifacts: true })).tasks.map(answerIn),
  ).toEqual(['One.']);
  for (const filter of [
    { status: 'TASK_STATE_INPUT_REQUIRED' },
    { statusTimestampAfter: waiting.status?.timestamp },
  ])
    expect((await client.list(filter)).tasks).toMatchObject([{ id: waiting.id }]);

  const stranger = await connect();
  const tries = [
    () => stranger.getTask(ref(waiting)),
    () => stranger.cancelTask(ref(waiting)),
    () => stranger.send('x', { taskId: waiting.id }),
    () => collect(stranger.resubscribeTask(ref(waiting))).ended,
  ];
  for (const attempt of tries) await expect(attempt()).rejects.toBeInstanceOf(TaskNotFoundError);
  await expect(stranger.send('x', { contextId: done.contextId }, AT_ONCE)).rejects.toThrow(/no such context/);
  await expect((await connect(await keyFor('lister', 'submit'))).list()).rejects.toThrow(/role "read"/);
  await expect((await connect(await keyFor('lister', 'read'))).send('x')).rejects.toThrow(/role "submit"/);
});

const rpc = (method: string, params: object) => ({ jsonrpc: '2.0', id: 1, method, params });
const sending = (fields: object) =>
  rpc('SendMessage', { message: { messageId: 'bad', role: 'ROLE_USER', parts: [{ text: 'x' }], ...fields } });

test.each([
  ['broken JSON', '{', -32700, /JSON/],
  ['a batch', [rpc('ListTasks', {})], -32600, /one JSON-RPC request/],
  ['an unknown method', rpc('tasks/get', {}), -32601, /method/],
  ['a part that is nothing', sending({ parts: [null] }), -32602, /message\.parts\[0\]/],
  ['an unknown agent', sending({ metadata: { perdure: { agent: 'clark' } } }), -32602, /clerk/],
  ['a file outside the workspace', sending({ parts: [{ raw: 'eA==', filename: '../x' }] }), -32602, /\.\./],
  ['a made-up context', sending({ contextId: 'mine' }), -32602, /message\.contextId.*Leave it out/],
  ['a made-up page token', rpc('ListTasks', { pageToken: 'x' }), -32602, /pageToken/],
  ['a push notification', rpc('CreateTaskPushNotificationConfig', {}), -32003, /SubscribeToTask/],
])('%s is refused with its cause', async (_name, body, code, message) => {
  const { json } = await service.request('POST', '/a2a', body, {
    'a2a-version': '1.0',
    'content-type': 'application/json',
  });
  expect(json.error).toMatchObject({ code, message: expect.stringMatching(message) });
});

test('a request of an older version is told which to use', async () => {
  expect((await service.request('POST', '/a2a', rpc('message/send', {}))).json.error).toMatchObject({
    code: -32009,
    message: expect.stringContaining('A2A-Version: 1.0'),
  });
});

test.each(['/a2a/', '/a2a/clerk/', '/a2a/?A2A-Version=1.0'])(
  '%s is served with its last slash',
  async (path) => {
    const request = { jsonrpc: '2.0', id: 1, method: 'ListTasks', params: { pageSize: 1 } };
    const { json } = await service.request('POST', path, request, { 'a2a-version': '1.0' });
    expect(json.result.pageSize).toBe(1);
  },
);

test.each([
  ['/.well-known/agent-card.json', 'public, max-age=300'],
  ['/a2a/clerk/.well-known/agent-card.json', 'private, max-age=300'],
])('the card at %s can be cached, and is not sent again while it is the same', async (path, caching) => {
  const { headers } = await service.request('GET', path);
  expect(headers.get('cache-control')).toBe(caching);
  const ask = (etag: string) => service.request('GET', path, undefined, { 'if-none-match': etag });
  expect((await ask(headers.get('etag')!)).status).toBe(304);
  expect((await ask('"older"')).status).toBe(200);
});

test('a file that a task made has its media type', async () => {
  const { input } = outside.task(use('write_file', { path: 'sums.csv', content: '1,2' }), answer('ok'));
  const { artifacts } = await (await connect()).send(input);
  expect(artifacts[1]?.parts).toMatchObject([{ filename: 'sums.csv', mediaType: 'text/csv' }]);
});
