// The MCP project's own suite, against /mcp.
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, readdirSync } from 'node:fs';
import { createServer, request } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { afterAll, expect, test } from '@jest/globals';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { PIXEL } from '../support/pixel.js';
import { API_KEY, useService } from '../support/service.js';

/** The suite needs Node 22, so the command can be given. */
const COMMAND = (
  process.env.PERDURE_MCP_CONFORMANCE ?? 'npx --yes @modelcontextprotocol/conformance@0.2.0-alpha.12'
).split(' ');

/** Of what the server does not declare or do. docs/guides/mcp-server.md gives the reasons. */
const SCENARIOS_LEFT_OUT = [
  /^(prompts|resources|completion|logging|elicitation|input-required-result)-/,
  /^sep-2164-resource-not-found$|^server-sse-polling$/,
  /^tools-call-(audio|embedded-resource|mixed-content|with-logging|sampling|elicitation)$/,
];
const CHECKS_LEFT_OUT = [
  /^sep-2549-(prompts|resources)-/,
  /^sep-2575-(server-rejects-undeclared-capability|missing-capability-http-400)$/,
  /^server-sse-multiple-streams-session$/,
];

/** The tools that the scenarios call, with their parameters. */
const TOOLS: Record<string, object> = {
  test_simple_text: {},
  test_image_content: {},
  test_error_handling: {},
  test_tool_with_progress: {},
  test_logging_tool: {},
  test_streaming_elicitation: {},
  test_custom_headers: { properties: { region: { type: 'string', 'x-mcp-header': 'Region' } } },
  json_schema_2020_12_tool: {
    $schema: 'https://json-schema.org/draft/2020-12/schema',
    $defs: { address: { $anchor: 'addressDef', type: 'object' } },
    properties: {
      address: { $ref: '#/$defs/address' },
      phone: { type: 'string' },
      email: { type: 'string' },
    },
    allOf: [{ anyOf: [{ required: ['phone'] }, { required: ['email'] }] }],
    if: { required: ['address'] },
    then: { required: ['phone'] },
    else: { required: ['email'] },
    additionalProperties: false,
  },
};

const outside = useOutside();
const defer = useCleanup(afterAll);
const service = useService(outside, ({ config }) => {
  const names = Object.keys(TOOLS);
  for (const name of names) {
    const parameters = { type: 'object', ...TOOLS[name] };
    config.tools[name] = { ...config.tools.look, url: `${outside.url}/tool/${name}`, parameters };
  }
  config.agents = { desk: { model: 'small', tools: names } };
  config.protocols = { mcp: { tools: Object.fromEntries(names.map((name) => [name, 'desk'])) } };
});

/** The suite cannot send a key, so this adds one and changes nothing else. */
async function startKeyProxy(): Promise<string> {
  const proxy = createServer((incoming, outgoing) => {
    const headers = { ...incoming.headers, authorization: `Bearer ${API_KEY}` };
    const forwarded = request(`${service.url}/mcp`, { method: incoming.method, headers }, (reply) => {
      outgoing.writeHead(reply.statusCode!, reply.headers).flushHeaders();
      reply.pipe(outgoing);
    });
    incoming.pipe(forwarded.on('error', () => outgoing.destroy()));
    outgoing.on('close', () => forwarded.destroy());
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  defer(() => proxy.close().closeAllConnections());
  return `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/mcp`;
}

test.each(['2025-11-25', '2026-07-28'])('every check of %s that applies passes', async (revision) => {
  outside.tools.test_image_content = () => PIXEL;
  outside.tools.test_error_handling = () => ({ status: 400, body: 'refused' });
  // Two checks allow a call half a second, which a worker's first run takes longer than.
  await service.complete(outside.task(use('test_simple_text'), answer('warm')), { agent: 'desk' });
  const dir = scratchDir(defer);
  const args = [
    'server',
    '--url',
    await startKeyProxy(),
    '--suite',
    'all',
    '--spec-version',
    revision,
    '-o',
    dir,
  ];
  // It exits with 1 for the scenarios that do not apply, so its reports decide.
  const said = await new Promise((resolve) =>
    execFile(COMMAND[0]!, [...COMMAND.slice(1), ...args], (_error, _stdout, stderr) =>
      resolve(stderr.slice(-1000)),
    ),
  );
  const checks = readdirSync(dir).flatMap((folder) => {
    const scenario = folder.replace(/^server-|-\d{4}-\d\d-\d\dT.*$/g, '');
    return JSON.parse(readFileSync(join(dir, folder, 'checks.json'), 'utf8')).map((check: any) => ({
      ...check,
      scenario,
    }));
  });
  if (checks.length === 0) throw new Error(`The suite did not run:\n${said}`);
  const applying = checks.filter(
    ({ scenario, id }) =>
      !SCENARIOS_LEFT_OUT.some((name) => name.test(scenario)) &&
      !CHECKS_LEFT_OUT.some((name) => name.test(id)),
  );
  const passed = applying.filter(({ status }) => status === 'SUCCESS');
  console.log(
    `${revision}: ${passed.length} checks passed, in ${[...new Set(passed.map(({ scenario }) => scenario))].join(', ')}`,
  );
  expect(applying.filter(({ status }) => status === 'FAILURE' || status === 'WARNING')).toEqual([]);
  expect(passed.length).toBeGreaterThan(10);
});
