import { existsSync } from 'node:fs';

export interface EngineAddress {
  /** As an operator would write it. */
  name: string;
  origin: string;
  socketPath?: string;
}

const PLAIN_TCP_PORT = 2375;

/** The setting, else `DOCKER_HOST`, else the first of the usual sockets that exists. */
export function engineAddress(
  setting: string | undefined,
  env: NodeJS.ProcessEnv,
  platform: NodeJS.Platform,
  exists: (path: string) => boolean = existsSync,
): EngineAddress {
  if (setting) return parse(setting, 'sandbox.docker_host');
  if (env.DOCKER_HOST) {
    if (env.DOCKER_TLS_VERIFY && env.DOCKER_HOST.startsWith('tcp://'))
      throw new Error('DOCKER_TLS_VERIFY is set, but an engine behind TLS is not supported');
    return parse(env.DOCKER_HOST, 'DOCKER_HOST');
  }
  if (platform === 'win32') return parse('npipe:////./pipe/docker_engine', 'the default');

  const sockets = usualSockets(env);
  const found = sockets.find((path) => exists(path));
  if (!found) throw new Error(`no container engine answers: there is no socket at ${sockets.join(', ')}`);
  return parse(`unix://${found}`, 'the default');
}

function usualSockets({ HOME, XDG_RUNTIME_DIR }: NodeJS.ProcessEnv): string[] {
  const within = (dir: string | undefined, ...paths: string[]) =>
    dir ? paths.map((path) => `${dir}/${path}`) : [];
  return [
    '/var/run/docker.sock',
    ...within(HOME, '.docker/run/docker.sock', '.docker/desktop/docker.sock', '.colima/default/docker.sock'),
    ...within(XDG_RUNTIME_DIR, 'docker.sock', 'podman/podman.sock'),
    '/run/podman/podman.sock',
  ];
}

function parse(name: string, source: string): EngineAddress {
  const [, scheme, rest = ''] = /^(\w+):\/\/(.+)$/.exec(name) ?? [];
  const origin = 'http://localhost';
  if (scheme === 'unix') return { name, origin, socketPath: rest };
  if (scheme === 'npipe')
    return { name, origin, socketPath: rest.replace(/^\/*/, '//').replaceAll('/', '\\') };
  if (scheme === 'tcp' && URL.canParse(name)) {
    const { hostname, port } = new URL(name);
    if (hostname) return { name, origin: `http://${hostname}:${port || PLAIN_TCP_PORT}` };
  }
  throw new Error(
    `${source} is "${name}", which is not supported (expected unix://PATH, npipe://PATH or tcp://HOST:PORT)`,
  );
}
