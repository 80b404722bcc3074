// Packs what an application needs to talk to a service, without the service. Run with `npm run pack:sdk -- [FOLDER]`.
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { ENTRY_POINTS, closureOf, manifest } from './entry-points.mjs';

/** An application has these already if it uses the entry point that needs them, and a second copy would not work. */
const PEERS = { '@nestjs/common': '>=11', '@nestjs/core': '>=11', '@temporalio/workflow': '>=1.12' };

const destination = resolve(process.argv[2] ?? '.');
// The testing kit starts the service, so it comes only with that.
const names = Object.keys(ENTRY_POINTS).filter((name) => name !== './testing');
const entries = names.map((name) => ENTRY_POINTS[name]);
const [code, types] = [closureOf(entries), closureOf(entries, '.d.ts')];
const files = [
  ...code.files,
  ...closureOf(entries, '.cjs').files,
  ...types.files.flatMap((file) => [file, file.replace(/\.ts$/, '.cts')]),
  'LICENSE',
];
const needed = [...new Set([...code.packages, ...types.packages])].filter((name) => !(name in PEERS)).sort();

const folder = mkdtempSync(join(tmpdir(), 'perdure-sdk-'));
try {
  for (const file of files) cpSync(file, join(folder, file));
  const { version, license, type, engines, main, typesVersions, exports, dependencies } = manifest;
  const small = {
    name: 'perdure-sdk',
    description: 'Agents, tools and a client for a Perdure service',
    version,
    license,
    type,
    engines,
    main,
    types: manifest.types,
    typesVersions,
    exports: Object.fromEntries([...names, './package.json'].map((name) => [name, exports[name]])),
    dependencies: Object.fromEntries(needed.map((name) => [name, dependencies[name]])),
    peerDependencies: PEERS,
    peerDependenciesMeta: Object.fromEntries(Object.keys(PEERS).map((name) => [name, { optional: true }])),
  };
  writeFileSync(join(folder, 'package.json'), JSON.stringify(small, null, 2));
  mkdirSync(destination, { recursive: true });
  const packed = execFileSync('npm', ['pack', '--silent', '--pack-destination', destination], {
    cwd: folder,
    encoding: 'utf8',
  });
  console.log(join(destination, packed.trim()));
} finally {
  rmSync(folder, { recursive: true, force: true });
}
