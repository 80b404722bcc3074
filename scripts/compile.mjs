// Turns each source file into JavaScript by itself, with no type check, and copies the other files beside it.
import { cpSync, mkdirSync, writeFileSync } from 'node:fs';
import { basename, dirname, join, relative } from 'node:path';
import { transformFile } from '@swc/core';
import { filesUnder } from './stamps.mjs';

const ASSET = /\.(py|csv|json|html|css|js)$/;

/** These match tsconfig.json. */
const OPTIONS = {
  swcrc: false,
  sourceMaps: true,
  inlineSourcesContent: false,
  jsc: {
    target: 'es2023',
    parser: { syntax: 'typescript', decorators: true },
    transform: { legacyDecorator: true, decoratorMetadata: true, verbatimModuleSyntax: true },
    experimental: { keepImportAttributes: true },
  },
};

export async function compile() {
  const files = ['src', 'workflows', 'activities'].flatMap(filesUnder);
  for (const file of files.filter((name) => ASSET.test(name))) cpSync(file, join('dist', file));
  await Promise.all(files.filter((name) => /(?<!\.d)\.ts$/.test(name)).map(compileFile));
}

async function compileFile(source) {
  const target = join('dist', source.replace(/\.ts$/, '.js'));
  const sourceFileName = relative(dirname(target), source);
  const { code, map } = await transformFile(source, { ...OPTIONS, sourceFileName });
  mkdirSync(dirname(target), { recursive: true });
  writeFileSync(target, `${code}//# sourceMappingURL=${basename(target)}.map\n`);
  writeFileSync(`${target}.map`, map);
}
