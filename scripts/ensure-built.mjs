// Installs and builds whatever is missing or stale. It runs before anything is installed, so it imports no package.
import { spawnSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { SOURCES, stamp } from './stamps.mjs';

const [major, minor] = process.versions.node.split('.').map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Perdure needs Node 20.19 or later, and this is ${process.versions.node}.`);
  process.exit(1);
}

const INSTALLED = 'node_modules/.installed';
const installed = stamp(INSTALLED, ['package-lock.json']);
// npm says so when it has just installed, as it does in the clone that it makes of a git URL.
if (!installed.isCurrent && !process.argv.includes('--installed')) {
  // `install` keeps what the user has just installed by hand; `ci` replaces what an older stamp describes.
  const install = existsSync(INSTALLED) ? 'ci' : 'install --no-save';
  run(
    'Installing dependencies (this can take a few minutes, once)',
    `npm ${install} --include=dev --no-audit --no-fund`,
  );
  installed.record();
}
if (!stamp('dist/.built', SOURCES).isCurrent) run('Building', 'npm run --silent build');

function run(what, command) {
  console.error(`${what}…`);
  const { status } = spawnSync(command, { shell: true, stdio: ['ignore', 2, 2] });
  if (status === 0) return;
  console.error(`"${command}" failed; its own message is above.`);
  process.exit(status ?? 1);
}
