import { expect, jest, test } from '@jest/globals';
import { EMPTY_TREE } from '../../../src/domain/workspace.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { Snapshot } from '../../../src/platform/workspace/snapshot.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';

const defer = useCleanup();

function workspaceOf(paths: string[]): Promise<Snapshot> {
  const blobs = new Blobs(scratchDir(defer));
  const entry = { kind: 'file', mode: 0o644, size: 0, hash: EMPTY_TREE } as const;
  const placed = paths.map((path) => ({ names: path.split('/'), entry }));
  return blobs.write((batch) => new Snapshot(blobs, EMPTY_TREE).with(batch, placed));
}

/** What the error says after "There is no file …". */
const hintFor = (files: Snapshot, path: string) =>
  files.file(path).catch(({ message }: Error) => message.replace(`There is no file "${path}".`, '').trim());

test.each([
  [
    'a narrow space',
    'Shot 9.41 AM.png',
    ['Shot 9.41\u202fAM.png', 'Shot 9.42\u202fAM.png'],
    String.raw`"Shot 9.41\u202fAM.png" (with U+202F in place of U+0020)`,
  ],
  [
    'accents apart from their letters',
    'R\u00e9sum\u00e9.txt',
    ['Re\u0301sume\u0301.txt'],
    String.raw`"Re\u0301sume\u0301.txt" (with U+0065 U+0301 in place of U+00E9)`,
  ],
  [
    'accents in its folder’s name',
    '\u00e9t\u00e9/a.txt',
    ['e\u0301te\u0301/a.txt'],
    String.raw`"e\u0301te\u0301/a.txt" (with U+0065 U+0301 in place of U+00E9)`,
  ],
  ['a curly apostrophe', "Q3's.md", ['Q3’s.md'], String.raw`"Q3\u2019s.md" (with U+2019 in place of U+0027)`],
  ['a space at its end', 'notes', ['notes '], '"notes " (with U+0020)'],
  ['no invisible character', 'no\u200btes', ['notes'], '"notes" (without U+200B)'],
  ['capitals', 'readme.md', ['README.md'], '"README.md" (in another letter case)'],
  ['other letters', 'reprot.md', ['report.md', 'budget.md'], '"report.md"'],
  ['another extension', 'a.yaml', ['a.json', 'b.txt'], '"a.json"'],
  ['another folder', 'main.py', ['src/app/main.py', 'node_modules/main.py'], '"src/app/main.py"'],
])('a missing file leads to the one with %s', async (_title, wanted, paths, hint) => {
  expect(await hintFor(await workspaceOf(paths), wanted)).toBe(`Did you mean ${hint}?`);
});

test('at most three are named, the nearest first', async () => {
  const files = await workspaceOf(['sales-1999.csv', 'sales-2019.csv', 'sales-2023.csv', 'sales-2024.csv']);
  expect(await hintFor(files, 'sales-2025.csv')).toBe(
    'Did you mean "sales-2023.csv" or "sales-2024.csv" or "sales-2019.csv"?',
  );
});

test('nothing is named if nothing is near', async () => {
  expect(await hintFor(await workspaceOf(['budget.xlsx']), 'notes/plan.md')).toBe('');
});

test('a missing folder leads to the nearest too', async () => {
  const files = await workspaceOf(['reports/a']);
  await expect(files.folder('report')).rejects.toThrow(
    'There is no folder "report". Did you mean "reports"?',
  );
});

test('the nearest is found in a folder that is too large to compare whole', async () => {
  const files = await workspaceOf(Array.from({ length: 8000 }, (_, n) => `Shot ${n}\u202fAM.png`));
  expect(await hintFor(files, 'Shot 999 AM.png')).toContain(String.raw`"Shot 999\u202fAM.png"`);
});

test('a large folder that is off the path is not read', async () => {
  const files = await workspaceOf(Array.from({ length: 6000 }, (_, n) => `data/${n}.json`));
  const read = jest.spyOn(files.blobs, 'read');
  await hintFor(files, 'notes.md');
  expect(read).toHaveBeenCalledTimes(1);
});
