import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { defaultBudget, fitCall } from '../../../src/domain/budget.js';
import { costNanos, usdToNanos } from '../../../src/domain/money.js';
import { cutMiddle } from '../../../src/domain/text.js';

const SEEDED = { seed: 7860, numRuns: 500 };
const usage = (fields: object) => ({ fresh_input: 0, cached_input: 0, cache_write: 0, output: 0, ...fields });

test('each bucket is priced at its own rate, with no error from floats', () => {
  const price = { input: 0.1, output: 0.7, cached_input: 0.01, cache_write: 0.125 };
  expect(costNanos(price, usage({ fresh_input: 3, cached_input: 900, cache_write: 8, output: 10 }))).toBe(
    300 + 9000 + 1000 + 7000,
  );
  expect(costNanos({ input: 0.000001, output: 0 }, usage({ fresh_input: 1 }))).toBe(1);
});

test('a long prompt moves the whole call to its tier', () => {
  const price = { input: 1, output: 2, tiers: [{ above_input_tokens: 100, input: 10, output: 20 }] };
  expect(costNanos(price, usage({ fresh_input: 100, output: 1 }))).toBe(102_000);
  expect(costNanos(price, usage({ fresh_input: 1, cached_input: 100, output: 1 }))).toBe(1_030_000);
});

test('no call that fits its reservation passes a cap, whatever the price and however its tokens fall', () => {
  const rate = fc.integer({ min: 0, max: 50_000 }).map((n) => n / 1000);
  const rates = { input: rate, output: rate, cached_input: rate, cache_write: rate };
  const price = fc.record({
    ...rates,
    tiers: fc.array(fc.record({ ...rates, above_input_tokens: fc.nat(5000) }), { maxLength: 2 }),
  });
  const share = fc.double({ min: 0, max: 1, noNaN: true });
  let fitted = 0;
  const property = fc.property(
    price,
    fc.nat(300),
    fc.nat(5000),
    fc.tuple(share, share, share),
    (price, mills, inputTokens, [a, b, c]) => {
      const budget = { ...defaultBudget(true), max_usd: mills / 1000, max_tokens: 7000 };
      const used = { nanos: 1_000_000, tokens: 500, turns: 0, workingMs: 0 };
      const reservation = fitCall(budget, used, { price, inputTokens, outputTokens: 4000 });
      if ('limit' in reservation) return;
      fitted += 1;
      const prompt = Math.floor(inputTokens * a);
      const cached_input = Math.floor(prompt * b);
      const cache_write = Math.floor((prompt - cached_input) * c);
      const spent = {
        fresh_input: prompt - cached_input - cache_write,
        cached_input,
        cache_write,
        output: reservation.outputTokens,
      };
      expect(costNanos(price, spent)).toBeLessThanOrEqual(reservation.nanos);
      expect(used.nanos + reservation.nanos).toBeLessThanOrEqual(usdToNanos(budget.max_usd));
      expect(used.tokens + inputTokens + reservation.outputTokens).toBeLessThanOrEqual(7000);
    },
  );
  fc.assert(property, SEEDED);
  expect(fitted).toBeGreaterThan(100);
});

test('the output cap is lowered to what the money buys, but not to a useless size', () => {
  const fit = (max_usd: number) =>
    fitCall(
      { ...defaultBudget(true), max_usd },
      { nanos: 0, tokens: 0, turns: 0, workingMs: 0 },
      { price: { input: 1, output: 10 }, inputTokens: 1000, outputTokens: 4000 },
    );
  expect([fit(1), fit(0.011), fit(0.002)]).toMatchObject([
    { outputTokens: 4000 },
    { outputTokens: 1000 },
    { limit: 'max_usd' },
  ]);
});

test('a cut keeps the head and the tail, within the limit, and never splits a character', () => {
  const text = fc
    .array(fc.constantFrom('a', '😀', 'é'), { minLength: 100, maxLength: 300 })
    .map((chars) => chars.join(''));
  const property = fc.property(text, fc.integer({ min: 50, max: 99 }), (whole, limit) => {
    const cut = cutMiddle(whole, limit);
    const [, head, count, tail] = /^(.+)\n\[… (\d+) characters left out …\]\n(.+)$/su.exec(cut)!;
    expect([cut.length <= limit, cut.isWellFormed(), whole.startsWith(head!), whole.endsWith(tail!)]).toEqual(
      [true, true, true, true],
    );
    expect(head!.length + Number(count) + tail!.length).toBe(whole.length);
  });
  fc.assert(property, SEEDED);
});
