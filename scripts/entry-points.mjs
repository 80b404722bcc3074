// What users import, and the files and packages that each of those needs.
import { readFileSync } from 'node:fs';
import { isBuiltin } from 'node:module';
import { posix } from 'node:path';

export const manifest = JSON.parse(readFileSync('package.json', 'utf8'));

/** The built ES module of each entry point, by its name in `exports`. */
export const ENTRY_POINTS = Object.fromEntries(
  Object.entries(manifest.exports).flatMap(([name, target]) =>
    target.import ? [[name, posix.normalize(target.import)]] : [],
  ),
);

/** A quoted specifier in a built file. A doc comment's lines start with a star, and are left out. */
export const SPECIFIER = /(?<!^\s*(?:\*|\/\/).*)(\bfrom |\b(?:import|require)\(|^import )(['"])([^'"]+)\2/gm;

export const packageOf = (specifier) => /^(@[^/]+\/)?[^/]+/.exec(specifier)[0];

/** All that these built files import, at any depth. With another extension, it follows their declarations or copies. */
export function closureOf(entries, extension = '.js') {
  const files = new Set(entries.map((entry) => entry.replace(/\.js$/, extension)));
  const packages = new Set();
  for (const file of files) {
    for (const [, , , specifier] of readFileSync(file, 'utf8').matchAll(SPECIFIER)) {
      if (specifier.startsWith('.'))
        files.add(posix.join(posix.dirname(file), specifier).replace(/\.js$/, extension));
      else if (!isBuiltin(specifier)) packages.add(packageOf(specifier));
    }
  }
  return { files: [...files], packages: [...packages] };
}
