import { describe, expect, test } from '@jest/globals';
import { parseRetryAfter } from '../../../src/domain/backoff.js';

const NOW = Date.parse('2026-11-06T08:49:00Z');

describe('Retry-After', () => {
  test.each([
    ['seconds', '37'],
    ['a date', 'Fri, 06 Nov 2026 08:49:37 GMT'],
    ['a date in the form of RFC 850', 'Friday, 06-Nov-26 08:49:37 GMT'],
    ['a date with no zone, which is in GMT', 'Fri Nov  6 08:49:37 2026'],
    ['the first of two headers', ['37', '90']],
  ])('can be %s', (_form, header) => {
    expect(parseRetryAfter(header, NOW)).toBe(37_000);
  });

  test.each([undefined, '', 'soon', '-5', 'Infinity', 'Fri, 06 Nov 2026 08:48:00 GMT'])(
    'asks for no wait if it is %j',
    (header) => {
      expect(parseRetryAfter(header, NOW)).toBeUndefined();
    },
  );
});
