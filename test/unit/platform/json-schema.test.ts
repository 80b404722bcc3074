import { expect, test } from '@jest/globals';
import { checkValue, requireValidSchema } from '../../../src/platform/checks/checks.js';
import check from '../../../src/platform/checks/worker.js';

const HOSTILE = { type: 'string', pattern: '^(a+)+$' };
const NEAR_MISS = `${'a'.repeat(60)}!`;

test('a check that stood still with its process is not held against the schema', () => {
  const value = {
    get amount() {
      // As under SIGSTOP, the clock runs and the processor does not.
      return Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
    },
  };
  const reply = check({
    schema: { properties: { amount: { type: 'number' } } },
    subject: { value },
    limitMs: 1000,
  });
  expect(reply).toEqual({ isOverdue: true, wasStarved: true });
});

test('a pattern that takes for ever is given up on', async () => {
  expect(await checkValue(HOSTILE, NEAR_MISS)).toMatchObject({ ok: false, isUndecided: true });
});

test('so are references that multiply', async () => {
  const twice = (n: number) => ({ allOf: [{ $ref: `#/$defs/d${n + 1}` }, { $ref: `#/$defs/d${n + 1}` }] });
  const $defs = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`d${n}`, twice(n)]));
  const checked = await checkValue({ $ref: '#/$defs/d0', $defs: { ...$defs, d50: { type: 'number' } } }, 1);
  expect(checked).toMatchObject({ ok: false, isUndecided: true });
});

test('one tenant’s slow checks do not all come before another’s', async () => {
  const order: string[] = [];
  const start = (tenant: string) => checkValue(HOSTILE, NEAR_MISS, tenant).then(() => order.push(tenant));
  // A check that is starved of CPU takes up to three turns, so the busy tenant needs more than that beyond its lead.
  await Promise.all([...Array(7).fill('busy'), 'other'].map(start));
  expect(order.at(-1)).toBe('busy');
});

test('a check on another thread names what is wrong', async () => {
  const schema = { type: 'object', properties: { code: { type: 'string', pattern: '^[A-Z]+$' } } };
  expect(await checkValue(schema, { code: 'abc' })).toEqual({
    ok: false,
    errors: [{ field: 'code', message: 'must match pattern "^[A-Z]+$"' }],
  });
});

test('a long schema that is not valid is refused with the cause', async () => {
  await expect(requireValidSchema({ description: 'x'.repeat(5000), $ref: '#/nowhere' })).rejects.toThrow(
    /nowhere/,
  );
});
