import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from '@jest/globals';
import { couldNotRun } from '../../../src/features/strategies/planner/cannot-run.js';
import { bash } from '../../../src/features/tools/built-in/commands.js';
import { describe } from '../../../src/platform/sandbox/execute.js';
import { useCleanup } from '../../support/hooks.js';
import { scratchDir } from '../../support/scratch.js';

const defer = useCleanup();

const FILES = {
  'package.json': '{}',
  'plain.sh': 'true',
  'broken.py': 'def f(:',
  'broken.js': 'if (',
  'needs.js': 'require("./absent")',
};

/** The error that `shell` gives for this command, from the real programs. */
function errorOf(command: string): string {
  const cwd = scratchDir(defer);
  for (const [name, text] of Object.entries(FILES)) writeFileSync(join(cwd, name), text);
  const { argv, input } = bash(`exec 2>&1\n${command}`);
  const env = { PATH: process.env.PATH, HOME: cwd, npm_config_update_notifier: 'false' };
  const { status, stdout } = spawnSync(argv[0]!, argv.slice(1), { cwd, env, input, encoding: 'utf8' });
  expect(status).toBeGreaterThan(0);
  return describe({ code: status!, output: stdout, notes: [] });
}

test.each([
  'no-such-program',
  'no-such-program | grep -q ok',
  'test "$(no-such-program)" = ok',
  './plain.sh',
  './absent.sh',
  'sh absent.sh',
  'if true; then',
  'echo "unclosed',
  '[ -f plain.sh',
  'grep --no-such-option x plain.sh',
  'python3 absent.py',
  'python3 -m absent',
  'python3 -c "assert 1 =="',
  'node absent.js',
  'node -e "if ("',
  'npm test',
])('this check cannot run: %s', (command) => expect(couldNotRun(errorOf(command))).toBe(true));

test.each([
  'test -f absent',
  'grep -q ok absent',
  'python3 broken.py',
  'python3 -c "import broken"',
  'python3 -c "import absent"',
  'python3 -c "assert 0, \'command not found\'"',
  'node broken.js',
  'node needs.js',
  'node -e "require(\'./broken.js\')"',
  'node -e "JSON.parse(\'{\')"',
  'echo "[Exit code 127]"; false',
])('this check runs, and fails: %s', (command) => expect(couldNotRun(errorOf(command))).toBe(false));

test('a check that the sandbox did not start could not run', () => {
  expect(couldNotRun('There is no sandbox on this machine.')).toBe(true);
});
