import { createHash } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { fetch } from 'undici';
import which from 'which';
import { createDispatcher } from '../net/dispatcher.js';
import {
  type InstallOptions,
  cacheName,
  findInstalled,
  installFromConda,
  installOnce,
  userCacheDir,
} from '../programs/install.js';

const TEMPORAL_CLI = { name: 'temporalio-cli', version: '1.7.0', program: 'temporal' };
const RELEASE_URL = `https://github.com/temporalio/cli/releases/download/v${TEMPORAL_CLI.version}`;
const RELEASE_SYSTEMS: Record<string, string> = { linux: 'linux', darwin: 'darwin', win32: 'windows' };
const RELEASE_PROCESSORS: Record<string, string> = { x64: 'amd64', arm64: 'arm64' };
const STALL_LIMITS = { headersTimeout: 60_000, bodyTimeout: 60_000 };
const PROGRESS_STEP_MB = 10;

export interface FindTemporalOptions extends Omit<InstallOptions, 'cacheDir'> {
  cacheDir?: string;
  /** The address of a folder that holds the release's archives and its `checksums.txt`. */
  downloadUrl?: string;
}

/** The path of the Temporal CLI, which is fetched into the cache if this computer has none. */
export async function findTemporal(options: FindTemporalOptions): Promise<string> {
  const { env, progress, cacheDir = userCacheDir(), downloadUrl = RELEASE_URL } = options;
  return (await installedTemporal(env, cacheDir)) ?? install(downloadUrl, { env, progress, cacheDir });
}

/** The path of the Temporal CLI, if this computer has it already. */
export function installedTemporal(
  env: NodeJS.ProcessEnv,
  cacheDir = userCacheDir(),
): Promise<string | undefined> {
  return env.PERDURE_TEMPORAL_BIN
    ? requireExecutable(resolve(env.PERDURE_TEMPORAL_BIN))
    : findInstalled(TEMPORAL_CLI, { env, cacheDir });
}

async function requireExecutable(path: string): Promise<string> {
  const program = await which(path, { nothrow: true });
  if (program) return program;
  throw new Error(
    `PERDURE_TEMPORAL_BIN: ${path} is not an executable file. ` +
      'Set it to the path of the temporal program, or unset it to have one fetched.',
  );
}

async function install(releaseUrl: string, options: InstallOptions): Promise<string> {
  const sources = {
    'conda-forge': () => installFromConda(TEMPORAL_CLI, options),
    [releaseUrl]: () =>
      installOnce(options.cacheDir, cacheName(TEMPORAL_CLI), (folder) =>
        unpackRelease(releaseUrl, folder, options),
      ),
  };
  const tried = ['PERDURE_TEMPORAL_BIN: not set', 'PATH: no temporal', `${options.cacheDir}: not cached`];
  for (const [source, fetchProgram] of Object.entries(sources)) {
    try {
      return await fetchProgram();
    } catch (error) {
      const failure = `${source}: ${explain(error)}`;
      options.progress(`The Temporal CLI is not available from ${failure}`);
      tried.push(failure);
    }
  }
  throw new Error(
    [
      'Could not find or fetch the Temporal CLI. Tried:',
      ...tried.map((way) => `  - ${way.replaceAll('\n', '\n    ')}`),
      'Install it (https://docs.temporal.io/cli) and put it on PATH or in PERDURE_TEMPORAL_BIN, ' +
        'or set TEMPORAL_ADDRESS to use a server that is already running.',
    ].join('\n'),
  );
}

async function unpackRelease(releaseUrl: string, folder: string, options: InstallOptions): Promise<string> {
  const name = archiveName();
  options.progress(`Downloading ${releaseUrl}/${name} (first time only)`);
  const checksums = (await download(releaseUrl, 'checksums.txt', options)).toString();
  const archive = await download(releaseUrl, name, options);
  const sha256 = createHash('sha256').update(archive).digest('hex');
  if (!checksums.includes(`${sha256}  ${name}`)) {
    throw new Error(`${name} does not match checksums.txt (its SHA-256 is ${sha256})`);
  }

  const file = join(folder, name);
  const program = process.platform === 'win32' ? 'temporal.exe' : 'temporal';
  await writeFile(file, archive);
  const { extract } = await import('tar');
  await extract({ file, cwd: folder, strict: true, preserveOwner: false }, [program]);
  await rm(file);
  const path = await which(join(folder, program), { nothrow: true });
  if (!path) throw new Error(`${name} has no program named ${program}`);
  return path;
}

/** Temporal publishes a .tar.gz for every system, Windows included. */
function archiveName(): string {
  const system = RELEASE_SYSTEMS[process.platform];
  const processor = RELEASE_PROCESSORS[process.arch];
  if (!system || !processor) throw new Error(`there is no build for ${process.platform} on ${process.arch}`);
  return `temporal_cli_${TEMPORAL_CLI.version}_${system}_${processor}.tar.gz`;
}

async function download(releaseUrl: string, name: string, { env, progress }: InstallOptions) {
  const dispatcher = createDispatcher({ keepAlive: true, env, ...STALL_LIMITS });
  try {
    const response = await fetch(`${releaseUrl}/${name}`, { dispatcher });
    if (!response.ok || !response.body) throw new Error(`${name} answered HTTP ${response.status}`);
    const chunks: Uint8Array[] = [];
    let receivedMb = 0;
    let reportedMb = 0;
    for await (const chunk of response.body as AsyncIterable<Uint8Array>) {
      chunks.push(chunk);
      receivedMb += chunk.length / 1e6;
      if (receivedMb < reportedMb + PROGRESS_STEP_MB) continue;
      reportedMb += PROGRESS_STEP_MB;
      progress(`Downloaded ${reportedMb} MB of ${name}`);
    }
    return Buffer.concat(chunks);
  } finally {
    await dispatcher.destroy();
  }
}

/** fetch says only "fetch failed", and keeps the reason in `cause`. */
function explain(error: unknown): string {
  const { message, cause } = error as Error;
  return cause ? `${message}: ${explain(cause)}` : message.trim();
}
