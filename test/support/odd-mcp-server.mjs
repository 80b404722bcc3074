// An MCP server of an old revision, on standard streams, whose tools are as awkward as some real ones.
import { appendFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

const object = { type: 'object', properties: {} };
const TOOLS = [
  { name: 'files.read', inputSchema: object },
  { name: 'files_read', inputSchema: object },
  { name: 'files/delete', inputSchema: object },
  { name: 'x'.repeat(80), inputSchema: object },
  { name: 'bare' },
  {
    name: 'lists',
    inputSchema: {
      type: 'object',
      properties: { all: { type: 'array' }, code: { pattern: '^\\h++$' } },
      anyOf: [{ required: ['all'] }],
    },
  },
  { name: 'broken', inputSchema: { type: 'object', properties: { a: { type: 'integre' } } } },
  { description: 'It has no name' },
  { name: 'die', inputSchema: object, annotations: { readOnlyHint: true } },
];

const send = (message) => console.log(JSON.stringify({ jsonrpc: '2.0', ...message }));
for await (const line of createInterface(process.stdin)) {
  const { id, method, params } = JSON.parse(line);
  if (method === 'initialize') {
    send({
      id,
      result: {
        protocolVersion: '2024-11-05',
        capabilities: { tools: {} },
        serverInfo: { name: 'odd', version: '1' },
      },
    });
  } else if (method === 'tools/list') {
    send({
      id,
      result: params?.cursor ? { tools: TOOLS.slice(4) } : { tools: TOOLS.slice(0, 4), nextCursor: 'more' },
    });
  } else if (method === 'tools/call') {
    appendFileSync('calls.log', `${params.name}\n`);
    if (params.name === 'die') process.exit(1);
    send({ id, result: { content: [{ type: 'text', text: `${params.name} ran` }] } });
  } else if (id !== undefined) {
    send({ id, error: { code: -32601, message: 'Method not found' } });
  }
}
