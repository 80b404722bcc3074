// Measures starting and installing: `npm run bench:start -- [--against FOLDER] [--clone]`.
// The two builds take turns, so that whatever else the machine does weighs on both.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, lstatSync, mkdtempSync, readFileSync, readdirSync, rmSync } from 'node:fs';
import { loadavg, tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { Command, InvalidArgumentError } from 'commander';
import { wholeNumber } from './support/installation.mjs';
import { printTable, report } from './support/report.mjs';
import { BARE_ENV, HARDWARE, quantile } from './support/service.mjs';

const SQLITE_DRIVER = 'node_modules/better-sqlite3/build/Release/better_sqlite3.node';
const NOT_IN_A_CLONE = ['node_modules', 'dist', '.git', '.perdure', '.env'];
const TICKS_A_SECOND = 100;

const flags = new Command('npm run bench:start --')
  .option('--against <folder>', 'another checkout to compare with, installed and built', builtCheckout)
  .option('--rounds <n>', 'how often each build is started', wholeNumber, 7)
  .option('--no-install', 'leave out the production install')
  .option('--clone', 'also time `npm start` in a fresh copy of each checkout')
  .parse()
  .opts();
const builds = [resolve('.'), ...(flags.against ? [flags.against] : [])];

const scratch = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
const newFolder = () => mkdtempSync(join(scratch, 'each-'));
try {
  await measureStarts();
  if (flags.install) measureInstalls();
  if (flags.clone) await measureClones();
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
console.log(`${HARDWARE}, load ${loadavg()[1].toFixed(1)} over the last five minutes`);
process.exit(printTable() ? 0 : 1);

function builtCheckout(folder) {
  if (!existsSync(join(folder, 'dist/src/cli/main.js')))
    throw new InvalidArgumentError('It has no dist/src/cli/main.js. Run `npm ci` there.');
  return resolve(folder);
}

/** Reports this build's figure, the other's, and their ratio. */
function compare(measure, [own, other], { atMost, ratioAtMost } = {}) {
  report(measure, own, { atMost });
  if (other === undefined) return;
  report(`${measure}, the other build`, other);
  report(`${measure}, as a ratio`, own / other, { atMost: ratioAtMost });
}

/** Each start has an empty data folder and no config, so it makes both databases and serves the demo. */
async function measureStarts() {
  const starts = builds.map(() => []);
  // The first round only warms the disk's cache.
  for (let round = 0; round <= flags.rounds; round++) {
    for (const [index, build] of builds.entries()) {
      const args = [join(build, 'dist/src/cli/main.js'), 'serve', '--port', '0'];
      const start = await untilLink(process.execPath, args, { cwd: newFolder(), env: BARE_ENV });
      if (round > 0) starts[index].push(start);
    }
  }
  const medians = (key) =>
    starts.map((each) =>
      quantile(
        each.map((start) => start[key]),
        0.5,
      ),
    );
  compare('start to ready (s)', medians('seconds'), { ratioAtMost: 0.6 });
  compare('start to ready (CPU s)', medians('cpuSeconds'));
}

/** No install script runs, so neither side has SQLite's compiled driver. */
function measureInstalls() {
  const installs = builds.map((build) => {
    const cwd = newFolder();
    for (const file of ['package.json', 'package-lock.json']) cpSync(join(build, file), join(cwd, file));
    execFileSync('npm', ['ci', '--omit=dev', '--ignore-scripts', '--prefer-offline', '--silent'], { cwd });
    const { packages } = JSON.parse(readFileSync(join(cwd, 'package-lock.json'), 'utf8'));
    const required = Object.entries(packages).filter(
      ([path, { dev, optional, devOptional }]) => path && !dev && !optional && !devOptional,
    );
    const bytes = bytesUnder(join(cwd, 'node_modules')) + bytesUnder(join(build, 'dist'));
    rmSync(cwd, { recursive: true });
    return { count: required.length, megabytes: bytes / 1e6 };
  });
  const each = (key) => installs.map((install) => install[key]);
  compare('production install (required packages)', each('count'), { atMost: 350 });
  compare('production install (MB)', each('megabytes'), { ratioAtMost: 0.7 });
}

function bytesUnder(path) {
  const stats = lstatSync(path);
  if (!stats.isDirectory()) return stats.size;
  return readdirSync(path).reduce((sum, name) => sum + bytesUnder(join(path, name)), 0);
}

/** Runs what `npm start` runs, but copies this checkout's SQLite driver into the clone in place of compiling one. */
async function measureClones() {
  const clones = [];
  for (const build of builds) {
    const cwd = newFolder();
    cpSync(build, cwd, { recursive: true, filter: (path) => !NOT_IN_A_CLONE.includes(basename(path)) });
    const env = {
      ...process.env,
      DRIVER: resolve(SQLITE_DRIVER),
      // An empty cache, so that Temporal is fetched.
      XDG_CACHE_HOME: newFolder(),
      npm_config_script_shell: resolve('bench/support/shell-without-compiler.sh'),
    };
    clones.push(await untilLink('npm', ['start', '--silent', '--', '--port', '0'], { cwd, env }, true));
    rmSync(cwd, { recursive: true, force: true, maxRetries: 5 });
  }
  const each = (key) => clones.map((clone) => clone[key]);
  compare('fresh clone to the link (s)', each('seconds'), { ratioAtMost: 0.6 });
  compare('fresh clone to the link (CPU s)', each('cpuSeconds'));
  compare('fresh clone, longest silence (s)', each('longestSilence'));
}

/** Runs a command until it prints the service's address, and then stops it. */
async function untilLink(program, args, options, showsOutput = false) {
  const startedAt = performance.now();
  const elapsed = () => (performance.now() - startedAt) / 1000;
  const child = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  const closed = once(child, 'close');
  const [times, lines] = [[0], []];
  createInterface(child.stderr).on('line', (line) => {
    times.push(elapsed());
    lines.push(line);
    if (showsOutput) console.error(`${elapsed().toFixed(1).padStart(6)} s  ${line.slice(0, 100)}`);
  });
  try {
    for await (const line of createInterface(child.stdout)) {
      if (!line.includes('http://')) continue;
      times.push(elapsed());
      const longestSilence = Math.max(...times.slice(1).map((time, index) => time - times[index]));
      return { seconds: times.at(-1), cpuSeconds: cpuSecondsOf(child.pid), longestSilence };
    }
    throw new Error([`${program} ${args.join(' ')} ended without a link:`, ...lines].join('\n'));
  } finally {
    child.stdout.resume();
    child.kill();
    await closed;
  }
}

/** The CPU time of a process and of all that it has started, ended or not. Only Linux tells. */
function cpuSecondsOf(root) {
  if (process.platform !== 'linux') return NaN;
  const processes = readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      try {
        const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ').at(-1).split(' ').map(Number);
        const ticks = fields.slice(11, 15).reduce((sum, each) => sum + each);
        return [{ pid: Number(pid), parent: fields[1], ticks }];
      } catch {
        // It has ended meanwhile.
        return [];
      }
    });
  const ticksOf = ({ pid, ticks }) =>
    processes.filter(({ parent }) => parent === pid).reduce((sum, child) => sum + ticksOf(child), ticks);
  return ticksOf(processes.find(({ pid }) => pid === root)) / TICKS_A_SECOND;
}
