// Installs each project of `examples/` outside the checkout and runs its tests, and does the same with the project
// that `perdure init --typescript` makes. Run with `npm run check:examples -- [NAME…]`.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import {
  cpSync,
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  readdirSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join, resolve } from 'node:path';

const MAX_SDK_BYTES = 15e6;

const { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN } = process.env;
const bareEnv = { PATH, HOME, XDG_CACHE_HOME, PERDURE_TEMPORAL_BIN };
const run = (cwd, env, program, ...args) => execFileSync(program, args, { cwd, env, stdio: 'inherit' });
const install = (dir, ...packages) =>
  run(dir, process.env, 'npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...packages);
const hasTests = (name) =>
  existsSync(`examples/${name}/package.json`) &&
  JSON.parse(readFileSync(`examples/${name}/package.json`, 'utf8')).scripts?.test;

const scratch = mkdtempSync(join(tmpdir(), 'perdure-examples-'));
try {
  const sdk = execFileSync(process.execPath, ['scripts/pack-sdk.mjs', scratch], { encoding: 'utf8' }).trim();
  const checks = {
    sdk: (dir) => checkSdk(dir, sdk),
    init: checkInit,
    ...Object.fromEntries(
      readdirSync('examples')
        .filter(hasTests)
        .map((name) => [name, (dir) => checkExample(dir, name, sdk)]),
    ),
  };
  for (const name of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(checks)) {
    assert.ok(checks[name], `Expected one of: ${Object.keys(checks).join(', ')}`);
    mkdirSync(join(scratch, name));
    checks[name](join(scratch, name));
    console.log(`${name} works.`);
  }
} finally {
  rmSync(scratch, { recursive: true, force: true });
}

function checkSdk(dir, sdk) {
  writeFileSync(join(dir, 'package.json'), '{}');
  install(dir, `perdure@file:${sdk}`);
  const files = readdirSync(join(dir, 'node_modules'), { recursive: true, withFileTypes: true }).filter(
    (each) => each.isFile(),
  );
  const bytes = files.reduce(
    (sum, { parentPath, name }) => sum + readFileSync(join(parentPath, name)).length,
    0,
  );
  console.log(`The small package installs in ${(bytes / 1e6).toFixed(1)} MB.`);
  assert.ok(bytes < MAX_SDK_BYTES);
  assert.deepEqual(
    files.filter(({ name }) => name.endsWith('.node')),
    [],
  );
  const use = `createApp({ tools: { a: defineTool({ description: 'A', run() {} }) } }); new Perdure({ key: 'k' });`;
  const [names, client] = ['{ createApp, defineTool }', '{ Perdure }'];
  writeFileSync(
    join(dir, 'a.mjs'),
    `import ${names} from 'perdure'; import ${client} from 'perdure/client'; ${use}`,
  );
  writeFileSync(
    join(dir, 'a.cjs'),
    `const ${names} = require('perdure'), ${client} = require('perdure/client'); ${use}`,
  );
  run(dir, bareEnv, process.execPath, 'a.mjs');
  // As under Jest, which cannot `require` an ES module.
  run(dir, bareEnv, process.execPath, '--no-experimental-require-module', 'a.cjs');
}

function checkInit(dir) {
  run(dir, bareEnv, process.execPath, resolve('dist/src/cli/main.js'), 'init', '--typescript', '--yes');
  install(dir);
  run(dir, bareEnv, 'npm', 'test');
}

function checkExample(dir, name, sdk) {
  const filter = (path) => !['node_modules', 'dist', '.perdure', '.env'].includes(basename(path));
  cpSync(join('examples', name), dir, { recursive: true, filter });
  const manifest = readFileSync(join(dir, 'package.json'), 'utf8')
    .replace(`"file:../../${basename(sdk)}"`, JSON.stringify(`file:${sdk}`))
    .replace('"file:../.."', JSON.stringify(`file:${resolve('.')}`));
  writeFileSync(join(dir, 'package.json'), manifest);
  install(dir);
  run(dir, bareEnv, 'npm', 'test');
}
