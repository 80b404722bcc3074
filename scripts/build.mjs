import { execFileSync } from 'node:child_process';
import { chmodSync, rmSync } from 'node:fs';
import { createRequire } from 'node:module';
import { build } from 'vite';
import { buildCommonJs } from './build-commonjs.mjs';
import { SOURCES, stamp } from './stamps.mjs';

const record = stamp('dist/.built', SOURCES).record;
rmSync('dist', { recursive: true, force: true });
try {
  const nest = createRequire(import.meta.url).resolve('@nestjs/cli/bin/nest.js');
  execFileSync(process.execPath, [nest, 'build'], { stdio: 'inherit' });
} catch {
  process.exit(1);
}
chmodSync('dist/src/cli/main.js', 0o755);
const { writeWorkflowBundle } = await import('../dist/src/app/temporal/bundle.js');
await writeWorkflowBundle();
await buildCommonJs();
await build({ root: 'console' });
record();
