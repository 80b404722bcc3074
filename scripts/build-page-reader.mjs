// Bundles linkedom into the one module that uses it, which spares a production install about twenty packages.
import { build } from 'vite';

const FOLDER = 'dist/src/features/web/fetch';

export async function buildPageReader() {
  await build({
    configFile: false,
    logLevel: 'warn',
    publicDir: false,
    ssr: { noExternal: true },
    build: {
      ssr: true,
      outDir: FOLDER,
      emptyOutDir: false,
      sourcemap: true,
      license: { fileName: 'LICENSES.md' },
      rolldownOptions: {
        input: `${FOLDER}/markdown.js`,
        // linkedom tries to load `canvas`, and does without.
        external: ['canvas', '@mozilla/readability', 'turndown', 'turndown-plugin-gfm'],
        output: { sourcemapExcludeSources: true },
      },
    },
  });
}
