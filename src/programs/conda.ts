import { execFile } from 'node:child_process';
import { basename, join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { redactor } from '../domain/redaction.js';
import { messageOf } from '../domain/text.js';
import { ProxySettings } from '../net/proxy-settings.js';
import { installOnce } from './cache.js';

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

export function cacheName({ name, version }: CondaPackage): string {
  return `${name}-${version}`;
}

/** What an installer needs to reach the network. Packages can run scripts, so API keys stay out. */
export function installerEnv(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const kept = Object.entries(env).filter(([name]) =>
    INSTALLER_VARIABLES.some((pattern) => pattern.test(name)),
  );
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
