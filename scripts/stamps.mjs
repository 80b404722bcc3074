import { createHash } from 'node:crypto';
import { existsSync, readFileSync, readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const SOURCES = [
  'src',
  'workflows',
  'activities',
  'console',
  'tsconfig.json',
  'scripts',
  'package-lock.json',
];

/** Whether the work that wrote `file` was done on these very inputs, and the way to record that it now is. */
export function stamp(file, inputs) {
  // Native modules are built for one platform and one version of Node.
  const hash = createHash('sha256').update(`${process.platform} ${process.arch} ${process.versions.modules}`);
  for (const path of inputs.flatMap(filesUnder)) hash.update(path).update(readFileSync(path));
  const digest = hash.digest('hex');
  return {
    isCurrent: existsSync(file) && readFileSync(file, 'utf8') === digest,
    record: () => writeFileSync(file, digest),
  };
}

/** The stamp of one stage of the build: `code` or `types`. */
export const stampOfStage = (stage) => stamp(`dist/.built-${stage}`, SOURCES);

export function filesUnder(path) {
  if (!statSync(path).isDirectory()) return [path];
  return readdirSync(path)
    .sort()
    .flatMap((name) => filesUnder(join(path, name)));
}
