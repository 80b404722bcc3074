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
  expect(checkValue({ type: 'object', properties: { amount: { type: 'number' } } }, value).ok).toBe(true);
});

test('a pattern that takes for ever is given up on', () => {
  const checked = checkValue({ type: 'string', pattern: '^(a+)+$' }, `${'a'.repeat(60)}!`);
  expect(checked).toMatchObject({ ok: false, isUndecided: true });
});
