import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { EMPTY_TREE } from '../../../src/domain/workspace.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { mergeTrees } from '../../../src/platform/workspace/merge.js';
import { Snapshot } from '../../../src/platform/workspace/snapshot.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';

const defer = useCleanup();
type Files = Record<string, string>;

async function merge(sides: { base: Files; ours: Files; theirs: Files }, ignored: string[] = []) {
  const blobs = new Blobs(scratchDir(defer));
  const treeOf = (files: Files) =>
    blobs.write(async (batch) => {
      const placed = [];
      for (const [path, text] of Object.entries(files))
        placed.push({
          names: path.split('/'),
          entry: { kind: 'file' as const, mode: 0o644, ...(await batch.add(Buffer.from(text))) },
        });
      return (await new Snapshot(blobs, EMPTY_TREE).with(batch, placed)).tree;
    });
  const trees = {
    base: await treeOf(sides.base),
    ours: await treeOf(sides.ours),
    theirs: await treeOf(sides.theirs),
  };
  const { tree, conflicts } = await blobs.write((batch) => mergeTrees({ blobs, batch, ignored }, trees));
  const snapshot = new Snapshot(blobs, tree);
  const files: Files = {};
  for await (const { names, entry } of snapshot.walk(await snapshot.folder('.')))
    if (entry.kind === 'file') files[names.join('/')] = (await blobs.read(entry.hash)).toString();
  return { files, conflicts: conflicts.map(({ names }) => names.join('/')).sort() };
}

test('each path takes the side that changed it, and keeps ours where both did', async () => {
  const paths = ['a', 'b', 'd/a', 'd/b', 'd/e/a'];
  const side = fc
    .dictionary(fc.constantFrom(...paths), fc.constantFrom('1', '2', '3'))
    .map((files): Files => ({ ...files, 'd/e/kept': '' }));
  await fc.assert(
    fc.asyncProperty(side, side, side, async (base, ours, theirs) => {
      const files = [...paths, 'd/e/kept'].map((path) => [
        path,
        ours[path] === base[path] ? theirs[path] : ours[path],
      ]);
      expect(await merge({ base, ours, theirs })).toEqual({
        files: Object.fromEntries(files.filter(([, text]) => text !== undefined)),
        conflicts: paths.filter((path) => new Set([base[path], ours[path], theirs[path]]).size === 3),
      });
    }),
    { seed: 7, numRuns: 40 },
  );
});

test('a folder that one side deleted and the other added to is a conflict, and nothing of ours is lost', async () => {
  expect(await merge({ base: { 'd/a': '1' }, ours: { 'd/a': '1', 'd/new': '2' }, theirs: {} })).toEqual({
    files: { 'd/a': '1', 'd/new': '2' },
    conflicts: ['d'],
  });
  expect(await merge({ base: {}, ours: { x: 'file' }, theirs: { 'x/y': '1' } })).toEqual({
    files: { x: 'file' },
    conflicts: ['x'],
  });
});

test('two repositories are not mixed, and a folder that a side leaves out of its snapshots is not deleted', async () => {
  const base = { '.git/index': '1', '.git/head': '1', 'src/build/out': '1' };
  const ours = { ...base, '.git/head': '2' };
  expect(
    await merge({ base, ours, theirs: { '.git/index': '3', '.git/head': '1', 'src/new': '' } }, ['build']),
  ).toEqual({ files: { ...ours, 'src/new': '' }, conflicts: ['.git'] });
});

test.each([
  ['LF', '\n', ''],
  ['CRLF and a BOM', '\r\n', '\uFEFF'],
])('changes to different lines of one file are both kept, with %s', async (_name, eol, bom) => {
  const file = (...lines: string[]) => ({ f: bom + lines.join(eol) });
  expect(
    await merge({ base: file('a', 'b', 'c'), ours: file('a', 'new', 'b', 'c'), theirs: file('a', 'b', 'C') }),
  ).toEqual({ files: file('a', 'new', 'b', 'C'), conflicts: [] });
});

test('a file with one line that both sides changed stays wholly ours', async () => {
  const ours = { f: 'A\nb\nc\n' };
  expect(await merge({ base: { f: 'a\nb\nc\n' }, ours, theirs: { f: 'X\nb\nC\n' } })).toEqual({
    files: ours,
    conflicts: ['f'],
  });
});

test.each([
  ['a binary file', '\0\n'],
  ['a file so repetitive that merging it would stall the service', '0\n'.repeat(5000)],
])('%s is not merged by lines', async (_name, middle) => {
  const { conflicts } = await merge({
    base: { f: `a\n${middle}c\n` },
    ours: { f: `A\n${middle}c\n` },
    theirs: { f: `a\n${middle}C\n` },
  });
  expect(conflicts).toEqual(['f']);
});
