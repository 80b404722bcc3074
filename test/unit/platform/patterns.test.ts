import { expect, test } from '@jest/globals';
import { z } from 'zod';
import { checkOnThisThread, compileSchema } from '../../../src/domain/json-schema.js';
import { meetsConditions } from '../../../src/domain/policy/rules.js';
import { builtInToolbox } from '../../support/config.js';

test.each([
  [String.raw`^[A-Z]{2}\-\d+$`, 'AB-12', 'AB12'],
  [String.raw`^\_\@\:\#\ \'\"$`, `_@:# '"`, '_'],
  [String.raw`^[\w-.]+$`, 'a-b.c', 'a,b'],
  [String.raw`^[a-z\_\:]+$`, 'a_:', 'a\\'],
  [String.raw`^\p{L}+\-\d$`, 'é-1', 'p{L}-1'],
  [String.raw`^.\-$`, '😀-', 'ab-'],
  ['^{[a-z]+}]$', '{id}]', 'id'],
  ['^a{,2}$', 'aa', 'aaa'],
  [String.raw`^[^\000-\037]+$`, '037', 'a\tb'],
  [String.raw`\A(?P<id>\d+)\z`, '12', 'A12z'],
  ['(?i)^abc$', 'ABC', 'ABD'],
])('the pattern %s takes %s and refuses %j', (pattern, fits, fails) => {
  expect(checkOnThisThread({ pattern }, fits).ok).toBe(true);
  expect(checkOnThisThread({ pattern }, fails).ok).toBe(false);
});

test('the names of properties may be matched by such a pattern', () => {
  const schema = { patternProperties: { '^x\\-': { type: 'number' } } };
  expect(checkOnThisThread(schema, { 'x-a': 'text' }).ok).toBe(false);
});

test('a rule of the policy may have such a pattern', () => {
  expect(
    meetsConditions(
      { command: { pattern: 'rm \\-rf' } },
      { command: 'rm -rf a' },
      'fails',
      checkOnThisThread,
    ),
  ).toBe(true);
});

test.each([String.raw`^\h+$`, '^[[:alpha:]]+$', '^a++$', '('])(
  'the pattern %s is refused as it was written, and not read as something else',
  (pattern) => {
    expect(() => compileSchema({ pattern })).toThrow(`/${pattern}/`);
  },
);

test('a Zod tool may have any expression that JavaScript takes', async () => {
  const { toolbox, code } = builtInToolbox();
  const parameters = z.object({ code: z.string().regex(new RegExp('^\\e\\-$')) });
  code.add('mine', { description: 'Mine', parameters, run: () => '' });
  expect((await toolbox.accept(toolbox.specs.get('mine')!, { code: 'e-' })).ok).toBe(true);
});
