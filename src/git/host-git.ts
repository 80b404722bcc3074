import { once } from 'node:events';
import { devNull } from 'node:os';
import which from 'which';
import { Egress } from '../net/egress.js';
import { EgressProxy } from '../net/proxy.js';
import { ProxySettings } from '../net/proxy-settings.js';
import type { BuiltInCall, BuiltInSettings } from '../tools/built-in.js';
import { removeTree } from '../workspace/remove.js';
import type { Target } from './remotes.js';
import { sizeBytes } from '../domain/environment.js';
import { spawnTied } from '../programs/tied.js';
import { Output } from '../sandbox/output.js';

const MAX_OUTPUT_CHARS = 100_000;
const PASSED_ON = ['PATH', 'SystemRoot', 'GIT_SSL_CAINFO', 'SSL_CERT_FILE', 'SSL_CERT_DIR'];

export interface HostGit {
  /** A scratch folder that no agent can reach. */
  dir: string;
  run(...args: string[]): Promise<{ isOk: boolean; stdout: string; stderr: string }>;
  /** Throws with git's own words if it fails. */
  must(...args: string[]): Promise<string>;
}

export function lacksGit({ env }: BuiltInSettings): string | undefined {
  return which.sync('git', { path: env.PATH ?? '', nothrow: true })
    ? undefined
    : 'git is not on the service’s PATH';
}

/**
 * Git on the host, where the credentials are. It works only in a folder of its own and reads no
 * one's config, so nothing that an agent wrote can make it run a program.
 */
export async function withHostGit<T>(
  call: BuiltInCall,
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
    const env = environmentFor(call, target, proxyUrl);
    const maxFileBytes = sizeBytes(call.environment.limits.workspace);
    const run: HostGit['run'] = async (...args) => {
      const git = spawnTied('git', args, {
        cwd: dir,
        env: { ...env, HOME: dir },
        signal: call.signal,
        maxFileBytes,
      });
      const [[code], stdout, stderr] = await Promise.all([
        once(git, 'close') as Promise<[number | null]>,
        readAll(git.stdout),
        readAll(git.stderr),
      ]);
      const isTooLarge = /died of signal 25|File too large|invalid index-pack output/.test(stderr);
      return {
        isOk: code === 0,
        stdout,
        stderr:
          stderr +
          (isTooLarge
            ? `\nThe repository may be over ${call.environment.limits.workspace} (limits.workspace).`
            : ''),
      };
    };
    const must: HostGit['must'] = async (...args) => {
      const { isOk, stdout, stderr } = await run(...args);
      if (!isOk) throw new Error([stderr, ...refusals].join('\n'));
      return stdout.trim();
    };
    return await work({ dir, run, must });
  } finally {
    proxy?.close();
    await removeTree(dir);
  }
}

async function readAll(stream: AsyncIterable<Buffer>): Promise<string> {
  const output = new Output(MAX_OUTPUT_CHARS);
  for await (const chunk of stream) output.add(chunk);
  return output.take().trim();
}

function environmentFor(call: BuiltInCall, { remote }: Target, proxy: string | undefined): NodeJS.ProcessEnv {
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
    ...Object.fromEntries(PASSED_ON.map((name) => [name, call.settings.env[name]])),
    LC_ALL: 'C',
    GIT_CONFIG_NOSYSTEM: '1',
    GIT_CONFIG_GLOBAL: devNull,
    GIT_TERMINAL_PROMPT: '0',
    GIT_ALLOW_PROTOCOL: 'http:https',
    // In the environment, and so neither in a file nor in the list of processes.
    GIT_CONFIG_COUNT: String(config.length),
    ...Object.fromEntries(
      config.flatMap(
        ([key, value], n) =>
          [
            [`GIT_CONFIG_KEY_${n}`, key],
            [`GIT_CONFIG_VALUE_${n}`, value],
          ] as const,
      ),
    ),
  };
}
