import { expect, test } from '@jest/globals';
import { Limits } from '../../../src/domain/environment.js';
import { check } from '../../../src/domain/refusal.js';
import { SandboxSettings } from '../../../src/platform/sandbox/settings.js';

test.each(['', ' ', 'soon', '30', '9'.repeat(200)])(
  'a duration with a limit that is given as %j gets one error, which says what a duration is',
  (time) => {
    const message = expect.stringMatching(/duration with a unit/);
    expect(check(Limits, { time })).toEqual({ ok: false, errors: [{ field: 'time', message }] });
  },
);

test('a duration over its limit is told the limit', () => {
  expect(check(SandboxSettings, { keep_cached: '21d' })).toEqual({
    ok: false,
    errors: [{ field: 'keep_cached', message: 'at most 20d' }],
  });
});
