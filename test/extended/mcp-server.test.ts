import { describe, expect, test } from '@jest/globals';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { API_KEY, useService } from '../support/service.js';
import { latch, never, until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup();
const service = useService(outside, ({ config }) => {
  config.agents.private = { ...config.agents.clerk, tenants: ['acme'] };
  config.agents.clerk.tools.push('sleep');
  config.agents.desk = {
    ...config.agents.clerk,
    tenants: ['default'],
    tools: ['look', 'save', 'pay', 'write_file', 'read_file'],
    approval: { deny: ['save'] },
  };
  const tools = Object.fromEntries(config.agents.desk.tools.map((name: string) => [name, 'desk']));
  config.protocols = { mcp: { tools, origins: ['https://chat.example'] } };
});

async function connect(key = API_KEY, mode: 'legacy' | 'auto' = 'auto') {
  const client = new Client({ name: 'test', version: '1' }, { versionNegotiation: { mode } });
  const requestInit = { headers: { authorization: `Bearer ${key}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${service.url}/mcp`), { requestInit }));
  defer(() => client.close());
  return {
    client,
    names: async () => (await client.listTools()).tools.map(({ name }) => name),
    call: (name: string, args: object = {}, perdure?: object): Promise<any> =>
      client.callTool({ name, arguments: { ...args }, _meta: { perdure } }),
  };
}

const keyFor = async (tenant: string, ...roles: string[]) =>
  (await service.post('/v1/keys', { tenant, roles })).key;

test('a run that sleeps is no error, and its result says until when', async () => {
  const run = await service.submit(outside.task(use('sleep', { seconds: 86_400 })));
  const { waits } = await service.reach(run, 'waiting');
  const result = await (await connect()).call('get_run', { run_id: run.id, wait_seconds: 0 });
  expect(result.isError).toBeFalsy();
  expect(result.content[0].text).toContain(`Waiting for the end of a sleep, until ${waits[0].until}.`);
  expect(result.structuredContent.waits).toEqual(waits);
});

test('the endpoint is also served with a slash at its end', async () => {
  const client = new Client({ name: 'test', version: '1' });
  const requestInit = { headers: { authorization: `Bearer ${API_KEY}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(`${service.url}/mcp/`), { requestInit }));
  defer(() => client.close());
  expect((await client.listTools()).tools.map(({ name }) => name)).toContain('look');
});

describe.each([
  ['legacy', '2025-11-25'],
  ['auto', '2026-07-28'],
] as const)('with %s negotiation', (mode, revision) => {
  test('an agent is a tool, which reports its progress', async () => {
    const { client } = await connect(API_KEY, mode);
    expect(client.getNegotiatedProtocolVersion()).toBe(revision);
    const progress: (string | undefined)[] = [];
    const seen = latch<string>();
    // The run cannot end until progress has arrived.
    outside.tools.look = () => seen.opened;
    const result: any = await client.callTool(
      { name: 'agent_clerk', arguments: { task: outside.task(use('look'), answer('Twelve.')).input } },
      {
        onprogress: ({ message }) => (
          progress.push(message),
          message === 'Step 2: calling look' && seen.open('12')
        ),
      },
    );
    expect(result).toMatchObject({
      content: [{ text: 'Twelve.' }, {}],
      structuredContent: { status: 'completed', output: 'Twelve.' },
    });
    expect(progress.slice(0, 3)).toEqual([
      `Following ${result.structuredContent.run_id}`,
      'Step 1: asking the model',
      'Step 2: calling look',
    ]);
  });

  test('a client that gives up on a call does not lose the run', async () => {
    const { client, call } = await connect(API_KEY, mode);
    const [held, giveUp] = [latch<string>(), new AbortController()];
    outside.tools.look = () => (giveUp.abort(), held.opened);
    const args = { task: outside.task(use('look'), answer('Done.')).input };
    await expect(
      client.callTool({ name: 'agent_clerk', arguments: args }, { signal: giveUp.signal }),
    ).rejects.toThrow();
    const [{ run_id }] = (await call('list_runs', { status: 'running' })).structuredContent.data;
    held.open('seen');
    expect((await call('get_run', { run_id })).content[0].text).toBe('Done.');
  });
});

test('a key is offered only what its roles and its tenant allow', async () => {
  const submitter = await connect(await keyFor('acme', 'submit'));
  expect((await submitter.names()).filter((name) => name !== 'agent_demo').sort()).toEqual([
    'agent_clerk',
    'agent_free',
    'agent_private',
    'cancel_run',
  ]);
  await expect(submitter.call('look')).rejects.toThrow(/not found/);
  await expect(submitter.call('decide_approval')).rejects.toThrow(/not found/);
  const reader = await connect(await keyFor('acme', 'read'));
  expect(await reader.names()).toEqual(['get_run', 'list_runs', 'list_approvals']);
  const { id } = await service.submit(outside.task(answer('Ours.')));
  expect(await reader.call('get_run', { run_id: id })).toMatchObject({
    isError: true,
    content: [{ text: expect.stringMatching(/^not_found/) }],
  });
  await expect(connect('wrong')).rejects.toThrow();
});

test('a listed tool is called through its agent’s policy, with no model', async () => {
  const { client, call } = await connect(await keyFor('default', 'submit', 'read', 'approve'));
  const { tools } = await client.listTools();
  expect(tools.find(({ name }) => name === 'look')).toMatchObject({
    inputSchema: { properties: { n: { type: 'number' } } },
    annotations: { readOnlyHint: true },
  });
  expect(await call('look', { n: 1 })).toMatchObject({
    content: [{ text: 'look did {"n":1}' }],
    structuredContent: { usage: { model_calls: 0 } },
  });
  expect(await call('look', { n: 'x' })).toMatchObject({
    isError: true,
    content: [{ text: expect.stringMatching(/n: .*number/) }],
  });
  expect(await call('save')).toMatchObject({
    isError: true,
    content: [{ text: expect.stringMatching(/den/) }],
  });

  const { run_id, status, approvals } = (await call('pay', { n: 3 })).structuredContent;
  expect([status, outside.hits.map(({ tool }) => tool)]).toEqual(['waiting', ['look']]);
  expect((await call('list_approvals', { run_id })).structuredContent.data).toMatchObject([
    { id: approvals[0].id, arguments: { n: 3 } },
  ]);
  await call('decide_approval', {
    approval_id: approvals[0].id,
    decision: { decision: 'approve', arguments: { n: 2 } },
  });
  expect((await call('get_run', { run_id })).content).toEqual([{ type: 'text', text: 'pay did {"n":2}' }]);
});

test('with an admin key that does not name the role approve, a client cannot approve its own call', async () => {
  const { call } = await connect();
  const { run_id, approvals } = (await call('pay')).structuredContent;
  const result = await call('decide_approval', {
    approval_id: approvals[0].id,
    decision: { decision: 'approve' },
  });
  expect(result).toMatchObject({
    isError: true,
    content: [{ text: expect.stringMatching(/"admin" is not enough/) }],
  });
  expect(await service.approvals({ id: run_id })).toMatchObject([{ status: 'pending' }]);
});

test('an admin key can answer a question', async () => {
  const { call } = await connect();
  const task = outside.task(use('ask_human', { question: 'Which?' }), answer('Done.'));
  const { run_id, approvals } = (await call('agent_clerk', { task: task.input })).structuredContent;
  await call('decide_approval', {
    approval_id: approvals[0].id,
    decision: { decision: 'answer', answer: 'Red' },
  });
  await service.reach({ id: run_id }, 'completed');
  expect(task.last.results).toEqual([expect.stringContaining('Red')]);
});

test('_meta carries a thread, whose files last, and a key that makes a call happen once', async () => {
  const { call } = await connect();
  const write = () => call('write_file', { path: 'a.txt', content: 'kept' }, { idempotency_key: 'once' });
  const { run_id, thread_id } = (await write()).structuredContent;
  expect((await write()).structuredContent.run_id).toBe(run_id);
  expect((await call('read_file', { path: 'a.txt' }, { thread_id })).content[0].text).toContain('kept');
});

test('a call that outlasts its wait says so, and its run can be cancelled', async () => {
  const { call } = await connect();
  const result = await call('agent_clerk', { task: outside.task(never).input, wait_seconds: 0.1 });
  expect([result.isError, result.content[0].text]).toEqual([
    undefined,
    expect.stringContaining('has not ended'),
  ]);
  const { run_id } = result.structuredContent;
  await call('cancel_run', { run_id });
  expect(await call('get_run', { run_id })).toMatchObject({
    isError: true,
    structuredContent: { status: 'cancelled' },
  });
});

test('a web page is served only from a listed origin, and broken JSON gets a JSON-RPC error', async () => {
  const headers = { 'content-type': 'application/json', accept: 'application/json, text/event-stream' };
  const ping = (origin: string) =>
    service.request('POST', '/mcp', { jsonrpc: '2.0', id: 1, method: 'ping' }, { ...headers, origin });
  expect((await ping('https://chat.example')).status).toBe(200);
  expect((await ping('https://other.example')).json).toMatchObject({
    status: 403,
    detail: expect.stringContaining('protocols.mcp.origins'),
  });
  expect((await service.request('POST', '/mcp', '{', headers)).json.error.code).toBe(-32700);
});

test('a service that stops answers the calls that it holds', async () => {
  const { client, call } = await connect();
  const task = outside.task(use('pay'));
  const { id } = await service.submit(task);
  await service.pending({ id });
  // Behind that run in its thread, this one stays queued.
  const { thread_id } = await service.get(`/v1/runs/${id}`);
  const held = call('agent_clerk', { task: task.input, thread_id, wait_seconds: 3600 });
  await until(
    'the run',
    async () => (await service.get(`/v1/runs?thread_id=${thread_id}`)).data.length === 2,
  );
  await client.listen({ toolsListChanged: true });
  expect(await service.kill('SIGTERM')).toBe(0);
  expect((await held).structuredContent.status).toBe('queued');
});
