import { readFile } from 'node:fs/promises';
import { type JitiOptions, createJiti } from 'jiti';
import { knownNames } from '../../domain/text.js';
import * as client from '../../sdk/client/index.js';
import * as perdure from '../../sdk/index.js';

/** How long a user's module may take to load. One that waits for ever would stop every later reload. */
export const LOAD_LIMIT_MS = 30_000;
export const LOAD_TIMED_OUT = `it did not load within ${LOAD_LIMIT_MS / 1000} s`;

/**
 * Imports from a user's TypeScript or JavaScript module, which can import `perdure` wherever it lies. Without
 * `moduleCache`, each import runs the module again.
 */
export async function importExport(
  file: string,
  exportName: string,
  { moduleCache }: Pick<JitiOptions, 'moduleCache'>,
): Promise<unknown> {
  const virtualModules = { perdure, 'perdure/client': client };
  const jiti = loaderFor(file, { virtualModules, moduleCache, fsCache: false, interopDefault: false });
  // Plain JavaScript would otherwise be left to Node, which loads a file only once.
  const anew = { filename: file, async: true, forceTranspile: true };
  const exports = (await (moduleCache
    ? jiti.import(file)
    : jiti.evalModule(await readFile(file, 'utf8'), anew))) as Record<string, unknown>;
  // A CommonJS module's default export is the module itself.
  const exported =
    exportName === 'default' && !('default' in exports) && !exports.__esModule
      ? exports
      : exports[exportName];
  if (exported === undefined)
    throw new Error(`it has no export "${exportName}" ${knownNames(Object.keys(exports))}`);
  return exported;
}

function loaderFor(file: string, options: JitiOptions) {
  try {
    return createJiti(file, { ...options, tsconfigPaths: true });
  } catch {
    // A deployed tsconfig.json often extends a package that was only installed for development.
    return createJiti(file, options);
  }
}
