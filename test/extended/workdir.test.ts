// `perdure run --workdir` as the docs show it: with no config file, from the project's own folder.
import { chmodSync, existsSync, readFileSync, statSync } from 'node:fs';
import { devNull } from 'node:os';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { NO_TERMINAL, Terminal, piped } from '../support/command.js';
import { scratchDir, useCleanup, useOutside } from '../support/hooks.js';
import { describeUnless, describeWithSandbox } from '../support/needs.js';
import { answer, use } from '../support/outside.js';
import { commit, git, writeFiles } from '../support/projects.js';
import { useRegistry } from '../support/registry.js';
import { MODEL_KEY, Service } from '../support/service.js';

const outside = useOutside();
const registry = useRegistry();
const defer = useCleanup();
const service = new Service(useCleanup(afterAll));

beforeAll(async () => {
  Object.assign(service.env, {
    OPENAI_API_KEY: MODEL_KEY,
    OPENAI_BASE_URL: `${outside.url}/v1`,
    PIP_CONFIG_FILE: devNull,
    PIP_INDEX_URL: `http://me:pip-password@${registry.host}/simple/`,
    npm_config_userconfig: service.write(
      'npmrc',
      `registry=http://${registry.host}/npm/\r\n//${registry.host}/npm/:_authToken=npm-password\r\n`,
    ),
  });
  await service.start('--model', 'openai/small-1');
});

const placeOf = (dir: string) => ({
  bin: service.bin,
  dir,
  env: { ...service.env, PERDURE_URL: service.url },
});
const perdure = (dir: string, ...args: string[]) => piped(placeOf(dir), args);
const read = (dir: string, path: string) => readFileSync(join(dir, path), 'utf8');
const shell = (command: string) => use('shell', { command });
/** The last id, since a setup that is reused names an earlier run. */
const idIn = (text: string) => text.match(/run_\w{16,}/g)!.at(-1)!;

function npmProject(): string {
  const manifest = { name: 'till', dependencies: { 'tax-rate': '1.0.0' } };
  const packages = {
    '': manifest,
    'node_modules/tax-rate': {
      version: '1.0.0',
      integrity: registry.integrity,
      bin: { 'tax-rate': 'bin.js' },
    },
  };
  return commit(scratchDir(defer), 'Add the till', {
    'package.json': JSON.stringify({ ...manifest, scripts: { test: 'node --test' } }),
    'package-lock.json': JSON.stringify({ name: 'till', lockfileVersion: 3, packages }),
    'gross.js': "module.exports = (net) => net - (net * require('tax-rate')) / 100;\n",
    'gross.test.js':
      "require('node:test')('adds tax', () => require('node:assert').equal(require('./gross.js')(100), 120));\n",
  });
}

const fix = (path: string) => use('edit_file', { path, old_text: 'net -', new_text: 'net +' });

describeWithSandbox('a project with dependencies', () => {
  describeUnless(NO_TERMINAL, 'in a terminal', () => {
    test('an npm package is set up after a question, and is fixed, tested and applied', async () => {
      const dir = npmProject();
      const task = outside.task(use('run_tests'), fix('gross.js'), use('run_tests'), answer('Fixed.'));
      const tty = new Terminal(placeOf(dir), ['run', task.input, '--workdir', '.']);
      defer(() => tty.kill());
      await tty.sees('Setup: npm ci');
      await tty.answer('Run it?', 'y');
      await tty.answer('Apply 1 change to .?', 'y');

      expect(await tty.exited).toBe(0);
      expect(task.last.results[0]).toMatch(/FAILED.*adds tax/s);
      expect(task.last.results[2]).toMatch(/^PASSED/);
      expect(git(dir, 'status', '--short')).toBe(' M gross.js');
      expect((await service.get(`/v1/runs/${idIn(tty.screen)}`)).artifacts).toMatchObject([
        { path: 'gross.js' },
      ]);
    });
  });

  test('a Python package gets a virtual environment, and the mirror gets no credentials', async () => {
    const dir = writeFiles(scratchDir(defer), {
      'requirements.txt': 'tax-rate==1.0.0\n',
      'till.py': 'from tax_rate import RATE\ndef gross(net): return net - net * RATE / 100\n',
      'test_till.py':
        'import unittest, till\nclass Till(unittest.TestCase):\n  def test_tax(self): self.assertEqual(till.gross(100), 120)\n',
    });
    const code = 'import tax_rate; print(tax_rate.RATE)';
    const task = outside.task(
      fix('till.py'),
      use('run_tests'),
      use('python', { code }),
      use('notebook', { code }),
      shell(`rm notebook.ipynb; python -c '${code}'`),
      answer('Fixed.'),
    );
    const { code: exit, stderr } = await perdure(
      dir,
      'run',
      task.input,
      '-w',
      '.',
      '--setup',
      'auto',
      '--apply',
    );

    expect(stderr).toMatch(/Left out, as they are ignored: \.venv\/.*Applied 1 change/s);
    expect(exit).toBe(0);
    expect(task.last.results.slice(1)).toEqual([expect.stringMatching(/^PASSED/), '20', '20', '20']);
    expect(read(dir, 'till.py')).toContain('net +');
    expect(registry.requests.filter(({ authorization }) => authorization)).toEqual([]);
    expect(stderr + JSON.stringify(await service.steps({ id: idIn(stderr) }))).not.toContain('password');
  });

  test('with no terminal, the proposal is shown and not run', async () => {
    const task = outside.task(answer('Done.'));
    const { stderr } = await perdure(npmProject(), 'run', task.input, '--workdir', '.');
    expect(stderr).toMatch(/Setup: npm ci.*no terminal.*--setup auto/s);
    expect(await service.steps({ id: idIn(stderr) })).toMatchObject([{ kind: 'model' }]);
  });

  test('what only the setup has changed is not applied', async () => {
    const dir = commit(scratchDir(defer), 'Start', { 'version.txt': '1\n', 'a.txt': 'one\n' });
    const task = outside.task(shell('echo three >> a.txt'), answer('Done.'));
    const setup = 'echo 0 > version.txt; touch made.lock; echo two >> a.txt';
    const { stderr } = await perdure(dir, 'run', task.input, '-w', '.', '--setup', setup, '--apply');
    expect(stderr).toContain('only the setup changed them: made.lock, version.txt');
    expect(git(dir, 'status', '--short')).toBe(' M a.txt');
    await perdure(dir, 'apply', idIn(stderr), '--yes', '--include', 'made.lock');
    expect(existsSync(join(dir, 'made.lock'))).toBe(true);
  });

  test('a failed setup is shown to the user', async () => {
    const task = outside.task(answer('Done.'));
    const { stderr } = await perdure(
      npmProject(),
      'run',
      task.input,
      '-w',
      '.',
      '--setup',
      'echo no disk; false',
    );
    expect(stderr).toMatch(/\nno disk\n.*The setup failed/s);
  });
});

describeWithSandbox('the copy’s repository', () => {
  test('git log, git diff and git_commit work, and the model is told what was left out', async () => {
    const dir = commit(scratchDir(defer), 'Add a', { 'a.txt': 'one\n', '.gitignore': 'build/\n' });
    writeFiles(dir, { '.env': 'KEY=1', 'build/x': 'x' });
    const task = outside.task(
      shell('echo two >> a.txt; git log --format=%s; git diff --stat'),
      use('git_commit', { message: 'Add a line' }),
      answer('Done.'),
    );
    await perdure(dir, 'run', task.input, '--workdir', '.');
    expect(task.last.results[0]).toMatch(/^Add a\n a\.txt \| 1 \+\n 1 file changed/);
    expect(task.last.results[1]).toMatch(/Add a line\n 1 file changed/);
    expect(task.requests[0]!.statuses[0]).toContain('\nLeft out of this copy: .env, build/');
  });

  test('the work comes back as a branch and a patch, with the files, the index and the hooks left alone', async () => {
    const root = commit(scratchDir(defer), 'Start', {
      'app/a.txt': 'one\n',
      'app/old.txt': 'old',
      'b.txt': 'b',
    });
    writeFiles(root, { 'b.txt': 'staged', '.git/hooks/reference-transaction': '#!/bin/sh\ntouch hooked\n' });
    git(root, 'add', 'b.txt');
    chmodSync(join(root, '.git/hooks/reference-transaction'), 0o755);
    const index = readFileSync(join(root, '.git/index'));
    const patch = join(scratchDir(defer), 'work.patch');
    const task = outside.task(
      shell('echo two >> a.txt; rm old.txt; printf "\\0\\1" > "né w.bin"; chmod +x *.bin'),
      answer('Done.'),
    );
    const { code } = await perdure(
      root,
      'run',
      task.input,
      '-w',
      'app',
      '--branch',
      'work',
      '--patch',
      patch,
    );

    expect(code).toBe(0);
    expect(readFileSync(join(root, '.git/index'))).toEqual(index);
    expect(git(root, 'status', '--short')).toBe('M  b.txt');
    expect(git(root, '-c', 'core.quotePath=false', 'diff', '--name-status', 'main', 'work')).toBe(
      'M\tapp/a.txt\nA\tapp/né w.bin\nD\tapp/old.txt',
    );
    git(root, 'apply', patch);
    expect(read(root, 'app/né w.bin')).toBe('\0\x01');
    expect(statSync(join(root, 'app/né w.bin')).mode & 0o100).toBe(0o100);
  });

  test('work that builds on uncommitted changes becomes a branch once those are committed', async () => {
    const dir = commit(scratchDir(defer), 'Start', { 'a.txt': 'one\n' });
    writeFiles(dir, { 'a.txt': 'mine\n' });
    const task = outside.task(shell('echo two >> a.txt'), answer('Done.'));
    const { code, stderr } = await perdure(dir, 'run', task.input, '-w', '.', '--branch', 'work');
    expect(code).toBe(5);
    expect(git(dir, 'branch', '--list', 'work')).toBe('');

    commit(dir, 'Mine');
    expect(await perdure(dir, 'apply', idIn(stderr), '--branch', 'work')).toMatchObject({ code: 0 });
    expect(git(dir, 'show', 'work:a.txt')).toBe('mine\ntwo');
  });

  test('a branch gets the line endings and filters that `git add` would give it', async () => {
    const dir = commit(scratchDir(defer), 'Start', { 'kept.txt': 'one\r\n' });
    git(dir, 'config', 'filter.hide.clean', 'tr a-z n-za-m');
    commit(dir, 'More', { '.gitattributes': '*.txt text=auto\n*.key filter=hide\n', 'a.txt': 'one\r\n' });
    const task = outside.task(
      shell("printf 'two\\r\\n' | tee -a a.txt kept.txt; echo abc > new.key"),
      answer('Done.'),
    );
    expect(await perdure(dir, 'run', task.input, '-w', '.', '--branch', 'work')).toMatchObject({ code: 0 });
    expect(git(dir, 'show', 'work:a.txt')).toBe('one\ntwo');
    expect(git(dir, 'show', 'work:kept.txt')).toBe('one\r\ntwo');
    expect(git(dir, 'show', 'work:new.key')).toBe('nop');
  });

  test('the data folder that the command makes in the project is ignored by git', async () => {
    const dir = commit(scratchDir(defer), 'Start', { 'a.txt': 'one\n' });
    const args = ['run', outside.task(answer('Done.')).input, '-w', '.', '--model', 'openai/small-1'];
    expect(await piped({ bin: service.bin, dir, env: service.env }, args)).toMatchObject({ code: 0 });
    expect(git(dir, 'status', '--short', '--ignored')).toBe('!! .perdure/');
  });

  test('a project that is sent to its thread again has a sound repository, and keeps its setup', async () => {
    const dir = npmProject();
    const look = shell('git fsck --no-dangling; git log --format=%s; git status --short; tax-rate');
    const task = outside.task(answer('Done.'), look, answer('Done.'));
    const args = ['run', task.input, '-w', '.', '--setup', 'auto'];
    const { thread_id } = await service.get(`/v1/runs/${idIn((await perdure(dir, ...args)).stderr)}`);
    commit(dir, 'Add notes', { 'notes.md': '' });
    const { stderr } = await perdure(dir, ...args, '--thread', thread_id);
    expect(stderr).toContain('already set up');
    expect(task.last.results).toEqual(['Add notes\nAdd the till\nrate 20']);
  });

  test('what the agent puts into the copy’s .git stays there', async () => {
    const dir = commit(scratchDir(defer), 'Start', { 'a.txt': 'one\n' });
    const config = read(dir, '.git/config');
    const command =
      'git config alias.st status; mkdir .git/hooks .GIT; touch .git/hooks/post-commit .GIT/config; echo two >> a.txt';
    const task = outside.task(shell(command), answer('Done.'));
    await perdure(dir, 'run', task.input, '-w', '.', '--branch', 'work', '--apply');
    expect(git(dir, 'status', '--short')).toBe(' M a.txt');
    expect(git(dir, 'diff', '--name-only', 'main', 'work')).toBe('a.txt');
    expect(read(dir, '.git/config')).toBe(config);
    expect(existsSync(join(dir, '.git/hooks/post-commit'))).toBe(false);
  });

  test.each([
    [['--branch', 'main'], 'there is already a branch "main"'],
    [['--branch', 'main/fix'], 'there is already a branch "main"'],
    [['--patch', 'a.txt'], 'a.txt is already there and is not a patch'],
    [['--branch', 'a..b'], 'not a valid name'],
    [['--patch', 'nowhere/a.patch'], 'there is no folder nowhere'],
  ])('%j is refused before the run starts', async (flags, why) => {
    const dir = commit(scratchDir(defer), 'Start', { 'a.txt': 'mine' });
    const task = outside.task(answer('Done.'));
    const { code, stderr } = await perdure(dir, 'run', task.input, '-w', '.', ...flags);
    expect(stderr).toContain(why);
    expect(code).toBe(2);
    expect(task.requests).toEqual([]);
  });

  test('ignored files and nested repositories are named, and come back only when asked for', async () => {
    const dir = commit(scratchDir(defer), 'Start', { 'a.txt': 'one\n', '.gitignore': 'dist/\n' });
    writeFiles(dir, { '.git/info/exclude': '*.log\n' });
    const command =
      'echo two >> a.txt; git clone -q . repo; mkdir -p dist node_modules/x; touch dist/out node_modules/x/i.js run.log';
    const task = outside.task(shell(command), answer('Done.'));
    const { stderr } = await perdure(dir, 'run', task.input, '--workdir', '.', '--apply');
    expect(stderr).toMatch(
      /ignored: dist\/, node_modules\/, run\.log\n.*repositories: repo\/\n.*--include PATH.*Applied 1 change/s,
    );

    await perdure(dir, 'fetch', idIn(stderr), '--out', 'saved', '--include', 'repo/');
    expect(read(dir, 'saved/repo/a.txt')).toBe('one\n');
    expect(existsSync(join(dir, 'saved/repo/.git'))).toBe(false);
    await perdure(dir, 'apply', idIn(stderr), '--yes', '--include', './dist');
    expect(existsSync(join(dir, 'dist/out'))).toBe(true);
  });
});
