import { expect, test } from '@jest/globals';
import { diffActions, pairActions } from '../../../src/domain/actions.js';
import { chanceOfGap } from '../../../src/features/backtests/chance.js';

const pay = (args: Record<string, unknown>, given?: Record<string, unknown>) => ({
  tool: 'pay',
  arguments: args,
  given,
});
const NONE = { added: [], removed: [] };

test('the order of calls and of keys is no difference', () => {
  expect(diffActions([pay({ a: 1, b: 2 }), pay({})], [pay({}), pay({ b: 2, a: 1 })])).toEqual(NONE);
});

test('a call that is made once more is an added action', () => {
  expect(diffActions([pay({ a: 1 })], [pay({ a: 1 }), pay({ a: 1 })])).toEqual({
    ...NONE,
    added: [pay({ a: 1 })],
  });
});

test('a default that comes out otherwise each time is no difference', () => {
  expect(diffActions([pay({ a: 1, id: 'x' }, { a: 1 })], [pay({ a: 1, id: 'y' }, { a: 1 })])).toEqual(NONE);
});

test('an ignored argument is left out at any depth, and the others still count', () => {
  const lines = (note: string, n: number) => [pay({ lines: [{ note, n }] })];
  expect(diffActions(lines('a', 1), lines('b', 1), ['pay.lines.note'])).toEqual(NONE);
  expect(diffActions(lines('a', 1), lines('b', 2), ['pay.lines.note']).added).toHaveLength(1);
  expect(diffActions(lines('a', 1), [], ['pay'])).toEqual(NONE);
});

test('a removed and an added call of one tool read as one changed call', () => {
  const mail = { tool: 'mail', arguments: {} };
  expect(pairActions({ added: [mail, pay({ a: 2 })], removed: [pay({ a: 1 })] })).toEqual({
    added: [mail],
    removed: [],
    changed: [{ tool: 'pay', before: { a: 1 }, after: { a: 2 } }],
  });
});

test.each([
  [0, 0, 1],
  [6, 0, 2 / 64],
  [1, 9, 22 / 1024],
  [2500, 2500, 1],
])('of %i tosses one way and %i the other, chance gives as wide a gap with %f', (a, b, chance) => {
  expect(chanceOfGap(a, b)).toBeCloseTo(chance, 9);
});
