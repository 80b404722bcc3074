import { expect, test } from '@jest/globals';
import { IgnoreFile } from '../../../src/domain/ignore.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { git, writeFiles } from '../../support/projects.js';

const defer = useCleanup();

const PATHS = [
  ...[
    'a.log',
    'keep.log',
    'A.LOG',
    'src/a.log',
    'src/deep/b.pyc',
    'src/b.pyd',
    'build',
    'src/build/x',
    'dist/x',
  ],
  ...['src/dist/x', 'docs/a/b/c.md', 'docs/c.md', '#x', '!x', 'x y', 'x ', 'é.txt', '[x', 'a-b'],
];

test.each([
  '*.log\n!keep.log',
  '\uFEFF*.log\r\n/dist\r\n',
  'build/',
  'src/*.log',
  '*.py[cod]\n[!a-z]*',
  'docs/**/c.md',
  '**/dist\ndocs/**',
  '#x\n\\#x\n\\!x',
  'x y  \nx\\ ',
  '*\n!*/\n!*.md',
  'src/\n!src/a.log',
  '?.log\n/*.log\na[x-]b',
])('%j ignores what git ignores', (text) => {
  const root = writeFiles(scratchDir(defer), Object.fromEntries(PATHS.map((path) => [path, ''])));
  git(root, 'init', '-q');
  writeFiles(root, { '.git/info/exclude': text });
  const byGit = git(root, 'ls-files', '-z', '--others', '--ignored', '--exclude-standard').split('\0');

  const file = new IgnoreFile(text);
  const isIgnored = (names: string[]) =>
    names.some((_, at) => file.verdictOn(names.slice(0, at + 1), at < names.length - 1));
  expect(PATHS.filter((path) => isIgnored(path.split('/'))).sort()).toEqual(byGit.filter(Boolean).sort());
});

test('a pattern that a regular expression would never finish with gets its answer', () => {
  expect(new IgnoreFile(`${'*a'.repeat(100)}b`).verdictOn(['a'.repeat(255)], false)).toBeUndefined();
});
