import { execFileSync } from 'node:child_process';
import { chmodSync, cpSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { build } from 'vite';
import { SOURCES, stamp } from './stamps.mjs';

const record = stamp('dist/.built', SOURCES).record;
rmSync('dist', { recursive: true, force: true });
try {
  execFileSync(process.execPath, [createRequire(import.meta.url).resolve('typescript/bin/tsc')], {
    stdio: 'inherit',
  });
} catch {
  process.exit(1);
}
const assets = [
  'src/sandbox/runtime',
  'src/demo/sales.csv',
  'src/testing/coding-cli.py',
  'src/models/catalogue/prices.json',
  'src/models/catalogue/shutdowns.json',
];
for (const asset of assets) cpSync(asset, `dist/${asset}`, { recursive: true });
chmodSync('dist/src/cli/main.js', 0o755);
const { writeWorkflowBundle } = await import('../dist/src/temporal/bundle.js');
await writeWorkflowBundle();
await build({ root: 'console' });
record();
