import { execFileSync } from 'node:child_process';
import { chmodSync, existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { describe, expect, test } from '@jest/globals';
import { Environment } from '../../../src/domain/environment.js';
import { execute } from '../../../src/platform/sandbox/execute.js';
import { findPython } from '../../../src/platform/sandbox/host.js';
import { Sandboxes } from '../../../src/platform/sandbox/sandboxes.js';
import { SandboxSettings } from '../../../src/platform/sandbox/settings.js';
import { findSystemFiles } from '../../../src/platform/sandbox/system-files.js';
import { scratchDir, useCleanup } from '../../support/hooks.js';
import { describeWithSandbox } from '../../support/needs.js';

const defer = useCleanup();
const env = { PATH: process.env.PATH };

describe('of the host’s system files, the sandbox is shown', () => {
  function systemWith(modes: Record<string, number>) {
    const root = scratchDir(defer);
    for (const [path, mode] of Object.entries(modes)) {
      mkdirSync(dirname(join(root, path)), { recursive: true });
      writeFileSync(join(root, path), '');
      chmodSync(join(root, path), mode);
      for (let dir = dirname(path); dir !== '.'; dir = dirname(dir)) chmodSync(join(root, dir), 0o755);
    }
    const found = findSystemFiles(root);
    const within = (paths: string[]) => paths.map((path) => relative(root, path));
    return { shown: within(found.shown), private: within(found.private) };
  }

  test.each([
    ['etc/libreoffice/registry/main.xcd', 'etc/libreoffice'],
    ['etc/ImageMagick-7/policy.xml', 'etc/ImageMagick-7'],
    ['var/lib/texmf/web2c/pdftex/pdflatex.fmt', 'var/lib/texmf'],
    ['etc/php/8.2/cli/conf.d/20-json.ini', 'etc/php/8.2/cli/conf.d'],
  ])('%s', (path, folder) => {
    expect(systemWith({ [path]: 0o644 }).shown).toEqual([folder]);
  });

  test.each([
    'pip.conf',
    'npmrc',
    'gitconfig',
    'environment',
    'maven/settings.xml',
    'R/Renviron.site',
    'ssl/private/a.key',
  ])('nothing of /etc/%s, even if every user may read it', (path) => {
    expect(systemWith({ [`etc/${path}`]: 0o644 }).shown).toEqual([]);
  });

  test('no file that is kept from other users, even within a program’s folder', () => {
    const password = 'etc/java-17-openjdk/management/jmxremote.password';
    expect(systemWith({ [password]: 0o600, 'etc/matplotlibrc': 0o640 })).toEqual({
      shown: ['etc/java-17-openjdk'],
      private: [password],
    });
  });
});

test.each(['/', '/etc', '/etc/../etc', '/proc/1', '/workspace', 'opt/tool'])(
  'sandbox.expose refuses %s',
  (path) => {
    expect(SandboxSettings.safeParse({ expose: [path] }).success).toBe(false);
  },
);

describeWithSandbox('a command in the sandbox', () => {
  async function run(command: string, settings: object = {}, mode = 'build'): Promise<string> {
    const dataDir = scratchDir(defer);
    const sandboxes = new Sandboxes(SandboxSettings.parse(settings), { env, dataDir, secretFiles: [] });
    const sandbox = await sandboxes.start(join(dataDir, 'one'), Environment.parse({ mode }));
    defer(() => sandbox.close());
    return (await execute(sandbox, { argv: ['bash', '-c', command] })).output.trim();
  }

  test.each(['build', 'build-unsafe'])(
    'finds `python` in the mode %s, also by a script’s first line',
    async (mode) => {
      const script = `printf '#!/usr/bin/env python\\nprint(6 * 7)' > a; chmod +x a; ./a`;
      expect(await run(script, {}, mode)).toBe('42');
    },
  );

  test('gets the configured virtualenv by each name of Python and pip', async () => {
    const python = join(scratchDir(defer), 'my env');
    const { executable } = await findPython(undefined, env);
    execFileSync(executable, ['-m', 'venv', '--without-pip', python]);
    const where = 'import sys; print(sys.prefix)';
    const site = execFileSync(join(python, 'bin/python'), [
      '-c',
      'import site; print(site.getsitepackages()[0])',
    ]);
    writeFileSync(join(String(site).trim(), 'pip.py'), where);
    const output = await run(`python -c '${where}'; python3 -c '${where}'; pip; pip3`, { python });
    expect(output.split('\n')).toEqual(Array(4).fill(python));
  });

  test('can install an npm package globally, and require it', async () => {
    const made = `mkdir p; echo '{"name":"answer","version":"1.0.0"}' > p/package.json; echo 'module.exports = "found"' > p/index.js`;
    const installed = 'npm install -g --offline --silent --no-audit ./p';
    expect(await run(`${made}; ${installed}; node -p 'require("answer")'`)).toBe('found');
  });

  test('has its scratch space at /var/tmp too', async () => {
    expect(await run('echo kept > /var/tmp/a; cat /tmp/a')).toBe('kept');
  });

  test('sees a path under sandbox.expose', async () => {
    const path = ['/etc/shells', '/etc/profile'].find((each) => existsSync(each))!;
    const command = `test -e ${path} && echo seen || echo absent`;
    expect(await run(command)).toBe('absent');
    expect(await run(command, { expose: [path] })).toBe('seen');
  });

  test('is refused with the cause if a path under sandbox.expose is missing', async () => {
    await expect(run('true', { expose: ['/opt/no-such-tool'] })).rejects.toThrow(
      /names \/opt\/no-such-tool, which does not exist/,
    );
  });
});
