// Puts a CommonJS copy, with its declarations, beside each built file that users import.
import { readFileSync, writeFileSync } from 'node:fs';
import { isAbsolute } from 'node:path';
import { build } from 'vite';
import { ENTRY_POINTS, SPECIFIER, closureOf } from './entry-points.mjs';

export async function buildCommonJs() {
  const entries = Object.values(ENTRY_POINTS);
  await build({
    configFile: false,
    logLevel: 'warn',
    publicDir: false,
    build: {
      ssr: true,
      emptyOutDir: false,
      rollupOptions: {
        input: entries,
        external: (id) => !id.startsWith('.') && !id.startsWith('dist/') && !isAbsolute(id),
        // One file for each module keeps each class one class, whichever entry point it comes through.
        output: {
          format: 'cjs',
          preserveModules: true,
          preserveModulesRoot: 'dist',
          entryFileNames: '[name].cjs',
        },
      },
    },
  });
  const toCommonJs = (found) => (/['"]\./.test(found) ? found.replace(/\.js(['"])$/, '.cjs$1') : found);
  for (const file of closureOf(entries, '.d.ts').files)
    writeFileSync(
      file.replace(/\.d\.ts$/, '.d.cts'),
      readFileSync(file, 'utf8').replace(SPECIFIER, toCommonJs),
    );
}
