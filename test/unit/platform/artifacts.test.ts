// Which of a run's files count as its work.
import { expect, test } from '@jest/globals';
import { EMPTY_TREE } from '../../../src/domain/workspace.js';
import { Blobs } from '../../../src/platform/store/blobs.js';
import { Snapshot } from '../../../src/platform/workspace/snapshot.js';
import { placeUploads, storeTexts } from '../../../src/platform/workspace/uploads.js';
import { sortedDifferences } from '../../../src/platform/workspace/work.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';

const defer = useCleanup();

async function sorted(sent: Record<string, string>, written: string[], after: string[] = []) {
  const blobs = new Blobs(scratchDir(defer));
  const add = async (to: Snapshot, files: Record<string, string>) =>
    placeUploads(to, await storeTexts(blobs, files), []);
  const earlier = await add(new Snapshot(blobs, EMPTY_TREE), sent);
  const later = await add(earlier, Object.fromEntries(written.map((path) => [path, 'new'])));
  const lines = [];
  for await (const each of sortedDifferences({ earlier, later, given: earlier }, after))
    if (each.leftOut ?? each.after?.kind === 'file')
      lines.push(`${each.names.join('/')}: ${each.leftOut ?? 'work'}`);
  return lines;
}

test('dependencies, virtual environments and caches need no .gitignore', async () => {
  const written = [
    'a.py',
    'app/node_modules/x/i.js',
    'env/pyvenv.cfg',
    'env/bin/python',
    'target/CACHEDIR.TAG',
  ];
  expect(await sorted({}, written)).toEqual([
    'a.py: work',
    'app/node_modules: ignored',
    'env: ignored',
    'target: ignored',
  ]);
});

test('the nearest .gitignore decides', async () => {
  const sent = { '.gitignore': '*.log', 'logs/.gitignore': '!kept.log' };
  expect(await sorted(sent, ['a.log', 'logs/b.log', 'logs/kept.log'])).toEqual([
    'a.log: ignored',
    'logs/b.log: ignored',
    'logs/kept.log: work',
  ]);
});

test('a file that was sent is work, even in an ignored folder', async () => {
  const sent = { '.gitignore': 'dist', 'dist/tracked.js': '' };
  expect(await sorted(sent, ['dist/built.js', 'dist/tracked.js'])).toEqual([
    'dist/built.js: ignored',
    'dist/tracked.js: work',
  ]);
});

test('a clone is left out whole, and a folder of the project is not, though it gets a .git', async () => {
  const written = ['.git/index', 'repo/.git/HEAD', 'repo/a.js', 'src/.git/HEAD', 'src/a.js'];
  expect(await sorted({ 'src/a.js': '' }, written)).toEqual(['repo: repository', 'src/a.js: work']);
});

test('a later page starts past a folder that was left out', async () => {
  expect(await sorted({}, ['a', 'node_modules/x', 'z'], ['node_modules'])).toEqual(['z: work']);
});
