// Builds in two stages. `--only code` makes all that the service needs to run. `--only types` then checks the types and
// adds what a program needs to import Perdure. It changes no file of the first stage, which a service may be using.
import { spawnSync } from 'node:child_process';
import { rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { parseArgs } from 'node:util';
import { build } from 'vite';
import { buildCommand } from './build-command.mjs';
import { buildCommonJs } from './build-commonjs.mjs';
import { buildPageReader } from './build-page-reader.mjs';
import { compile } from './compile.mjs';
import { stampOfStage } from './stamps.mjs';

const STAGES = {
  async code() {
    rmSync('dist', { recursive: true, force: true });
    await step('Compiling', compile);
    await Promise.all([
      step('Bundling the workflows', bundleWorkflows),
      step('Bundling the command', buildCommand),
      step('Bundling the reader of web pages', buildPageReader),
      step('Bundling the console', () => build({ root: 'console' })),
      flags['fetch-temporal'] && fetchTemporal(),
    ]);
  },
  async types() {
    await step('Checking the types and writing their declarations', writeDeclarations);
    await step('Writing the CommonJS copies', buildCommonJs);
  },
};

const { values: flags } = parseArgs({
  options: { only: { type: 'string' }, 'fetch-temporal': { type: 'boolean' } },
});
if (flags.only && !Object.hasOwn(STAGES, flags.only)) {
  console.error(`--only: there is no stage "${flags.only}". Give code or types.`);
  process.exit(1);
}
for (const stage of flags.only ? [flags.only] : Object.keys(STAGES)) {
  const { record } = stampOfStage(stage);
  await STAGES[stage]();
  record();
}

function step(what, work) {
  console.error(`  ${what}…`);
  return work();
}

async function bundleWorkflows() {
  const { writeWorkflowBundle } = await import('../dist/src/app/temporal/bundle.js');
  await writeWorkflowBundle();
}

function writeDeclarations() {
  const tsc = createRequire(import.meta.url).resolve('typescript/bin/tsc');
  const { status } = spawnSync(process.execPath, [tsc, '--emitDeclarationOnly'], { stdio: 'inherit' });
  if (status !== 0) process.exit(1);
}

/** Saves a first start the wait for the download. If this fails, the start tries again and says what to do. */
async function fetchTemporal() {
  const { readEnv } = await import('../dist/src/app/env.js');
  const { findTemporal } = await import('../dist/src/platform/temporal/binary.js');
  try {
    const env = readEnv();
    if (!env.TEMPORAL_ADDRESS) await findTemporal({ env, progress: (line) => console.error(`  ${line}`) });
  } catch {
    console.error('  Temporal is not ready yet. The start will look for it again.');
  }
}
