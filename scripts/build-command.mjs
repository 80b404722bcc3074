// Bundles the `perdure` command. Most of an unbundled start goes to finding and reading nearly 3,000 small files.
import { renameSync, writeFileSync } from 'node:fs';
import { isAbsolute, relative, sep } from 'node:path';
import { build } from 'vite';
import { manifest, packageOf } from './entry-points.mjs';

const FOLDER = 'dist/command';
const MAIN = manifest.bin.perdure;
/** The same command from the separate files, for a debugger and for the chaos suite's mutants. */
const UNBUNDLED = 'dist/src/cli/unbundled.js';

/** Every start loads these, and they are plain JavaScript that reads no file of its own. */
const BUNDLED = [
  '@exodus/bytes',
  '@fastify/busboy',
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/platform-fastify',
  '@nestjs/swagger',
  'ajv',
  'ajv-formats',
  'async-mutex',
  'bignumber.js',
  'cli-table3',
  'commander',
  'croner',
  'diff',
  'fastify',
  'kysely',
  'lru-cache',
  'minisearch',
  'nestjs-zod',
  'prom-client',
  'undici',
  'uuid',
  'yaml',
  'zod',
  // Only the command uses this one, so a production install needs no other copy.
  'junit-report-builder',
];

/** What those packages import is bundled with them, except for these. Nest tries most of them and does without. */
const LEFT_OUT = [
  '@fastify/static',
  '@fastify/view',
  '@nestjs/microservices',
  '@nestjs/platform-express',
  '@nestjs/websockets',
  '@opentelemetry/api',
  'class-transformer',
  'class-validator',
  'file-type',
  'pino',
  'reflect-metadata',
  'swagger-ui-dist',
];

const isOwn = (file) => !relative('.', file).split(sep).includes('node_modules');

function isExternal(specifier, importer) {
  if (!importer || specifier.startsWith('.') || isAbsolute(specifier)) return false;
  const name = packageOf(specifier);
  return isOwn(importer) ? !BUNDLED.includes(name) : LEFT_OUT.includes(name);
}

/** A module finds the files beside it through `import.meta.url`, which must therefore stay its old address. */
const keepAddresses = {
  name: 'keep-addresses',
  transform: {
    filter: { code: 'import.meta.url' },
    handler(code, file) {
      if (!isOwn(file)) return undefined;
      const path = JSON.stringify(relative(FOLDER, file).replaceAll(sep, '/'));
      return code.replaceAll('import.meta.url', `new URL(${path}, import.meta.url).href`);
    },
  },
};

/** nestjs-zod hides one import from bundlers, through which a second copy of Nest would be loaded. */
const showHiddenImport = {
  name: 'show-hidden-import',
  transform: {
    filter: { id: /nestjs-zod/ },
    handler: (code) => code.replace('__require("@nestjs/swagger")', 'require("@nestjs/swagger")'),
  },
};

export async function buildCommand() {
  await build({
    configFile: false,
    logLevel: 'warn',
    publicDir: false,
    plugins: [keepAddresses, showHiddenImport],
    // The files that Node itself would pick.
    ssr: { noExternal: true, resolve: { conditions: ['node'], mainFields: ['main'] } },
    build: {
      ssr: true,
      outDir: FOLDER,
      license: { fileName: 'LICENSES.md' },
      rolldownOptions: {
        input: MAIN,
        external: isExternal,
        // The entry awaits the command, so a chunk that imported shared code from it would wait for ever.
        preserveEntrySignatures: 'strict',
        checks: { pluginTimings: false },
        // The API's description names its schemas after their classes.
        output: { keepNames: true, chunkFileNames: '[name]-[hash].js' },
      },
    },
  });
  renameSync(MAIN, UNBUNDLED);
  writeFileSync(MAIN, "#!/usr/bin/env node\nimport '../../command/main.js';\n", { mode: 0o755 });
}
