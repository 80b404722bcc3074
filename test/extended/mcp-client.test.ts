import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join, resolve } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, expect, test } from '@jest/globals';
import { McpServer, createMcpHandler } from '@modelcontextprotocol/server';
import { z } from 'zod';
import { useCleanup, useOutside } from '../support/hooks.js';
import { type ModelRequest, answer, use } from '../support/outside.js';
import { useService } from '../support/service.js';
import { approveNext, toolsOf } from '../support/trees.js';
import { until } from '../support/until.js';

const outside = useOutside();
const defer = useCleanup(afterAll);
const serverAt = (name: string) => resolve(`node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);
const node = (...args: string[]) => ({ command: process.execPath, args });
const modernRequests: any[] = [];
let overHttp: Awaited<ReturnType<typeof startEverything>>;

/** On loopback, whatever address it asks for. */
async function startEverything(port: number) {
  const onLoopback = `import net from 'node:net'; const { listen } = net.Server.prototype;
    net.Server.prototype.listen = function (_, done) { return listen.call(this, ${port}, '127.0.0.1', () => { console.log('PORT', this.address().port); done(); }); };`;
  const child = spawn(
    process.execPath,
    [
      '--import',
      `data:text/javascript,${encodeURIComponent(onLoopback)}`,
      serverAt('everything'),
      'streamableHttp',
    ],
    { env: {}, stdio: ['ignore', 'pipe', 'ignore'] },
  );
  let output = '';
  child.stdout.on('data', (data) => (output += data));
  const exited = once(child, 'exit');
  const stop = () => (child.kill('SIGKILL'), exited);
  defer(stop);
  return { stop, port: Number(await until('its port', () => /PORT (\d+)/.exec(output)?.[1])) };
}

async function startModern(): Promise<string> {
  const handler = createMcpHandler(() => {
    const server = new McpServer({ name: 'modern', version: '1' });
    server.registerTool('double', { inputSchema: z.object({ n: z.number() }) }, ({ n }) => ({
      content: [{ type: 'text', text: String(n * 2) }],
    }));
    return server;
  });
  const server = createServer(async (request, response) => {
    modernRequests.push(request.headers);
    const init = {
      method: request.method,
      headers: request.headers as any,
      body: (await text(request)) || undefined,
    };
    const reply = await handler.fetch(new Request('http://127.0.0.1/mcp', init));
    response.writeHead(reply.status, Object.fromEntries(reply.headers)).end(await reply.text());
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as any).port}/mcp`;
}

const service = useService(outside, async (service) => {
  const { config, env } = service;
  overHttp = await startEverything(0);
  service.write('shared/note.txt', 'from the disk');
  Object.assign(env, { TOKEN: 'a-token-for-the-server', PASTED: 'a-pasted-variable' });
  config.models.small.images = true;
  config.secrets = { token: { env: 'TOKEN' } };
  config.mcpServers = {
    'My Files': {
      type: 'stdio',
      ...node(serverAt('filesystem'), 'shared'),
      autoApprove: ['write_file'],
      timeout: 60,
      disabled: false,
    },
  };
  config.mcp_servers = {
    all: {
      ...node(serverAt('everything')),
      env: { OWN: '${secret:token}', API_KEY: '${PASTED}' },
      trust_hints: true,
      effects: { 'get-env': 'read' },
      timeout: '2m',
    },
    web: { url: `http://127.0.0.1:${overHttp.port}/mcp` },
    modern: {
      url: await startModern(),
      headers: { authorization: 'Bearer ${secret:token}', 'x-user': '${context.user}' },
      effects: { '*': 'read' },
    },
    odd: node(resolve('test/support/odd-mcp-server.mjs')),
    dead: node('-e', 'console.error("no licence"); process.exit(3)'),
    silent: { ...node('-e', 'console.log("not JSON"); process.stdin.resume()'), connect_timeout: '300ms' },
  };
  config.memory = { documents: { manual: 'mcp:all' } };
  const agent = (tools: string[], more = {}) => ({ model: 'small', tools, ...more });
  Object.assign(config.agents, {
    files: agent(['My_Files__*']),
    all: agent(['all__*'], { memory: { documents: ['manual'] } }),
    web: agent(['web__echo', 'modern__*'], { approval: { policy: 'auto' } }),
    odd: agent(['odd__*'], {
      approval: { policy: 'auto', deny: ['odd__files/delete'], ask: ['odd__files.read'] },
    }),
    toggler: agent(['all__toggle-simulated-logging'], { approval: { policy: 'auto' } }),
    patchy: agent(['look', 'dead__*', 'silent__*', 'odd__bare', 'odd__gone']),
  });
});

const warningsOf = async (run: any) =>
  (await service.events(run)).filter(({ type }) => type === 'warning').map(({ data }) => data.message);

test('a pasted server works, and its tools are gated whatever it or the other client said', async () => {
  const task = outside.task(
    use('My_Files__read_text_file', { path: join(service.dir, 'shared/note.txt') }),
    answer('ok'),
  );
  const run = await service.submit(task, { agent: 'files', tools: ['My_Files__read_*'] });
  expect((await approveNext(service, run)).detail).toMatch(/external/);
  await service.reach(run, 'completed');
  expect(task.last.results).toEqual(['from the disk']);
  expect(toolsOf(task.last).filter((name) => !name.startsWith('My_Files__read_'))).toEqual([]);
});

test('what one tenant leaves in a server’s session is not there for another', async () => {
  const toggleAs = async (tenant: string) => {
    const { key } = await service.post('/v1/keys', { tenant, roles: ['submit'] });
    const task = outside.task(use('all__toggle-simulated-logging'), answer('ok'));
    await service.request(
      'POST',
      '/v1/runs',
      { agent: 'toggler', input: task.input },
      { authorization: `Bearer ${key}` },
    );
    return until('its result', () => task.requests[1]?.results[0]);
  };
  expect(await toggleAs('acme')).toMatch(/^Started/);
  expect(await toggleAs('globex')).toMatch(/^Started/);
  expect(await toggleAs('acme')).toMatch(/^Stopped/);
});

test('trusted hints lift the gate, images arrive, and a server gets its own secrets and none of ours', async () => {
  const task = outside.task(
    {
      calls: [
        ['all__get-sum', { a: 2, b: 3 }],
        ['all__get-tiny-image'],
        ['all__get-env'],
        ['all__get-sum', { a: 'x' }],
      ],
    },
    answer('ok'),
  );
  await service.complete(task, { agent: 'all' });
  const [sum, , env, invalid] = task.last.results;
  expect([sum, invalid]).toEqual([
    expect.stringContaining('5'),
    expect.stringMatching(/arguments are invalid/),
  ]);
  expect(JSON.stringify(task.last.body.messages)).toContain('data:image/png');
  expect(JSON.parse(env!)).toMatchObject({ OWN: '[redacted]', API_KEY: '[redacted]' });
  expect(env).not.toMatch(/MODEL_KEY|PERDURE/);
});

test('a server’s resources can be recalled', async () => {
  const found = await until(
    'them to be indexed',
    async () =>
      (await service.post('/v1/memory/search', { agent: 'all', query: 'everything server architecture' }))
        .data[0],
  );
  expect(found).toMatchObject({ source: 'document', ref: expect.stringMatching(/^manual\/demo:/) });
});

test('over HTTP, the last revision and the current one both work, and a restarted server is found again', async () => {
  const context = { user: 'é\r\nx-evil: 1' };
  const task = outside.task(
    {
      calls: [
        ['web__echo', { message: 'one' }],
        ['modern__double', { n: 21 }],
      ],
    },
    async () => {
      await overHttp.stop();
      overHttp = await startEverything(overHttp.port);
      return use('web__echo', { message: 'two' });
    },
    answer('ok'),
  );
  expect((await service.request('POST', '/v1/runs', { agent: 'web', input: 'x' })).json.detail).toMatch(
    /context.user/,
  );
  await service.complete(task, { agent: 'web', context });
  expect(task.last.results).toEqual(['Echo: one', '42', 'Echo: two']);
  expect(modernRequests.at(-1)).toMatchObject({
    authorization: 'Bearer a-token-for-the-server',
    'x-user': '%C3%A9%0D%0Ax-evil: 1',
    'mcp-protocol-version': expect.stringMatching(/^2026/),
  });
});

test('odd names get legal aliases, rules go by the real names, and a bad tool costs only itself', async () => {
  const callAll = (request: ModelRequest) => ({
    calls: toolsOf(request)
      .slice(0, 5)
      .map((name): [string] => [name]),
  });
  const task = outside.task(callAll, answer('ok'));
  const run = await service.submit(task, { agent: 'odd' });
  expect((await approveNext(service, run)).detail).toBe('ask: odd__files.read');
  await service.reach(run, 'completed');
  expect(task.last.results).toEqual([
    'files.read ran',
    'files_read ran',
    expect.stringMatching(/a rule denies/),
    `${'x'.repeat(80)} ran`,
    'bare ran',
  ]);
  expect(toolsOf(task.last)).toEqual(Array(7).fill(expect.stringMatching(/^odd__[\w-]{1,59}$/)));
  expect(task.last.body.tools[5].function.parameters).toEqual({
    type: 'object',
    properties: { all: { type: 'array', items: {} }, code: {} },
  });
  expect(await warningsOf(run)).toEqual([
    expect.stringMatching(/undefined: name: required.*broken: schema is invalid/s),
  ]);
});

test('a tool whose schema the provider refuses is dropped, and the run says so', async () => {
  const refusal = {
    error: { status: 400, message: "Invalid schema for function 'odd__lists': something is not permitted." },
  };
  const task = outside.task((request) => (toolsOf(request).includes('odd__lists') ? refusal : answer('ok')));
  const run = await service.complete(task, { agent: 'odd' });
  expect([toolsOf(task.last).length, (await warningsOf(run))[1]]).toEqual([
    6,
    expect.stringMatching(/not offered odd__lists/),
  ]);
});

test('a server that dies in a call leaves it in doubt, and is started again for the next', async () => {
  const task = outside.task(use('odd__die'), use('odd__bare'), answer('ok'));
  const run = await service.submit(task, { agent: 'odd' });
  expect((await approveNext(service, run, { decision: 'abandon' })).kind).toBe('unknown_outcome');
  await service.reach(run, 'completed');
  expect([task.last.results[1], readFileSync(join(service.dir, 'calls.log'), 'utf8').match(/die/g)]).toEqual([
    'bare ran',
    ['die'],
  ]);
});

test('a dead server and one that talks nonsense cost only their own tools', async () => {
  const task = outside.task(answer('ok'));
  const run = await service.complete(task, { agent: 'patchy' });
  expect(toolsOf(task.last)).toEqual(['look', 'odd__bare']);
  expect(await warningsOf(run)).toEqual(
    [/"dead" are not available/, /"silent" are not available/, /odd__gone: the server has no such tool/].map(
      (words) => expect.stringMatching(words),
    ),
  );
  expect(task.last.userTexts.join()).toMatch(/"dead" are not available/);
});
