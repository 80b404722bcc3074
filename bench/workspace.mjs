// What a workspace of 10,000 files adds to a tool call. Run with `npm run bench:workspace`.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  appendFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  rmSync,
  statSync,
  writeFileSync,
} from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Environment } from '../dist/src/domain/environment.js';
import { execute } from '../dist/src/platform/sandbox/execute.js';
import { Sandboxes } from '../dist/src/platform/sandbox/sandboxes.js';
import { SandboxSettings } from '../dist/src/platform/sandbox/settings.js';
import { Blobs } from '../dist/src/platform/store/blobs.js';
import { restoreFolder } from '../dist/src/platform/workspace/restore.js';
import { scanFolder } from '../dist/src/platform/workspace/scan.js';

const FILES = 10_000;
const REPEATS = 21;
const SHAPES = {
  '100 folders of 100': (n) => `pkg${Math.floor(n / 100)}/file${n}.txt`,
  '1,000 folders of 10, three deep': (n) =>
    `${String(n).padStart(4, '0').slice(0, 3).split('').join('/')}/file${n}.txt`,
  'one folder': (n) => `file${n}.txt`,
};

const root = mkdtempSync(join(tmpdir(), 'perdure-bench-'));
const environment = Environment.parse({});
const env = { PATH: process.env.PATH, GIT_CONFIG_GLOBAL: '/dev/null' };
const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
const round = (value) => Number(value.toFixed(1));

async function timeMs(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

function bytesUnder(dir) {
  const stats = readdirSync(dir, { recursive: true }).map((name) => statSync(join(dir, name)));
  return stats.reduce((sum, each) => sum + (each.isFile() ? each.size : 0), 0);
}

const runBare = (program, args, cwd) => once(spawn(program, args, { cwd, env, stdio: 'ignore' }), 'exit');

async function measureShape(shape, pathOf, index) {
  const [dir, blobDir, gitDir, copy] = ['box/workspace', 'blobs', 'git', 'copy'].map((name) =>
    join(root, `${index}`, name),
  );
  for (let n = 0; n < FILES; n++) {
    mkdirSync(dirname(join(dir, pathOf(n))), { recursive: true });
    writeFileSync(join(dir, pathOf(n)), `file ${n}\n`.repeat(100));
  }
  // Git's folder is kept outside, so that both look at the same 10,000 files.
  const git = [
    '--git-dir',
    gitDir,
    '--work-tree',
    dir,
    '-c',
    'user.name=b',
    '-c',
    'user.email=b@localhost',
    '-c',
    'gc.auto=0',
  ];
  // Git rereads files that are as new as its index, to the second.
  await sleep(1100);
  for (const args of [
    ['init', '-q'],
    ['add', '-A'],
    ['commit', '-qm', 'all'],
  ])
    execFileSync('git', [...git, ...args], { cwd: dir, env });

  const blobs = new Blobs(blobDir);
  let known;
  const snapshot = async () => ({ root: known } = await scanFolder(blobs, dir, { ...environment, known }));
  const firstMs = await timeMs(snapshot);
  const before = bytesUnder(blobDir);
  const [ours, gits] = [[], []];
  for (let n = 0; n < REPEATS; n++) {
    appendFileSync(join(dir, pathOf(n * 431)), 'changed\n');
    gits.push(await timeMs(() => runBare('git', [...git, 'status', '--porcelain'], dir)));
    ours.push(await timeMs(snapshot));
  }
  mkdirSync(copy);
  return {
    shape,
    'snapshot ms': round(median(ours)),
    'git status ms': round(median(gits)),
    ratio: round(median(ours) / median(gits)),
    'stored KB': round((bytesUnder(blobDir) - before) / REPEATS / 1000),
    'first snapshot s': round(firstMs / 1000),
    'full restore s': round(
      (await timeMs(() => restoreFolder(blobs, copy, known.entry.hash, { trash: root }))) / 1000,
    ),
  };
}

async function measureSandbox() {
  const sandboxes = new Sandboxes(SandboxSettings.parse({}), {
    env: process.env,
    dataDir: root,
    secretFiles: [],
  });
  const [starts, inside, bare] = [[], [], []];
  for (let n = 0; n < REPEATS; n++) {
    let sandbox;
    starts.push(
      await timeMs(async () => (sandbox = await sandboxes.start(join(root, '0', 'box'), environment))),
    );
    inside.push(await timeMs(() => execute(sandbox, { argv: ['true'] })));
    bare.push(await timeMs(() => runBare('true', [], root)));
    await sandbox.close();
  }
  return {
    'sandboxed true ms': round(median(inside)),
    'bare true ms': round(median(bare)),
    'start of a sandbox ms': round(median(starts)),
  };
}

try {
  console.log(`${cpus().length} × ${cpus()[0].model}, Node ${process.versions.node}; medians of ${REPEATS}`);
  const rows = [];
  for (const [index, [shape, pathOf]] of Object.entries(SHAPES).entries())
    rows.push(await measureShape(shape, pathOf, index));
  console.table(rows);
  console.table([await measureSandbox()]);
} finally {
  rmSync(root, { recursive: true, force: true });
}
