// Leaves in node_modules only what the Docker image runs: every feature's packages, for this platform.
import { execFileSync } from 'node:child_process';
import { readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname, join } from 'node:path';

const manifest = JSON.parse(readFileSync('package.json', 'utf8'));
// Nobody can add a package to a running container, so the optional ones stay.
for (const name of Object.keys(manifest.peerDependencies)) {
  manifest.dependencies[name] = manifest.devDependencies[name];
  delete manifest.devDependencies[name];
}
delete manifest.peerDependencies;
delete manifest.peerDependenciesMeta;
writeFileSync('package.json', JSON.stringify(manifest, null, 2));
execFileSync('npm', ['prune', '--omit=dev', '--ignore-scripts'], { stdio: 'inherit' });

// Temporal's SDK ships its native library for five platforms, at about 30 MB each.
const { getPrebuiltPath } = createRequire(join(process.cwd(), 'package.json'))(
  '@temporalio/core-bridge/common.js',
);
const used = dirname(getPrebuiltPath());
for (const name of readdirSync(dirname(used))) {
  const folder = join(dirname(used), name);
  if (folder !== used) rmSync(folder, { recursive: true });
}
