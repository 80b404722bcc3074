import { describe, expect, test } from '@jest/globals';
import {
  type Span,
  describeNearest,
  linesOfSpans,
  showChanges,
} from '../../../src/features/tools/built-in/passages.js';

const numbers = (from: number, to: number) =>
  Array.from({ length: to - from + 1 }, (_, n) => `const value${from + n} = ${from + n};\n`).join('');

describe('the lines that an edit changed', () => {
  const shown = (text: string, passage: string) => {
    const spans = [...text.matchAll(new RegExp(passage, 'g'))].map(({ index, 0: found }): Span => [
      index,
      index + found.length,
    ]);
    return showChanges(text, linesOfSpans(text, spans));
  };

  test.each(['\n', '\r\n'])('come with one line on each side, when lines end in %j', (end) => {
    expect(shown(['\uFEFFa', 'b', 'c', 'd', ''].join(end), 'b')).toBe('1|a\n2|b\n3|c');
  });

  test('leave out the middle of a long change', () => {
    expect(shown('a\n1\n2\n3\n4\n5\n6\nz\n', '1[^]*6\n')).toBe('1|a\n2|1\n3|2\n…\n6|5\n7|6\n8|z');
  });

  test('are those of the first three places', () => {
    expect(shown('x\nx\n-\n-\n-\nx\n-\nx\nx', 'x')).toBe('1|x\n2|x\n3|-\n…\n5|-\n6|x\n7|-\n[And 2 more.]');
  });

  test('show the changed part of a very long line', () => {
    expect(shown(`${'a'.repeat(50_000)}NEW${'b'.repeat(50_000)}`, 'NEW')).toMatch(/^1\|…a{60}NEWb{177}…$/);
  });
});

describe('the nearest passage', () => {
  test('is found despite a changed word, and has its line numbers', () => {
    const text = `${numbers(1, 200)}function total(items) {\n  return sum(items) + shipping;\n}\n${numbers(1, 50)}`;
    expect(describeNearest(text, 'function total(items) {\n  return add(items) + shipping;')).toBe(
      'The nearest passage is:\n201|function total(items) {\n202|  return sum(items) + shipping;',
    );
  });

  test('is said to differ only in white space, if it does', () => {
    expect(describeNearest('a = 1\r\nif ready:\r\n\tstart()\r\n', 'if ready:\n    start()')).toBe(
      'The nearest passage differs only in white space:\n2|if ready:\n3|\tstart()',
    );
  });

  test('is shown around its first difference, if it is long', () => {
    const nearest = describeNearest(numbers(1, 900), numbers(300, 400).replace('= 350', '= 530'));
    expect(nearest).toMatch(
      /^The nearest passage, in lines 300 to 400, is:\n347\|.*\n350\|const value350 = 350;\n/s,
    );
    expect(nearest?.split('\n')).toHaveLength(21);
  });

  test.each([
    ['nothing is like it', numbers(1, 50), 'SELECT price FROM items'],
    ['the file is empty', '', 'total'],
    ['only white space is wanted', 'a b', '\t\n'],
  ])('is not shown if %s', (_case, text, wanted) => {
    expect(describeNearest(text, wanted)).toBeUndefined();
  });

  test('is found for a long text in a large file that is much alike throughout', () => {
    const text = `${'0,0,0\n'.repeat(500_000)}1,2,3\n`;
    expect(describeNearest(text, `${'0,0,0\n'.repeat(50_000)}1,2,4`)).toMatch(/\n500001\|1,2,3$/);
  });
});
