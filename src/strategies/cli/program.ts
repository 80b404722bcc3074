import { realpath } from 'node:fs/promises';
import { basename, sep } from 'node:path';
import which from 'which';
import type { Config } from '../../config/config.js';
import type { Mount } from '../../domain/environment.js';
import { Refusal } from '../../domain/refusal.js';
import { cutMiddle } from '../../domain/text.js';
import { describe, execute } from '../../sandbox/execute.js';
import type { Sandbox } from '../../sandbox/sandbox.js';
import type { Dialect } from './dialect.js';
import type { CliName } from './settings.js';

const INSIDE = '/mnt/perdure-cli';
const VERSION_TIMEOUT_S = 30;
const MAX_CAUSE_CHARS = 1000;

/** This worker's copy of a CLI, and how the sandbox is to see it. Throws a `Refusal`. */
export async function findProgram(
  config: Config,
  name: CliName,
  dialect: Dialect,
): Promise<{ path: string; mount: Mount }> {
  const { title, npmPackage } = dialect;
  const stated = config.file.coding_clis[name];
  const found = await which(stated ?? name, { path: config.secrets.env.PATH ?? '', nothrow: true });
  if (!found) {
    const where = stated ? `there is no program at ${stated}` : `"${name}" is not on PATH`;
    const cure =
      process.platform === 'linux'
        ? `Run "npm install -g ${npmPackage}" on each worker, or set coding_clis.${name}.`
        : howToGetLinuxBinary(name, dialect);
    throw new Refusal('invalid_request', `${title} cannot start: ${where}. ${cure}`);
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

/**
 * Throws a `Refusal` if the program cannot even print its version in the sandbox. It is the worker's copy,
 * so it may be built for macOS or Windows, or need a Node.js or a C library that a container's image lacks.
 */
export async function requireRunnable(
  sandbox: Sandbox,
  path: string,
  name: CliName,
  dialect: Dialect,
): Promise<void> {
  const tried = await execute(sandbox, { argv: [path, '--version'], timeoutS: VERSION_TIMEOUT_S });
  // A note means that one of the sandbox's limits stopped it, which another binary would not cure.
  if (tried.code === 0 || tried.notes.length > 0) return;
  throw new Refusal(
    'invalid_request',
    `${dialect.title} cannot start: this worker's copy does not run in the sandbox, which is Linux on every system. ` +
      `${howToGetLinuxBinary(name, dialect)} It said: ${cutMiddle(describe(tried), MAX_CAUSE_CHARS)}`,
  );
}

function howToGetLinuxBinary(name: CliName, dialect: Dialect): string {
  return (
    `Run "npm install --prefix DIR --os=linux --libc=glibc --ignore-scripts ${dialect.npmPackage}", ` +
    `and set coding_clis.${name} to DIR/node_modules/${dialect.linuxBinary(process.arch)}.`
  );
}
