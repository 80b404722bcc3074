// The service on a network whose only way out is a proxy, which wants a password and alone knows the names.
import { createHash } from 'node:crypto';
import { json, text } from 'node:stream/consumers';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import { afterAll, expect, test } from '@jest/globals';
import { McpServer, createMcpHandler } from '@modelcontextprotocol/server';
import which from 'which';
import { findChromium } from '../../src/features/web/browser/find-chromium.js';
import { Peer } from '../support/a2a-peer.js';
import { piped } from '../support/command.js';
import { startEmbeddings } from '../support/embeddings.js';
import { ForwardProxy } from '../support/forward-proxy.js';
import { startGitServer } from '../support/git-server.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless, describeWithS3, describeWithSandbox } from '../support/needs.js';
import { type Reply, answer, configFor, use } from '../support/outside.js';
import { startS3 } from '../support/seaweed.js';
import { Service, useService } from '../support/service.js';
import { siteServer } from '../support/site.js';
import { startTemporal } from '../support/temporal.js';
import { makeIdentity } from '../support/tls-proxy.js';
import { until } from '../support/until.js';

const PASSWORD = 'tea@four#4471';
const GIT_TOKEN = 'git-token-5550001111';
const OPENAPI = {
  openapi: '3.0.3',
  paths: { '/pets': { get: { operationId: 'list', responses: {} } } },
};
const PROTO =
  'syntax = "proto3"; message Note { string text = 1; } service Echo { rpc Say(Note) returns (Note); }';
const PAGES: Record<string, string> = {
  '/spec.json': JSON.stringify(OPENAPI),
  '/search': JSON.stringify({ results: [{ title: 'Found it', url: 'https://a.test', content: '' }] }),
};
const OWN_TOOL = `export default {
  name: 'own', description: 'Fetches', parameters: { type: 'object' }, effect: 'read',
  run: async () => (await fetch('https://site.example.test/own')).text(),
};`;

const lack = which.sync('openssl', { nothrow: true }) ? undefined : 'install openssl';

describeUnless(lack, 'behind a proxy', () => {
  const outside = useOutside();
  const defer = useCleanup(afterAll);
  const startSite = siteServer(defer);
  const peer = new Peer();
  let proxy: ForwardProxy;
  let site: Awaited<ReturnType<typeof startSite>>;
  let embeddings: Awaited<ReturnType<typeof startEmbeddings>>;
  let authority: string;

  /** The settings are in .env, as a person would write them. */
  function putBehindProxy(service: Service): Service {
    const address = `"ada:${PASSWORD}@${proxy.host}"`;
    service.write('.env', `HTTPS_PROXY=${address}\nhttp_proxy=${address}\nNO_PROXY=.corp.test, 10.0.0.0/8\n`);
    service.env.NODE_EXTRA_CA_CERTS = authority;
    return service;
  }

  async function startMcp() {
    const handler = createMcpHandler(() => {
      const server = new McpServer({ name: 'far', version: '1' });
      server.registerTool('hello', {}, () => ({ content: [{ type: 'text', text: 'hello from MCP' }] }));
      return server;
    });
    return startSite(async (request, response) => {
      const init = {
        method: request.method,
        headers: request.headers as any,
        body: (await text(request)) || undefined,
      };
      const reply = await handler.fetch(new Request('http://127.0.0.1/mcp', init));
      response.writeHead(reply.status, Object.fromEntries(reply.headers)).end(await reply.text());
    });
  }

  async function startGrpc(): Promise<string> {
    const server = new Server();
    const same = (bytes: Buffer) => bytes;
    server.register('/Echo/Say', ({ request }: any, done: any) => done(null, request), same, same, 'unary');
    defer(() => server.forceShutdown());
    return new Promise((resolve) =>
      server.bindAsync('127.0.0.1:0', ServerCredentials.createInsecure(), (_, port) =>
        resolve(`http://127.0.0.1:${port}`),
      ),
    );
  }

  /** An AWS profile that is signed in by SSO, at a portal that hands out this key. */
  async function signInToAws(service: Service, accessKeyId: string, secretAccessKey: string) {
    const roleCredentials = {
      accessKeyId,
      secretAccessKey,
      sessionToken: 't',
      expiration: Date.now() + 3_600_000,
    };
    const portal = await startSite((_request, response) => response.end(JSON.stringify({ roleCredentials })));
    proxy.map('sso.example.test', portal.url);
    const start = 'https://start.example.test';
    const token = { accessToken: 'a', expiresAt: new Date(Date.now() + 3_600_000) };
    service.write(
      `.aws/sso/cache/${createHash('sha1').update(start).digest('hex')}.json`,
      JSON.stringify(token),
    );
    service.write(
      '.aws/config',
      `[default]\nsso_start_url=${start}\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=agent\n`,
    );
    Object.assign(service.env, {
      XDG_CACHE_HOME: process.env.XDG_CACHE_HOME ?? `${process.env.HOME}/.cache`,
      HOME: service.dir,
      AWS_ENDPOINT_URL_SSO: 'https://sso.example.test',
      AWS_EC2_METADATA_DISABLED: 'true',
    });
  }

  const service = useService(outside, async (service) => {
    const dir = scratchDir(defer);
    const issuer = makeIdentity(dir, 'authority');
    authority = issuer.cert;
    proxy = await new ForwardProxy({
      credentials: `ada:${PASSWORD}`,
      identity: makeIdentity(dir, 'server', issuer),
    }).start(defer);
    site = await startSite(({ url = '' }, response) =>
      response.setHeader('content-type', 'text/plain').end(PAGES[url.split('?')[0]!] ?? `the page ${url}`),
    );
    embeddings = await startEmbeddings(defer);
    await peer.start();
    defer(() => peer.stop());
    const git = await startGitServer(defer, GIT_TOKEN, { 'a.txt': 'a' });
    const servers = {
      model: outside.url,
      pay: outside.url,
      site: site.url,
      vectors: embeddings.providers.vectors.base_url,
      mcp: (await startMcp()).url,
      grpc: await startGrpc(),
      peer: peer.url,
      git: git.url,
    };
    for (const [name, url] of Object.entries(servers)) proxy.map(`${name}.example.test`, url);
    peer.url = 'https://peer.example.test';

    const { config, env } = putBehindProxy(service);
    await signInToAws(service, 'KEYFROMSSO', 'secret-from-sso');
    Object.assign(env, {
      GIT_TOKEN,
      GIT_SSL_CAINFO: authority,
      PERDURE_PROXY_RESOLVES: 'site.example.test',
      OTEL_EXPORTER_OTLP_ENDPOINT: 'https://site.example.test',
      OTEL_BSP_SCHEDULE_DELAY: '100',
    });
    config.secrets = { git: { env: 'GIT_TOKEN' } };
    config.providers.mock.base_url = 'https://model.example.test/v1';
    config.providers.vectors = { type: 'openai', base_url: 'https://vectors.example.test/v1' };
    config.providers.aws = { type: 'bedrock', base_url: 'https://bedrock.example.test' };
    config.models.vectors = embeddings.models.first;
    config.memory = { embedding: 'vectors' };
    config.tools.pay.url = 'https://pay.example.test/tool/pay';
    config.tools.own = { type: 'module', path: service.write('own.mjs', OWN_TOOL) };
    config.mcp_servers = {
      far: { url: 'https://mcp.example.test/mcp' },
      near: {
        command: process.execPath,
        args: [`${process.cwd()}/node_modules/@modelcontextprotocol/server-everything/dist/index.js`],
      },
    };
    config.apis = {
      pets: { spec: 'https://site.example.test/spec.json' },
      secure: { spec: service.write('echo.proto', PROTO), base_url: 'https://grpc.example.test' },
      plain: { spec: 'echo.proto', base_url: 'http://grpc.example.test:50051' },
    };
    config.remote_agents = { peer: { url: `${peer.url}/new`, description: 'A peer' } };
    config.web = { search: { provider: 'searxng', base_url: 'https://site.example.test' } };
    config.git = { remotes: { team: { url: 'https://git.example.test/team/', secret: 'git' } } };
    Object.assign(config.agents.free, {
      tools: ['*', 'far__*', 'near__get-env', 'pets__*', 'secure__*', 'plain__*'],
      delegates: ['peer'],
      network: { allow: ['site.example.test'] },
    });
  });

  async function resultOf(call: Reply): Promise<string> {
    const task = outside.task(call, answer('ok'));
    await service.complete(task, { agent: 'free' });
    return task.last.results[0]!;
  }

  test('a model is reached through a tunnel', async () => {
    await service.complete(outside.task(answer('ok')));
    expect(proxy.requests).toContain('CONNECT model.example.test:443');
  });

  test.each<[string, Reply, string]>([
    ['an HTTP tool', use('pay', { n: 1 }), 'pay did {"n":1}'],
    ['`fetch` in a user’s tool', use('own'), 'the page /own'],
    ['an MCP server', use('far__hello'), 'hello from MCP'],
    ['an OpenAPI document and its API', use('pets__list'), 'the page /pets'],
    ['gRPC with TLS', use('secure__Echo_Say', { text: 'hi' }), '{"text":"hi"}'],
    ['gRPC without TLS', use('plain__Echo_Say', { text: 'hi' }), '{"text":"hi"}'],
    ['a remote agent', use('delegate', { agent: 'peer', task: 'sums' }), 'did sums'],
    ['search', use('web_search', { query: 'it' }), 'Found it'],
    ['web_fetch', use('web_fetch', { url: 'https://site.example.test/news' }), 'the page /news'],
  ])('%s works', async (_what, call, result) => {
    expect(await resultOf(call)).toContain(result);
  });

  test('web_fetch refuses a name that it cannot check, though the proxy knows it', async () => {
    expect(await resultOf(use('web_fetch', { url: 'https://pay.example.test' }))).toContain(
      'PERDURE_PROXY_RESOLVES',
    );
  });

  test('a note is embedded', async () => {
    await resultOf(use('remember', { text: 'The car is red.' }));
    await until('its embedding', () => embeddings.texts.join().includes('The car is red.'));
  });

  test('a tenant’s webhook is delivered', async () => {
    await service.post('/v1/webhooks', { url: 'https://site.example.test/hook' });
    await service.complete(outside.task(answer('ok')));
    await until('the delivery', () => site.requests.includes('POST /hook'));
  });

  test('traces are exported', async () => {
    await service.complete(outside.task(answer('ok')));
    await until('the spans', () => site.requests.includes('POST /v1/traces'));
  });

  test('Bedrock is called with credentials from SSO', async () => {
    let authorization;
    const bedrock = await startSite(async (request, response) => {
      authorization = request.headers.authorization;
      await json(request);
      response.writeHead(400, { 'x-amzn-errortype': 'ValidationException' }).end('{}');
    });
    proxy.map('bedrock.example.test', bedrock.url);
    await service.post('/v1/providers/probe', { model: 'aws/m' });
    expect(authorization).toContain('Credential=KEYFROMSSO/');
  });

  test('an MCP server that the service starts is told of the proxy, and cannot show the model its password', async () => {
    const shown = await resultOf(use('near__get-env'));
    expect(shown).toContain(`http://ada:[redacted]@${proxy.host}`);
    expect(shown).not.toContain('4471');
  });

  test('a payment whose tunnel is refused is not in doubt, and is sent once it can be', async () => {
    proxy.map('pay.example.test', 'http://nowhere');
    const run = await service.submit(outside.task(use('pay'), answer('ok')), { agent: 'free' });
    const { message } = await until(
      'a retry',
      async () => (await service.get(`/v1/runs/${run.id}`)).retrying,
    );
    proxy.map('pay.example.test', outside.url);
    expect(message).toMatch(/nothing was sent: The proxy .*HTTP 403/);
    await service.reach(run, 'completed');
    expect(await service.approvals(run)).toEqual([]);
    expect(outside.hits).toHaveLength(1);
  });

  describeWithSandbox('in the sandbox', () => {
    test('code reaches a listed host', async () => {
      const code = 'import urllib.request as r; print(r.urlopen("http://site.example.test/code").read())';
      expect(await resultOf(use('python', { code }))).toContain('the page /code');
    });

    test('a configured remote is cloned', async () => {
      const result = await resultOf(
        use('git_clone', { repository: 'https://git.example.test/team/app.git' }),
      );
      expect(result).toMatch(/^Cloned/);
    });
  });

  describeUnless(findChromium(process) ? undefined : 'install Chromium', 'the browser', () => {
    test('opens a page', async () => {
      const result = await resultOf(
        use('browser', { action: 'open', url: 'http://site.example.test/shown' }),
      );
      expect(result).toContain('the page /shown');
    });
  });

  test('the command line reaches a remote service, and doctor names the proxy without its password', async () => {
    proxy.map('perdure.example.test', service.url);
    const { stdout } = await piped(service, ['doctor', '--url', 'https://perdure.example.test']);
    expect(stdout).toMatch(`✓ Proxy       https goes through http://${proxy.host} with credentials`);
    expect(stdout).toMatch('https://perdure.example.test is ready');
    expect(stdout).not.toContain('4471');
  });

  test('a Temporal server with TLS is reached', async () => {
    proxy.map('temporal.example.test', `http://${(await startTemporal(defer)).address}`);
    const other = putBehindProxy(new Service(defer, configFor(outside)));
    Object.assign(other.env, {
      TEMPORAL_ADDRESS: 'temporal.example.test:443',
      TEMPORAL_TLS_SERVER_CA_CERT_PATH: authority,
    });
    await other.start();
    await other.complete(outside.task(answer('ok')));
    expect((await piped(other, ['doctor'])).stdout).toContain('temporal.example.test:443 answers');
  });

  describeWithS3('S3', () => {
    test('stores a file', async () => {
      const s3 = await startS3(defer);
      proxy.map('s3.example.test', `http://127.0.0.1:${s3.port}`);
      const other = putBehindProxy(new Service(defer, configFor(outside)));
      Object.assign(other.env, s3.envFor('far'), { PERDURE_S3_ENDPOINT: 'https://s3.example.test' });
      other.config.agents.clerk.tools = ['write_file'];
      await other.start();
      const run = await other.complete(
        outside.task(use('write_file', { path: 'a.txt', content: 'kept' }), answer('ok')),
      );
      expect(await other.get(`/v1/runs/${run.id}/files/a.txt`)).toBe('kept');
      expect(proxy.requests).toContain('CONNECT s3.example.test:443');
    });
  });

  test('the log names the proxy and never its password', () => {
    expect(service.stderr).toContain(`http://${proxy.host} with credentials`);
    expect(service.stderr).not.toContain('four');
  });

  test('a proxy that cannot be used stops the start, and says which variable names it', async () => {
    const other = new Service(defer);
    other.env.https_proxy = 'socks5://127.0.0.1:1';
    expect((await piped(other, ['serve', '--port', '0'])).stderr).toMatch(
      /https_proxy: .*SOCKS is not supported/,
    );
  });
});
