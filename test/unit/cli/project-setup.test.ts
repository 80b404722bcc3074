// The setup that `--workdir` proposes, and the mirrors that it gets.
import { devNull } from 'node:os';
import { expect, test } from '@jest/globals';
import { mirrorsFor } from '../../../src/cli/project/mirrors.js';
import { proposeSetup } from '../../../src/cli/project/propose.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { writeFiles } from '../../support/projects.js';

const defer = useCleanup();

const propose = (files: Record<string, string>) =>
  proposeSetup(Object.entries(files).map(([path, text]) => ({ path, content: new Blob([text]) })));
const node = (more = {}) => ({ 'package.json': JSON.stringify({ dependencies: { a: '1' }, ...more }) });
const PROJECT = '[project]\nname = "a"\n';

test.each<[Record<string, string>, string | undefined]>([
  [{ 'package.json': '{}' }, undefined],
  [{ 'package.json': `\uFEFF${node()['package.json']}` }, 'npm install --no-package-lock'],
  [{ ...node(), 'package-lock.json': '' }, 'npm ci'],
  [{ ...node({ packageManager: 'npm@10.1.0' }), 'package-lock.json': '', 'yarn.lock': '' }, 'npm ci'],
  [
    { ...node({ packageManager: 'pnpm@9.1.0; reboot' }), 'pnpm-lock.yaml': '' },
    'npm install -g pnpm@9.1.0 && pnpm install --frozen-lockfile',
  ],
  [{ ...node(), 'yarn.lock': '' }, 'npm install -g yarn@1 && yarn install --frozen-lockfile'],
  [{ 'pyproject.toml': '[tool.ruff]\n' }, undefined],
  [
    {
      'Requirements.txt': '',
      'requirements-test.txt': '',
      'requirements-dev.txt': '',
      'docs/requirements.txt': '',
    },
    'pip install --no-compile -r Requirements.txt -r requirements-test.txt',
  ],
  [{ 'setup.py': '', 'tests/test_a.py': 'def test_a(): pass' }, 'pip install --no-compile -e . pytest'],
  [
    {
      'pyproject.toml': `\uFEFF${PROJECT}[project.optional-dependencies]\r\ntest = ["a"]\r\ndocs = ["b"]\r\n`,
    },
    "pip install --no-compile -e '.[test]'",
  ],
  [
    {
      'pyproject.toml': `${PROJECT}[dependency-groups]\ndev = ["a>=1; os_name != 'nt'", {include-group = "more"}]\nmore = ["b<2", {include-group = "dev"}]`,
    },
    `pip install --no-compile -e . 'a>=1; os_name != '"'"'nt'"'"'' 'b<2'`,
  ],
  [
    { ...node(), 'go.mod': 'require a v1.0.0' },
    'npm install --no-package-lock && go mod download -modcacherw',
  ],
])('%j gets: %s', async (files, command) => {
  expect((await propose(files))?.command).toBe(command);
});

test.each([
  [{ prepare: 'tsc' }, true],
  [{ prepare: 'husky', build: 'tsc' }, false],
])('with the scripts %j, the result depends on every file: %s', async (scripts, buildsSources) => {
  expect(await propose(node({ scripts }))).toMatchObject({ buildsSources });
});

test.each(['package.json', 'pyproject.toml'])('a broken %s is named', async (name) => {
  await expect(propose({ [name]: '{ oops' })).rejects.toThrow(`${name} cannot be read`);
});

test('the user’s mirrors are taken without their credentials', async () => {
  const HOME = writeFiles(scratchDir(defer), {
    '.npmrc':
      '\uFEFFregistry = "http://localhost:4873/"\r\n; registry=http://127.0.0.1:1/\r\n_authToken=secret\r\n',
    '.config/pip/pip.conf': '[global]\nindex-url = https://me:secret@127.0.0.1:3141/simple/?token=secret\n',
  });
  const mirrors = await mirrorsFor('npm ci && pip install .', scratchDir(defer), { HOME });
  expect(mirrors).toMatchObject({
    hosts: ['127.0.0.1:4873', '127.0.0.1:3141'],
    env: { NPM_CONFIG_REGISTRY: 'http://127.0.0.1:4873/', PIP_INDEX_URL: 'https://127.0.0.1:3141/simple/' },
  });
  expect(JSON.stringify(mirrors)).not.toContain('secret');
});

test('a project’s own .npmrc cannot open an address on the user’s machine', async () => {
  const root = writeFiles(scratchDir(defer), { '.npmrc': 'registry=http://localhost:4873/' });
  const env = { HOME: scratchDir(defer), PIP_CONFIG_FILE: devNull };
  expect((await mirrorsFor('npm ci', root, env)).hosts).toEqual([]);
});
