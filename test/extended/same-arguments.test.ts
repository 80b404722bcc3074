// What was judged, what was shown and what was sent are the same arguments, whatever happens in between.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { Refusal } from '../../src/domain/refusal.js';
import { useCleanup, useOutside } from '../support/hooks.js';
import { answer, configFor, use } from '../support/outside.js';
import { Stepper } from '../support/stepper.js';

const outside = useOutside();
const defer = useCleanup();

/** A rule denies any call whose `n` is over this, so it shows what the policy judged. */
const MOST = 50;
const SCHEMA = {
  type: 'object',
  properties: { n: { type: 'number' }, tags: { type: 'array' }, note: { type: 'string' } },
};
const OPTIONAL = 'tags: z.array(z.string()).optional(), note: z.string().trim().optional()';
/** The versions that the Zod tool is edited between. */
const SHAPES = [
  `n: z.number(), ${OPTIONAL}`,
  `n: z.number().default(70), all: z.boolean().default(true), ${OPTIONAL}`,
  `n: z.number().transform((n) => n * 10), ${OPTIONAL}`,
  `n: z.number().default(1), id: z.string().default(() => crypto.randomUUID()), ${OPTIONAL}`,
];
const TOOLS = ['http', 'zod', 'schema', 'desk__send', 'api__send'];

const args = fc.record(
  {
    n: fc.constantFrom(1, 4, 6, 60),
    tags: fc.constantFrom(['a'], '["b"]', null),
    note: fc.constantFrom('x', ' y ', null),
  },
  { requiredKeys: [] },
);
const event = fc.oneof(
  fc.record({ is: fc.constant('approve') }),
  fc.record({ is: fc.constant('edit'), args }),
  fc.record({ is: fc.constant('reload'), shape: fc.constantFrom(...SHAPES) }),
  fc.record({ is: fc.constant('replay'), from_step: fc.constantFrom(undefined, 1, 2) }),
);
const story = fc.record({
  tool: fc.constantFrom(...TOOLS, 'zod', 'zod', 'zod'),
  shape: fc.constantFrom(...SHAPES),
  args,
  events: fc.array(event, { minLength: 1, maxLength: 4 }),
});

/** An MCP server that passes its one tool's calls on to the tools' endpoint. */
async function serveMcp(): Promise<string> {
  const server = createServer(async (request, response) => {
    if (request.method !== 'POST') return void response.writeHead(405).end();
    const { id, method, params }: any = await json(request);
    if (id === undefined) return void response.writeHead(202).end();
    if (method === 'tools/call')
      await fetch(`${outside.url}/tool/send`, { method: 'POST', body: JSON.stringify(params.arguments) });
    const result = {
      initialize: {
        protocolVersion: '2025-06-18',
        capabilities: { tools: {} },
        serverInfo: { name: 'desk', version: '1' },
      },
      'tools/list': { tools: [{ name: 'send', inputSchema: SCHEMA }] },
      'tools/call': { content: [] },
    }[method as string];
    response.writeHead(200, { 'content-type': 'application/json' });
    response.end(
      JSON.stringify({
        jsonrpc: '2.0',
        id,
        ...(result ? { result } : { error: { code: -32601, message: 'No' } }),
      }),
    );
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  return `http://127.0.0.1:${(server.address() as any).port}`;
}

async function open(): Promise<{ service: Stepper; setShape: (shape: string) => Promise<void> }> {
  const service = new Stepper(defer, configFor(outside));
  const url = `${outside.url}/tool/send`;
  const run = `run: async (args) => (await fetch('${url}', { method: 'POST', body: JSON.stringify(args) })).text()`;
  const spec = join(service.dir, 'api.json');
  const requestBody = { content: { 'application/json': { schema: SCHEMA } } };
  writeFileSync(
    spec,
    JSON.stringify({
      openapi: '3.1.0',
      paths: { '/tool/send': { post: { operationId: 'send', requestBody } } },
    }),
  );
  const { config } = service;
  config.tools = { http: { type: 'http', url, description: 'Send', parameters: SCHEMA } };
  config.mcp_servers = { desk: { url: await serveMcp() } };
  config.apis = { api: { spec, base_url: outside.url } };
  const over = { exclusiveMinimum: MOST };
  const deny = TOOLS.map((tool) => ({
    tool,
    when: tool === 'api__send' ? { body: { properties: { n: over }, required: ['n'] } } : { n: over },
  }));
  config.agents = { clerk: { model: 'small', tools: TOOLS, approval: { deny } } };
  service.module('schema', `{ description: 'Send', parameters: ${JSON.stringify(SCHEMA)}, ${run} }`);
  const define = (shape: string) =>
    service.module('zod', `{ description: 'Send', parameters: z.object({ ${shape} }), ${run} }`);
  await define(SHAPES[0]!).open();
  return { service, setShape: (shape) => define(shape).reload() };
}

test('whatever is sent is what its last approval showed, and what the rules allow', async () => {
  const { service, setShape } = await open();
  const sentBy = new Set<string>();

  await fc.assert(
    fc.asyncProperty(story, async ({ tool, shape, args: given, events }) => {
      const wrap = (body: object) => (tool === 'api__send' ? { body } : body);
      if (tool === 'zod') await setShape(shape);
      let run = await service.submit(outside.task(use(tool, wrap(given)), answer('ok')));
      let pending = await service.advance(run);

      for (const each of [...events, { is: 'approve' }, { is: 'approve' }] as any[]) {
        outside.hits = [];
        if (each.is === 'reload' && tool === 'zod') await setShape(each.shape);
        if (each.is === 'replay') {
          await service.services.finalizer.finalize(run, { status: 'cancelled' });
          run = await service.replay(run, { from_step: each.from_step });
        }
        const [approval] = ['approve', 'edit'].includes(each.is) ? pending : [];
        if (approval)
          await service
            .decide(
              approval,
              approval.kind === 'tool_call'
                ? { decision: 'approve', arguments: each.args && wrap(each.args) }
                : { decision: 'retry' },
            )
            .catch((error) => expect(error).toBeInstanceOf(Refusal));
        pending = await service.advance(run);

        for (const hit of outside.hits) {
          const decided = (await service.approvals(run)).find(({ id }) => id === approval?.id);
          expect(decided?.status).toBe('decided');
          expect(wrap(hit.args)).toEqual(decided.edited_arguments ?? decided.arguments);
          expect(wrap(hit.args)).toEqual((await service.steps(run))[1].arguments);
          expect(hit.args.n ?? 0).toBeLessThanOrEqual(MOST);
          sentBy.add(tool);
        }
        expect(outside.hits.length).toBeLessThanOrEqual(1);
      }
    }),
    { seed: 15, numRuns: 80 },
  );
  expect([...sentBy].sort()).toEqual([...TOOLS].sort());
});
