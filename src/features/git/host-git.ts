// Git on the host, which holds the credentials.
import { once } from 'node:events';
import { devNull } from 'node:os';
import which from 'which';
import { type Environment, sizeBytes } from '../../domain/environment.js';
import type { Redact } from '../../domain/redaction.js';
import type { Config } from '../../kernel/index.js';
import { Egress, EgressProxy } from '../../platform/net/egress.js';
import { ProxySettings } from '../../platform/net/proxy-settings.js';
import { spawnTied } from '../../platform/programs/tied.js';
import { Output } from '../../platform/sandbox/execute.js';
import { removeTree } from '../../platform/workspace/disk.js';
import type { Target } from './settings.js';

const MAX_OUTPUT_CHARS = 100_000;
const PASSED_ON = ['PATH', 'SystemRoot', 'GIT_SSL_CAINFO', 'SSL_CERT_FILE', 'SSL_CERT_DIR'];

/** The call, or the preview of one, that git works for. */
interface GitUser {
  config: Config;
  environment: Environment;
  signal: AbortSignal;
  secret(name: string): string;
  redact: Redact;
  workspace: { makeHostDir(): Promise<string> };
}

export interface HostGit {
  /** A scratch folder that no agent can reach. */
  dir: string;
  run(...args: string[]): Promise<{ isOk: boolean; stdout: string; stderr: string }>;
  /** Throws git's error output if it fails. */
  runOrThrow(...args: string[]): Promise<string>;
}

export function lacksGit({ secrets: { env } }: Config): string | undefined {
  return which.sync('git', { path: env.PATH ?? '', nothrow: true })
    ? undefined
    : 'git is not on the service’s PATH';
}

/**
 * Git on the host, where the credentials are. It works only in a folder of its own and reads no
 * one's config, so nothing that an agent wrote can make it run a program.
 */
export async function withHostGit<T>(
  call: GitUser,
  target: Target,
  work: (git: HostGit) => Promise<T>,
): Promise<T> {
  const dir = await call.workspace.makeHostDir();
  const refusals = new Set<string>();
  // An address that the model chose gets the guard of the web tools.
  const proxy = target.remote
    ? undefined
    : new EgressProxy(Egress.toTheWeb(call.environment.network), (reason) => refusals.add(reason));
  try {
    const proxyUrl = proxy
      ? await proxy.listen()
      : new ProxySettings().proxyFor(new URL(target.url))?.addressWithCredentials();
    const env = { ...environmentFor(call, target, proxyUrl), HOME: dir };
    const maxFileBytes = sizeBytes(call.environment.limits.workspace);
    const run: HostGit['run'] = async (...args) => {
      const git = spawnTied('git', args, { cwd: dir, env, signal: call.signal, maxFileBytes });
      const [[code], stdout, stderr] = await Promise.all([
        once(git, 'close') as Promise<[number | null]>,
        readAll(git.stdout, call.redact),
        readAll(git.stderr, call.redact),
      ]);
      const hint = /died of signal 25|File too large|invalid index-pack output/.test(stderr)
        ? `\nThe repository may be over ${call.environment.limits.workspace} (limits.workspace).`
        : '';
      return { isOk: code === 0, stdout, stderr: stderr + hint };
    };
    const runOrThrow: HostGit['runOrThrow'] = async (...args) => {
      const { isOk, stdout, stderr } = await run(...args);
      if (!isOk) throw new Error([stderr, ...refusals].join('\n'));
      return stdout.trim();
    };
    return await work({ dir, run, runOrThrow });
  } finally {
    proxy?.close();
    await removeTree(dir);
  }
}

async function readAll(stream: AsyncIterable<Buffer>, redact: Redact): Promise<string> {
  const output = new Output(MAX_OUTPUT_CHARS);
  for await (const chunk of stream) output.add(chunk);
  return output.take(redact).trim();
}

function environmentFor(call: GitUser, { remote }: Target, proxy: string | undefined): NodeJS.ProcessEnv {
  const credentials =
    remote?.secret && Buffer.from(`${remote.username}:${call.secret(remote.secret)}`).toString('base64');
  const config = Object.entries({
    'protocol.version': '2',
    'maintenance.auto': 'false',
    'gc.auto': '0',
    // A redirect would take the credentials along.
    'http.followRedirects': remote ? 'false' : 'initial',
    'http.lowSpeedLimit': '1',
    'http.lowSpeedTime': '120',
    ...(credentials && { 'http.extraHeader': `Authorization: Basic ${credentials}` }),
    ...(proxy && { 'http.proxy': proxy, 'http.proxyAuthMethod': 'basic' }),
  });
  return {
    ...Object.fromEntries(PASSED_ON.map((name) => [name, call.config.secrets.env[name]])),
    LC_ALL: 'C',
    GIT_CONFIG_NOSYSTEM: '1',
    GIT_CONFIG_GLOBAL: devNull,
    GIT_NO_REPLACE_OBJECTS: '1',
    GIT_TERMINAL_PROMPT: '0',
    GIT_ALLOW_PROTOCOL: 'http:https',
    // The config goes in the environment, so it shows neither in a file nor in the list of processes.
    GIT_CONFIG_COUNT: String(config.length),
    ...Object.fromEntries(config.map(([key], n) => [`GIT_CONFIG_KEY_${n}`, key])),
    ...Object.fromEntries(config.map(([, value], n) => [`GIT_CONFIG_VALUE_${n}`, value])),
  };
}
