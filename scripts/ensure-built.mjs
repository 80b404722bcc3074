// Installs and builds whatever is missing or stale. It runs before anything is installed, so it imports no package.
// With `--to-run` it leaves out the types, which a start does not need and which take longest.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { stamp, stampOfStage } from './stamps.mjs';

const [major, minor] = process.versions.node.split('.').map(Number);
if (major < 20 || (major === 20 && minor < 19)) {
  console.error(`Perdure needs Node 20.19 or later, and this is ${process.versions.node}.`);
  process.exit(1);
}

// The install below runs this script again, as `prepare`. The outer run knows how much needs building.
if (process.env.PERDURE_IS_INSTALLING) process.exit(0);
// npm 10, which comes with Node 22, runs `prepare` even for `npm pack --ignore-scripts`.
if (process.argv.includes('--installed') && process.env.npm_config_ignore_scripts === 'true') process.exit(0);

const PROGRESS_INTERVAL_S = 10;
const isToRun = process.argv.includes('--to-run');
const INSTALLED = 'node_modules/.installed';
const installed = stamp(INSTALLED, ['package-lock.json']);
// npm says so when it has just installed, as it does in the clone that it makes of a git URL.
if (!installed.isCurrent && !process.argv.includes('--installed')) {
  // `install` keeps what the user has just installed by hand; `ci` replaces what an older stamp describes.
  const install = existsSync(INSTALLED) ? 'ci' : 'install --no-save';
  console.error(
    'Installing dependencies, once. If SQLite’s driver has to be compiled, this takes a few minutes…',
  );
  const startedAt = Date.now();
  const ticker = setInterval(
    () => console.error(`  Still installing (${Math.round((Date.now() - startedAt) / 1000)} s)`),
    PROGRESS_INTERVAL_S * 1000,
  );
  await run(`npm ${install} --include=dev --prefer-offline --no-audit --no-fund --no-progress`, {
    PERDURE_IS_INSTALLING: '1',
  });
  clearInterval(ticker);
  installed.record();
}
for (const stage of isToRun ? ['code'] : ['code', 'types']) {
  if (stampOfStage(stage).isCurrent) continue;
  console.error(`Building the ${stage}…`);
  await run(`node scripts/build.mjs --only ${stage}${isToRun ? ' --fetch-temporal' : ''}`);
}

async function run(command, variables) {
  const child = spawn(command, {
    shell: true,
    stdio: ['ignore', 2, 2],
    env: { ...process.env, ...variables },
  });
  const [status] = await once(child, 'exit');
  if (status === 0) return;
  console.error(`"${command}" failed; its own message is above.`);
  process.exit(status ?? 1);
}
