import { describe, expect, test } from '@jest/globals';
import type { ToolSpec } from '../../../src/domain/definition.js';
import { RUN_TOOLS } from '../../../src/features/protocols/mcp/tools.js';
import { offeredBy } from '../../../src/features/recordings/export.js';
import { catalogueTools } from '../../../src/features/remote/catalogue.js';
import { delegateTool } from '../../../src/features/sub-agents/tools.js';
import { asOffered } from '../../../src/kernel/tools/portable-schema.js';
import { builtInToolbox } from '../../support/config.js';
import { useCleanup } from '../../support/hooks.js';
import { load } from '../../support/in-process.js';
import { assertPortableSchema } from '../../support/portable-schema.js';

const defer = useCleanup();
const { toolbox } = builtInToolbox();
const delegate = delegateTool([
  { name: 'clerk', description: '' },
  { name: 'auditor', description: '', isRemote: true },
]);
const own = [...toolbox.specs.values(), delegate, ...catalogueTools([])];
const specOf = (name: string) => own.find((tool) => tool.name === name)!;
const object = (properties: object) => ({ type: 'object', properties });

async function configured(tool: object): Promise<ToolSpec> {
  const config = await load(defer, { tools: { mine: tool } });
  return config.tools.specs.get('mine')!;
}

describe('every provider takes the schema', () => {
  test.each(own)('of $name', (tool) => {
    expect(() => assertPortableSchema(asOffered(tool).parameters)).not.toThrow();
  });

  test.each(RUN_TOOLS)('of the MCP server’s $name', ({ parameters }) => {
    expect(() => assertPortableSchema(parameters)).not.toThrow();
  });

  test('of an agent that is used as a tool', async () => {
    const tool = await configured({ type: 'agent', agent: 'demo' });
    expect(() => assertPortableSchema(asOffered(tool).parameters)).not.toThrow();
  });
});

test('an argument that takes any object still says so', () => {
  expect(asOffered(specOf('call_endpoint')).parameters).toMatchObject(
    object({ arguments: { type: 'object', additionalProperties: true } }),
  );
});

test('a union is offered as one object that has each of its tags', () => {
  const { parameters } = RUN_TOOLS.find(({ name }) => name === 'decide_approval')!;
  const tags = ['approve', 'deny', 'answer', 'done', 'retry', 'abandon'];
  expect(parameters).toMatchObject(
    object({ decision: { ...object({ decision: { enum: tags }, answer: {} }), required: ['decision'] } }),
  );
});

test('a user’s schema is offered as it was written', async () => {
  const parameters = object({ code: { type: 'string', pattern: '^[A-Z]+$' } });
  const tool = await configured({ type: 'agent', agent: 'demo', parameters });
  expect(asOffered(tool).parameters).toEqual(parameters);
});

test.each([
  ['search_files', { pattern: 'a\0b' }],
  ['shell', { command: 'true', timeout_s: 0 }],
  ['web_fetch', { url: 'https://example.com', pages: 2 }],
  ['ask_human', { question: '' }],
  ['delegate', { agent: 'clerk', task: ' ' }],
  ['delegate', { agent: 'clerk', task: 'Count', max_usd: 0 }],
  ['search_tools', { query: 'x'.repeat(1001) }],
])('a call of %s is still held to what the model is not shown (%#)', async (name, args) => {
  expect((await toolbox.accept(specOf(name), args)).ok).toBe(false);
});

test('a recording keeps the whole schema, as those of version 0.1 do', () => {
  expect(offeredBy({ tools: [specOf('shell')] } as never)[0]!.parameters).toMatchObject(
    object({ command: { minLength: 1 }, timeout_s: { exclusiveMinimum: 0 } }),
  );
});

test.each([
  ['pattern', { type: 'string', pattern: '^[^\\0]+$' }],
  ['exclusiveMinimum', { type: 'number', exclusiveMinimum: 0 }],
  ['propertyNames', { type: 'object', propertyNames: { type: 'string' } }],
  ['maximum', { type: 'integer', maximum: Number.MAX_SAFE_INTEGER }],
  ['items/maxLength', { type: 'array', items: { type: 'string', maxLength: 4000 } }],
])('the list of what providers refuse finds %s', (place, inner) => {
  expect(() => assertPortableSchema(object({ a: inner }))).toThrow(`#/properties/a/${place}: `);
});
