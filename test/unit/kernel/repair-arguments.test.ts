import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { z } from 'zod';
import { checkOnThisThread } from '../../../src/domain/json-schema.js';
import { catalogueTools, unwrapEndpoint } from '../../../src/features/remote/catalogue.js';
import { repairArguments } from '../../../src/kernel/tools/repair-arguments.js';
import { builtInToolbox } from '../../support/config.js';

const text = { type: 'string' };
const texts = { type: 'array', items: text };
const object = (properties: object, rest = {}) => ({ type: 'object', properties, ...rest });

/** What a tool with these parameters would be given, or else its errors. */
async function accepted(parameters: any, args: any) {
  const { toolbox, code } = builtInToolbox();
  code.add('mine', { description: 'Mine', parameters, run: () => '' });
  const checked = await toolbox.accept(toolbox.specs.get('mine')!, args);
  return checked.ok ? checked.value.arguments : checked.errors;
}

describe('a slip is taken as it was meant:', () => {
  const order = object({ lines: { type: 'array', items: object({ sku: text, note: text, tags: texts }) } });

  test.each([
    ['a list as JSON text', object({ tags: texts }), { tags: ' ["a","b"]' }, { tags: ['a', 'b'] }],
    ['an object as JSON text', object({ to: { type: 'object' } }), { to: '{"a":1}' }, { to: { a: 1 } }],
    ['null for an optional argument', object({ a: text, b: text }), { a: 'x', b: null }, { a: 'x' }],
    ['null for one of a list of values', object({ a: { enum: ['x', 'y'] } }), { a: null }, {}],
    [
      'one within another',
      order,
      { lines: '[{"sku":"A","note":null,"tags":"[\\"new\\"]"}]' },
      { lines: [{ sku: 'A', tags: ['new'] }] },
    ],
    [
      'behind a reference, as Pydantic writes an optional model',
      object({ to: { anyOf: [{ $ref: '#/$defs/A%20B' }, { type: 'null' }] } }, { $defs: { 'A B': order } }),
      { to: '{"lines":null}' },
      { to: {} },
    ],
    [
      'in a tuple',
      object({ pair: { type: 'array', prefixItems: [text, texts] } }),
      { pair: ['[]', '[]'] },
      { pair: ['[]', []] },
    ],
    [
      'in a map',
      object({ by: { type: 'object', additionalProperties: texts } }),
      { by: { a: '["x"]' } },
      { by: { a: ['x'] } },
    ],
    [
      'for a Zod tool',
      z.object({ tags: z.array(z.string()), note: z.string().optional() }),
      { tags: '["a"]', note: null },
      { tags: ['a'] },
    ],
    [
      'in the branch of a union that its tag names',
      z.object({
        send: z.discriminatedUnion('kind', [
          z.object({ kind: z.literal('one'), to: z.string() }),
          z.object({ kind: z.literal('many'), to: z.array(z.string()) }),
        ]),
      }),
      { send: { kind: 'many', to: '["a"]' } },
      { send: { kind: 'many', to: ['a'] } },
    ],
  ])('%s', async (_title, parameters, args, meant) => {
    expect(await accepted(parameters, args)).toEqual(meant);
  });

  test('for a built-in tool', async () => {
    const { toolbox } = builtInToolbox();
    const checked = await toolbox.accept(toolbox.specs.get('read_file')!, { path: 'a', end_line: null });
    expect(checked).toEqual({
      ok: true,
      value: { arguments: { path: 'a', start_line: 1 }, given: { path: 'a' } },
    });
  });

  test.each([
    ['{"id":7}', '{"id":7}'],
    [null, '{}'],
  ])('for call_endpoint, with the arguments %s', (given, meant) => {
    const tools = [...catalogueTools([]), { name: 'shop__get', isUnlisted: true, source: {} } as never];
    const call = {
      id: '',
      name: 'call_endpoint',
      arguments: JSON.stringify({ name: 'shop__get', arguments: given }),
    };
    expect(unwrapEndpoint(call, tools)).toEqual({ id: '', name: 'shop__get', arguments: meant });
  });
});

describe('beside a slip, a valid value stays as it is:', () => {
  test.each([
    ['JSON text where text is taken too', { anyOf: [texts, text] }, '["a"]'],
    ['JSON text where anything is taken', {}, '{"a":1}'],
    ['null where it is taken', { type: ['string', 'null'] }, null],
    ['null where OpenAPI says nullable', { type: 'string', nullable: true }, null],
    ['null in an object of any keys', { type: 'object' }, { gone: null }],
  ])('%s', async (_title, schema, value) => {
    expect(await accepted(object({ value: schema, note: text }), { value, note: null })).toEqual({ value });
  });
});

describe('what cannot have been meant is refused:', () => {
  test.each([
    [
      'null for a required argument',
      object({ a: text }, { required: ['a'] }),
      { a: null },
      /required property 'a'/,
    ],
    ['null in a list', object({ a: texts }), { a: [null] }, /must be string/],
    ['null in a map', object({ a: { additionalProperties: text } }), { a: { b: null } }, /must be string/],
    ['text that is not JSON', object({ a: texts }), { a: "['x']" }, /must be array/],
    ['a number as text', object({ a: { type: 'number' } }), { a: '7' }, /must be number/],
    ['a list as text with a wrong item', object({ a: texts }), { a: '[7]' }, /must be string/],
  ])('%s', async (_title, parameters, args, message) => {
    expect(await accepted(parameters, args)).toEqual([
      { field: expect.any(String), message: expect.stringMatching(message) },
    ]);
  });
});

test('arguments that fit their schema are never changed', async () => {
  const { schema } = fc.letrec<{ schema: object }>((tie) => ({
    schema: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom({}, text, texts, { type: 'null' }, { enum: [null, '[]'] }, { type: 'object' }),
      fc.dictionary(fc.constantFrom('a', 'b'), tie('schema')).map((properties) => object(properties)),
      fc.record({ items: tie('schema') }),
      fc.record({ anyOf: fc.array(tie('schema'), { minLength: 1, maxLength: 2 }) }),
    ),
  }));
  const value = fc.constantFrom<unknown>(
    null,
    '[]',
    '{"a":null}',
    ['[]', null],
    { a: null },
    { a: '[]', b: 'x' },
  );
  await fc.assert(
    fc.asyncProperty(schema, value, async (inner, a) => {
      fc.pre(checkOnThisThread(object({ a: inner }), { a }).ok);
      expect(await accepted(object({ a: inner }), { a })).toEqual({ a });
    }),
    { numRuns: 40 },
  );
});

test('references that multiply or go round in a circle leave the arguments as they were', () => {
  const twice = (n: number) => ({ allOf: [{ $ref: `#/$defs/d${n + 1}` }, { $ref: `#/$defs/d${n + 1}` }] });
  const $defs = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`d${n}`, twice(n)]));
  const args = { a: null };
  expect(repairArguments(object({ a: { $ref: '#/$defs/d0' } }, { $defs }), args)).toBe(args);
  expect(repairArguments(object({ a: text }, { $ref: '#' }), args)).toBe(args);
});
