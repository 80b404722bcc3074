import { expect, test } from '@jest/globals';
import { checkValue } from '../../src/domain/json-schema.js';

test('a valid value is not refused because the process stood still while it was checked', () => {
  let stalls = 0;
  const value = {
    get amount() {
      // As under SIGSTOP, the clock runs and the processor does not.
      if (stalls++ === 0) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
      return 7;
    },
  };
  // The pattern puts it under the time limit.
  const properties = { amount: { type: 'number' }, name: { pattern: '^a' } };
  expect([checkValue({ type: 'object', properties }, value).ok, stalls > 1]).toEqual([true, true]);
});

test('a pattern that takes for ever is given up on', () => {
  const checked = checkValue({ type: 'string', pattern: '^(a+)+$' }, `${'a'.repeat(60)}!`);
  expect(checked).toMatchObject({ ok: false, isUndecided: true });
});

test('so are references that multiply', () => {
  const twice = (n: number) => ({ allOf: [{ $ref: `#/$defs/d${n + 1}` }, { $ref: `#/$defs/d${n + 1}` }] });
  const $defs = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`d${n}`, twice(n)]));
  const checked = checkValue({ $ref: '#/$defs/d0', $defs: { ...$defs, d50: { type: 'number' } } }, 1);
  expect(checked).toMatchObject({ ok: false, isUndecided: true });
});
