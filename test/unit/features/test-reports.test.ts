// The files in test-output are what the real runners printed for a tiny shopping cart with faults put into it.
import { readFileSync } from 'node:fs';
import { stripVTControlCharacters } from 'node:util';
import { describe, expect, test } from '@jest/globals';
import { type TestRun, summarise } from '../../../src/features/tools/test-reports/summary.js';

const outputOf = (name: string) =>
  stripVTControlCharacters(readFileSync(new URL(`test-output/${name}.txt`, import.meta.url), 'utf8'));
const summaryOf = (output: string, run: Partial<TestRun> = {}) =>
  summarise({ code: 1, output, folder: '/workspace', ...run });

const NULL_PRICE = "Cannot read properties of null (reading 'price')";
const NONE = "TypeError: 'NoneType' object is not subscriptable";
const MISSING = "Cannot find module './missing.js'";

const NODE_SPEC = {
  'rounds #2 up (cart.test.js:9)': '+   total: 12',
  'takes a gap (cart.js:1, from cart.test.js:11)': NULL_PRICE,
  'waits for stock (cart.test.js:15)': 'test timed out after 20ms',
};
const JEST = {
  'cart › rounds up (cart.test.js:6)': '+   "total": 12',
  'cart › takes a gap (cart.js:1, from cart.test.js:8)': NULL_PRICE,
  'waits for stock (cart.test.js:11)': 'Exceeded timeout of 20 ms',
};
const VITEST = {
  'cart.test.js > cart > rounds up (cart.test.js:6)': '+   "total": 12',
  'cart.test.js > cart > takes a gap (cart.js:1, from cart.test.js:8)': NULL_PRICE,
  'cart.test.js > waits for stock (cart.test.js:11)': 'Test timed out in 20ms',
};
const PYTEST = {
  'ERROR at setup of test_stock (test_cart.py:18)': 'RuntimeError: no database',
  'TestCart.test_rounds_up (test_cart.py:10)': "{'total': 12} != {'total': 13}",
  'test_takes[a gap - none] (cart.py:2, from test_cart.py:14)': NONE,
};
const GO = {
  'TestRounds/half_up (example.com/shop/cart) (cart_test.go:8)': 'want 13',
  'TestTax (example.com/shop/cart) (cart_test.go:11)': 'no rate',
};

/** A file, its totals, and each failure's heading with a part of its message. */
const FAILING: [string, string, Record<string, string>][] = [
  [
    'node-tap',
    'Tests: 3 failed, 2 passed, 2 skipped.',
    {
      'cart > rounds #2 up (cart.test.js:9)': '+   total: 12',
      'cart > takes a gap (cart.js:1, from cart.test.js:11)': `TypeError: ${NULL_PRICE}`,
      'waits for stock (cart.test.js:15)': 'test timed out after 20ms',
    },
  ],
  [
    'node-tap-broken',
    'Tests: 2 failed.',
    {
      '/workspace/broken.test.js (broken.test.js:1)': MISSING,
      '/workspace/crash.test.js (crash.test.js:1)': 'SIGKILL',
    },
  ],
  ['node-spec', 'Tests: 3 failed, 2 passed, 2 skipped.', NODE_SPEC],
  [
    'node-spec-broken',
    'Tests: 2 failed.',
    {
      '/workspace/broken.test.js (broken.test.js:1)': MISSING,
      '/workspace/crash.test.js (crash.test.js:1)': 'test failed',
    },
  ],
  [
    'node22-spec',
    'Tests: 5 failed, 2 passed, 2 skipped.',
    {
      'broken.test.js (broken.test.js:1)': MISSING,
      ...NODE_SPEC,
      'crash.test.js (crash.test.js:1)': 'test failed',
    },
  ],
  [
    'tape',
    'Tests: 2 failed, 1 passed.',
    {
      'adds prices > should be strictly equal (t.js:5)': 'expected: 13\n  actual: 12',
      'adds prices > same lines (t.js:6)': 'expected: { a: [ 2 ] }',
    },
  ],
  ['jest', 'Tests: 3 failed, 2 passed, 1 skipped. Files: 1 failed, 1 passed.', JEST],
  ['jest-colour', 'Tests: 3 failed, 1 passed, 1 skipped. Files: 1 failed.', JEST],
  [
    'jest-broken',
    'Tests: 1 passed. Files: 2 failed, 1 passed.',
    {
      'Test suite failed to run (broken.test.js:1)': MISSING,
      'Test suite failed to run (syntax.test.js)': 'Unexpected token (1:10)',
    },
  ],
  ['vitest', 'Tests: 3 failed, 2 passed, 1 skipped. Files: 1 failed, 1 passed.', VITEST],
  [
    'vitest-colour',
    'Tests: 5 failed, 1 passed, 1 skipped. Files: 2 failed.',
    {
      ...VITEST,
      'same.test.js > case 1 (same.test.js:1)': 'no database',
      'same.test.js > case 2 (same.test.js:1)': '(the same)',
    },
  ],
  [
    'vitest-broken',
    'Tests: 1 passed. Files: 2 failed, 1 passed.',
    {
      'broken.test.js (broken.test.js:1)': MISSING,
      'syntax.test.js': 'syntax.test.js:1:10',
    },
  ],
  [
    'vitest-unhandled',
    'Tests: 1 passed. Files: 1 passed.',
    { 'Unhandled Rejection (late.test.js:1)': 'too late' },
  ],
  [
    'mocha',
    'Tests: 2 failed, 1 passed, 1 skipped.',
    {
      'cart > rounds up (test/cart.js:5)': '+   total: 12',
      'cart > takes a gap (cart.js:1, from test/cart.js:6)': NULL_PRICE,
    },
  ],
  ['pytest', 'Tests: 3 failed, 1 passed, 1 skipped.', PYTEST],
  ['pytest-colour', 'Tests: 3 failed, 1 passed, 1 skipped.', PYTEST],
  [
    'pytest-no-traceback',
    'Tests: 3 failed, 1 passed, 1 skipped.',
    {
      'test_cart.py::TestCart::test_rounds_up': 'AssertionError',
      'test_cart.py::test_takes[a gap - none]': 'TypeError',
      'test_cart.py::test_stock': 'RuntimeError: no database',
    },
  ],
  [
    'pytest-broken',
    'Tests: 2 failed.',
    {
      'ERROR collecting test_broken.py (test_broken.py:1)': "No module named 'missing'",
      'ERROR collecting test_syntax.py (test_syntax.py:1)': 'SyntaxError: invalid syntax',
    },
  ],
  [
    'unittest',
    'Tests: 3 failed, 1 passed, 1 skipped.',
    {
      'test_broken (unittest.loader._FailedTest.test_broken) (test_broken.py:1)': "No module named 'missing'",
      'test_gap (test_cart.Cart.test_gap) (cart.py:2, from test_cart.py:11)': NONE,
      'test_rounds_up (test_cart.Cart.test_rounds_up) (test_cart.py:9)': 'AssertionError: 12 != 13',
    },
  ],
  ['go', 'Packages: 1 failed, 1 passed.', GO],
  ['go-verbose', 'Tests: 2 failed, 2 passed, 1 skipped. Packages: 1 failed, 1 passed.', GO],
  [
    'go-broken',
    'Packages: 3 failed, 1 passed.',
    {
      'example.com/shop/broken does not build': 'broken/broken_test.go:5:28: undefined: missing',
      'TestGap (example.com/shop/crash) (crash/crash_test.go:7)': 'index out of range',
      'TestWaits (example.com/shop/slow) (slow/slow_test.go:8)': 'test timed out after 1s',
    },
  ],
  [
    'go-unbuilt',
    'Packages: 2 failed.',
    {
      'shop/cyc does not build': 'import cycle not allowed',
      'shop/vet does not build': 'vet/x_test.go:3:38: fmt.Printf format %d',
    },
  ],
  [
    'cargo',
    'Tests: 3 failed, 1 passed, 1 skipped.',
    {
      'tests::parses': 'InvalidDigit',
      'tests::rounds_up (src/lib.rs:14)': 'left: 12',
      'src/lib.rs - total (line 1) (src/lib.rs:5)': 'right: 2',
    },
  ],
  [
    'cargo-broken',
    'Packages: 1 failed.',
    { 'error[E0308]: mismatched types (src/lib.rs:1)': 'expected `u32`, found `&str`' },
  ],
];

describe.each(FAILING)('the output of %s', (name, totals, failures) => {
  test('gives the totals and each failure’s name, place and message, and no pass', () => {
    const { verdict, text } = summaryOf(outputOf(name));
    const [first, ...listed] = text.split('\n- ');
    expect(verdict).toBe('FAILED');
    expect(first).toBe(totals);
    expect(listed.map((failure) => failure.split('\n')[0])).toEqual(Object.keys(failures));
    expect(listed).toEqual(Object.values(failures).map((message) => expect.stringContaining(message)));
    expect(text).not.toMatch(/empty|abroad|coupons|\bfine\b|node_modules|The output ends|not named above/i);
  });

  test('reads the same with CRLF', () => {
    expect(summaryOf(outputOf(name).replaceAll('\n', '\r\n'))).toEqual(summaryOf(outputOf(name)));
  });

  test('is never a pass, wherever it is cut off', () => {
    const lines = outputOf(name).split('\n');
    for (let count = 0; count < lines.length; count += 3)
      expect(summaryOf(lines.slice(0, count).join('\n'), { code: 137, wasStopped: true }).verdict).toBe(
        'FAILED',
      );
  });
});

test('a run that passes gives only its totals', () => {
  expect(summaryOf(outputOf('jest-pass'), { code: 0 })).toMatchObject({
    verdict: 'PASSED',
    text: 'Tests: 1 passed. Files: 1 passed.',
  });
});

test('tests that pass under a command that fails are a failure, shown with the output', () => {
  const { verdict, text } = summaryOf(`${outputOf('jest-pass')}Coverage of 12% is below the threshold\n`);
  expect(verdict).toBe('FAILED');
  expect(text).toMatch(
    /The command failed for a cause that is not named.*Coverage of 12% is below the threshold$/s,
  );
});

test('a cause that no reader knows is shown though it is early, or far along its line', () => {
  const output = `{"log": "${'x'.repeat(600)}", "error": "the port is taken"}\n${'cart.js | 100\n'.repeat(2000)}`;
  expect(summaryOf(output + outputOf('jest-pass')).text).toContain('the port is taken');
});

test('failures in an unknown form are shown beside those of another runner', () => {
  const unknown = 'test_tax went wrong: no rate\n1 failed in 0.01s\n';
  expect(summaryOf(unknown + outputOf('go')).text).toMatch(/- TestTax.*test_tax went wrong: no rate/s);
});

test('failures are not a pass when a pipe has cut off the totals too', () => {
  const { verdict, text } = summaryOf(outputOf('jest').replace(/^Test Suites:.*/ms, ''), { code: 0 });
  expect(verdict).toBe('FAILED');
  expect(text).toContain('- cart › rounds up');
});

test('failures are not a pass when a pipe has hidden the exit code', () => {
  const { verdict, text } = summaryOf(outputOf('pytest'), { code: 0 });
  expect(verdict).toBe('FAILED');
  expect(text).toContain('The exit code is 0, but the output reports failures.');
});

test.each([
  ['jest-none', 1],
  ['vitest-none', 1],
  ['pytest-none', 5],
  ['go-none', 0],
])('%s ran no tests', (name, code) => {
  expect(summaryOf(outputOf(name), { code })).toMatchObject({ verdict: 'NO TESTS RAN', isWhole: true });
});

test.each([
  ['tape-crash', NULL_PRICE],
  ['pytest-crash', 'Segmentation fault'],
  ['cargo-crash', 'SIGABRT'],
])('the cause of %s is shown', (name, cause) => {
  expect(summaryOf(outputOf(name)).text).toContain(cause);
});

test('the totals of several runners under one command are added up', () => {
  const { text } = summaryOf(['node-tap', 'jest', 'pytest', 'mocha', 'cargo'].map(outputOf).join('\n'));
  expect(text).toMatch(/^Tests: 14 failed, 7 passed, 6 skipped\./);
  expect(text.match(/^- /gm)).toHaveLength(14);
});

test('TAP with no totals is counted by its plan', () => {
  const output = '1..3\nok 1 lists\nnot ok 2 copies\n# cp: no such file\nok 3 moves # skip\n';
  expect(summaryOf(output).text).toBe('Tests: 1 failed, 1 passed, 1 skipped.\n- copies\n  cp: no such file');
});

test('of hundreds of failures, the first are explained, more are named, and the rest are counted', () => {
  const points = Array.from(
    { length: 600 },
    (_, n) => `not ok ${n + 1} case ${n}\n# ${`got ${n} `.repeat(40)}\n`,
  );
  const { text } = summaryOf(`1..600\n${points.join('')}`);
  expect(text).toMatch(/^Tests: 600 failed\.\n- case 0\n {2}got 0 /);
  expect(text).toMatch(/- case 38\n- case 39\n\[And 560 more failures\.\]$/);
  expect(text.length).toBeLessThan(8000);
});

test('a run that was stopped shows where it had got to, without its passes', () => {
  const passes = Array.from(
    { length: 300 },
    (_, n) => `# Subtest: case ${n}\nok ${n + 1} - case ${n}\n  ---\n  duration_ms: 1\n  ...\n`,
  );
  const { text } = summaryOf(`TAP version 13\n${passes.join('')}# waiting for the port\n`, {
    code: 137,
    wasStopped: true,
  });
  expect(text).toBe('TAP version 13\n# waiting for the port');
});

test('a failure is found amid a megabyte of other output, and a long line is cut', () => {
  const noise = `${'x '.repeat(100_000)}\n${'a log line\n'.repeat(40_000)}`;
  const output = noise + outputOf('pytest').replace('no database', 'y'.repeat(100_000)) + noise;
  const { text } = summaryOf(output);
  expect(text.match(/^- /gm)).toHaveLength(3);
  expect(text.length).toBeLessThan(1500);
});

test('output of an unknown form is shown by its head and its tail', () => {
  const summary = summaryOf(`Building\n${'step\n'.repeat(10_000)}CartTest.roundsUp:12 expected 13\n`);
  expect(summary.text).toMatch(/^Building\n.*characters left out.*expected 13$/s);
  expect(summary.isWhole).toBe(false);
});
