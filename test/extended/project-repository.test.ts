// The git repository that a project's copy gets.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { collectFolder } from '../../src/cli/project/collect.js';
import { repositoryFor } from '../../src/cli/project/repository.js';
import { scratchDir, useCleanup } from '../support/hooks.js';
import { commit, git, writeFiles } from '../support/projects.js';

const defer = useCleanup();
const AS_COPIED = 'The files as they were copied';

async function copyOf(root: string, depth = 10) {
  const { uploads } = await collectFolder(root, join(root, '.perdure'));
  const repository = await repositoryFor(
    root,
    uploads.map(({ path }) => path),
    depth,
  );
  const dir = scratchDir(defer);
  for (const { path, content } of [...uploads, ...repository.uploads])
    writeFiles(dir, { [path]: Buffer.from(await content.arrayBuffer()) });
  git(dir, 'fsck', '--strict');
  return {
    dir,
    shortfall: repository.shortfall,
    log: git(dir, 'log', '--format=%s').split('\n'),
    objects: git(dir, 'cat-file', '--batch-all-objects', '--batch'),
  };
}

test('it has the latest commits, then the uncommitted changes, and nothing else of the user’s', async () => {
  const root = scratchDir(defer);
  for (const name of ['one', 'two', 'three']) commit(root, name, { 'a.txt': name });
  git(root, 'remote', 'add', 'origin', 'https://me:secret@example.com/a.git');
  writeFiles(root, { 'a.txt': 'stashed secret' });
  git(root, 'stash');
  writeFiles(root, { 'a.txt': 'edited', 'new.txt': '' });

  const { dir, log, objects } = await copyOf(root, 2);
  expect(log).toEqual([AS_COPIED, 'three', 'two']);
  expect(git(dir, 'status', '--short')).toBe('');
  expect(git(dir, 'config', '--local', '--list') + objects).not.toContain('secret');
});

test('the history stops short of a secret that was deleted', async () => {
  const root = commit(scratchDir(defer), 'one', { 'app/.env': 'KEY=secret' });
  rmSync(join(root, 'app/.env'));
  commit(root, 'two', { 'a.txt': '2' });
  commit(root, 'three', { 'a.txt': '3' });
  const { log, objects, shortfall } = await copyOf(root);
  expect(log).toEqual(['three', 'two']);
  expect(objects).not.toContain('secret');
  expect(shortfall).toContain('app/.env');
});

test('a file that was untracked and is now ignored does not come back through the history', async () => {
  const root = commit(scratchDir(defer), 'one', { 'keys.yaml': 'secret' });
  git(root, 'rm', '--cached', 'keys.yaml');
  commit(root, 'two', { '.gitignore': 'keys.yaml' });
  expect((await copyOf(root)).objects).not.toContain('secret');
});

test('nor does it once it has been deleted too', async () => {
  const root = commit(scratchDir(defer), 'one', { 'keys.yaml': 'secret' });
  rmSync(join(root, 'keys.yaml'));
  commit(root, 'two', { '.gitignore': 'keys.yaml' });
  expect((await copyOf(root)).objects).not.toContain('secret');
});

test.each([true, false])(
  'a key that was taken out of a source file is not sent (committed: %s)',
  async (isCommitted) => {
    const key = `ghp_${'a1'.repeat(18)}`;
    const root = commit(scratchDir(defer), 'one', { 'my app.js': `login('${key}');\r\n` });
    writeFiles(root, { 'my app.js': 'login(process.env.KEY);\r\n' });
    if (isCommitted) commit(root, 'two');
    const { log, objects, shortfall } = await copyOf(root);
    expect(objects).not.toContain(key);
    expect(log).toEqual([isCommitted ? 'two' : AS_COPIED]);
    expect(shortfall).toContain('my app.js seems to hold a credential');
  },
);

test('a secret in the last commit leaves the copy with no history', async () => {
  const { log, objects } = await copyOf(
    commit(scratchDir(defer), 'one', { '.npmrc': 'secret', 'a.txt': '' }),
  );
  expect(log).toEqual([AS_COPIED]);
  expect(objects).not.toContain('secret');
});

test('a folder within a repository gets nothing of the files around it', async () => {
  const root = commit(scratchDir(defer), 'one', { 'app/a.txt': '', 'other.txt': 'secret' });
  expect((await copyOf(join(root, 'app'))).objects).not.toContain('secret');
});

test('an empty folder gets a first commit', async () => {
  expect((await copyOf(scratchDir(defer))).log).toEqual([AS_COPIED]);
});
