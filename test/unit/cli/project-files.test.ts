// Which of a project's files `--workdir` sends.
import { execFileSync } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from '@jest/globals';
import { collectFolder } from '../../../src/cli/project/collect.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';

const defer = useCleanup();

function project(files: Record<string, string>, { isRepository = false } = {}): string {
  const root = scratchDir(defer);
  if (isRepository) execFileSync('git', ['init', '-q'], { cwd: root, stdio: 'ignore' });
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return root;
}

const sentFrom = async (folder: string) =>
  (await collectFolder(folder, join(folder, '.perdure'))).uploads.map(({ path }) => path).sort();

test.each(['.', 'app'])(
  'if git cannot read the repository around "%s", nothing is sent and the error has the cause',
  async (folder) => {
    const root = project(
      { '.git/index': 'damaged', '.gitignore': 'dump.sql', 'app/dump.sql': '' },
      { isRepository: true },
    );
    await expect(sentFrom(join(root, folder))).rejects.toThrow(/Nothing was sent.*index/);
  },
);

test('a repository that ignores all of its files sends none', async () => {
  expect(await sentFrom(project({ '.gitignore': '*', 'dump.sql': '' }, { isRepository: true }))).toEqual([]);
});

test('a folder that its repository ignores is sent when it is named', async () => {
  const root = project({ '.gitignore': 'data', 'data/a.csv': '' }, { isRepository: true });
  expect(await sentFrom(join(root, 'data'))).toEqual(['a.csv']);
});

test('files that tend to hold secrets are not sent, and examples of them are', async () => {
  const secret = ['.env', '.ENV.local', '.env-prod', 'prod.env', '.envrc', '.npmrc', '.netrc', 'id_ed25519'];
  const harmless = ['.env.example', '.env.local.sample', 'env.ts', 'example.env', 'id_ed25519.pub'];
  expect(
    await sentFrom(project(Object.fromEntries([...secret, ...harmless].map((name) => [name, ''])))),
  ).toEqual(harmless);
});
