// Installs the programs that the service needs into the user's cache.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, readFile, readdir, rename, rm, writeFile } from 'node:fs/promises';
import { basename, join, relative, resolve } from 'node:path';
import { promisify } from 'node:util';
import envPaths from 'env-paths';
import which from 'which';
import { redactor } from '../../domain/redaction.js';
import { messageOf } from '../../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';

/** This file is written last into a finished install. It holds the relative path of the install's main file. */
const RECEIPT = '.installed';

export function userCacheDir(): string {
  return envPaths('perdure', { suffix: '' }).cache;
}

/** The main file of a finished install of `name`, if there is one. */
async function findCached(cacheDir: string, name: string): Promise<string | undefined> {
  const entry = resolve(cacheDir, name);
  if (!existsSync(entry)) return undefined;
  for (const attempt of await readdir(entry)) {
    const receipt = join(entry, attempt, RECEIPT);
    if (!existsSync(receipt)) continue;
    const file = join(entry, attempt, await readFile(receipt, 'utf8'));
    if (existsSync(file)) return file;
  }
  return undefined;
}

/**
 * The main file of `name`. If it is not cached, `install` fills an empty folder and returns that file.
 *
 * Each attempt has a folder of its own, so processes need no lock. The folder is marked as finished
 * rather than moved into place, because a conda environment holds its own absolute path.
 */
export async function installOnce(
  cacheDir: string,
  name: string,
  install: (folder: string) => Promise<string>,
): Promise<string> {
  const cached = await findCached(cacheDir, name);
  if (cached) return cached;

  const entry = resolve(cacheDir, name);
  await mkdir(entry, { recursive: true });
  const folder = await mkdtemp(join(entry, 'install-'));
  const receipt = join(folder, RECEIPT);
  try {
    const file = await install(folder);
    const finishedMeanwhile = await findCached(cacheDir, name);
    if (finishedMeanwhile) return finishedMeanwhile;
    await writeFile(`${receipt}.new`, relative(folder, file), { flush: true });
    await rename(`${receipt}.new`, receipt);
    return file;
  } finally {
    if (!existsSync(receipt)) await rm(folder, { recursive: true, force: true });
  }
}

export interface CondaPackage {
  name: string;
  version: string;
  /** The program in the package that the caller wants to run. */
  program: string;
}

export interface InstallOptions {
  env: NodeJS.ProcessEnv;
  progress: (message: string) => void;
  cacheDir: string;
}

const INSTALLERS = ['micromamba', 'mamba', 'conda'];
const PROGRESS_INTERVAL_S = 10;
const INSTALL_TIMEOUT_MS = 30 * 60_000;

const INSTALLER_VARIABLES = [
  /^(PATH|HOME|TMPDIR|XDG_(CACHE|CONFIG|DATA)_HOME)$/,
  /^(SYSTEMROOT|USERPROFILE|(LOCAL)?APPDATA|PATHEXT|COMSPEC|TEMP|TMP)$/i,
  /^(ALL|NO)_PROXY$/i,
  /^(SSL_CERT_(FILE|DIR)|(CURL|REQUESTS)_CA_BUNDLE)$/,
  /^(CONDA|MAMBA)(RC$|_(?!.*(KEY|TOKEN|SECRET|PASSWORD)))/,
];

/** Installs a conda-forge package into the cache, unless it is there, and returns its program's path. */
export function installFromConda(wanted: CondaPackage, options: InstallOptions): Promise<string> {
  return installOnce(options.cacheDir, cacheName(wanted), async (folder) => {
    const prefix = join(folder, 'env');
    await createEnvironment(prefix, `${wanted.name}=${wanted.version}`, options);
    const bin = process.platform === 'win32' ? join(prefix, 'Library', 'bin') : join(prefix, 'bin');
    const program = await which(join(bin, wanted.program), { nothrow: true });
    if (!program) throw new Error(`${wanted.name} ${wanted.version} has no program named ${wanted.program}`);
    return program;
  });
}

/** Finds the program on `PATH`, or else in the cache. */
export async function findInstalled(
  wanted: CondaPackage,
  { env, cacheDir }: Omit<InstallOptions, 'progress'>,
) {
  const onPath = await which(wanted.program, { path: env.PATH ?? '', nothrow: true });
  return onPath ?? findCached(cacheDir, cacheName(wanted));
}

export function cacheName({ name, version }: CondaPackage): string {
  return `${name}-${version}`;
}

/** What an installer needs to reach the network. Packages can run scripts, so API keys stay out. */
export function installerEnv(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const kept = Object.entries(env).filter(([name]) => INSTALLER_VARIABLES.some((each) => each.test(name)));
  return { ...Object.fromEntries(kept), ...new ProxySettings(env).variables({ withCredentials: true }) };
}

async function findInstaller(env: NodeJS.ProcessEnv): Promise<string> {
  for (const name of INSTALLERS) {
    const installer = await which(name, { path: env.PATH ?? '', nothrow: true });
    if (installer) return installer;
  }
  throw new Error(`none of ${INSTALLERS.join(', ')} is on PATH`);
}

async function createEnvironment(prefix: string, spec: string, { env, progress }: InstallOptions) {
  const installer = await findInstaller(env);
  progress(`Installing ${spec} from conda-forge with ${basename(installer)} (first time only)`);
  let elapsedS = 0;
  const ticker = setInterval(() => {
    elapsedS += PROGRESS_INTERVAL_S;
    progress(`Still installing ${spec} (${elapsedS} s)`);
  }, PROGRESS_INTERVAL_S * 1000);
  try {
    await promisify(execFile)(
      installer,
      ['create', '--yes', '--quiet', '--prefix', prefix, '--override-channels', '-c', 'conda-forge', spec],
      { env: installerEnv(env), timeout: INSTALL_TIMEOUT_MS },
    );
  } catch (error) {
    // The installer's own words may quote the proxy's address.
    throw new Error(redactor(new ProxySettings(env).secrets())(messageOf(error)));
  } finally {
    clearInterval(ticker);
  }
}
