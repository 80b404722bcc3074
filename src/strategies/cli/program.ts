import { realpath } from 'node:fs/promises';
import { basename, sep } from 'node:path';
import which from 'which';
import type { Config } from '../../config/config.js';
import type { Mount } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import type { Dialect } from './dialect.js';
import type { CliName } from './settings.js';

const INSIDE = '/mnt/perdure-cli';

/** This worker's copy of a CLI, and how the sandbox is to see it. Throws a `Refusal`. */
export async function findProgram(
  config: Config,
  name: CliName,
  { title, npmPackage }: Dialect,
): Promise<{ path: string; mount: Mount }> {
  const stated = config.file.coding_clis[name];
  const found = await which(stated ?? name, { path: config.secrets.env.PATH ?? '', nothrow: true });
  if (!found) {
    const where = stated ? `there is no program at ${stated}` : `"${name}" is not on PATH`;
    throw new Refusal(
      'invalid_request',
      `${title} cannot start: ${where}. Run "npm install -g ${npmPackage}" on each worker, or set coding_clis.${name}.`,
    );
  }
  const real = await realpath(found);
  // From npm, its binary may be in a second package of the same scope.
  const scope = `node_modules/${npmPackage.split('/')[0]}`;
  const at = real.replaceAll(sep, '/').indexOf(`/${scope}/`);
  if (at < 0) {
    const path = `${INSIDE}/${basename(real)}`;
    return { path, mount: { host: real, at: path, writable: false } };
  }
  const end = at + 1 + scope.length;
  return {
    path: INSIDE + real.slice(at).replaceAll(sep, '/'),
    mount: { host: real.slice(0, end), at: `${INSIDE}/${scope}`, writable: false },
  };
}
