import { existsSync } from 'node:fs';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Dispatcher, Pool } from 'undici';
import { z } from 'zod';
import { backoffMs } from '../../../domain/backoff.js';
import { cutMiddle, messageOf } from '../../../domain/text.js';

const Version = z.object({ ApiVersion: z.string().regex(/^\d+\.\d+$/) });
const ErrorBody = z.object({ message: z.string() });
const Identified = z.object({ Id: z.string().regex(/^\w+$/) });

const LABEL = 'perdure.data-dir';
const REMOVAL_TRIES = 50;

type Method = Dispatcher.HttpMethod;
type ResponseBody = Dispatcher.ResponseData['body'];

interface Call {
  query?: Record<string, string>;
  body?: object;
}

/** The engine answered with an error status. */
export class DockerRefusal extends Error {
  constructor(
    readonly status: number,
    reason: string,
  ) {
    super(`the container engine answered ${status}: ${cutMiddle(reason.trim(), 2000)}`);
  }
}

export const isNotFound = (error: unknown) => error instanceof DockerRefusal && error.status === 404;

/**
 * A client of Docker's API, which Podman serves too, for the containers of one data folder.
 * It is not dockerode, which loads an SSH client with native add-ons, and splits streams without back-pressure.
 */
export class DockerClient {
  readonly #pool: Pool;
  #prefix = '';

  private constructor(
    private readonly address: EngineAddress,
    private readonly dataDir: string,
  ) {
    this.#pool = new Pool(address.origin, { socketPath: address.socketPath });
  }

  static async connect(address: EngineAddress, dataDir: string): Promise<DockerClient> {
    const client = new DockerClient(address, dataDir);
    // No single version of the API suits both new Docker and old Podman, so we use the engine's own.
    client.#prefix = `/v${(await client.read(Version, 'GET', '/version')).ApiVersion}`;
    // A service that was killed can leave a container that had not started yet, or that was paused.
    const query = { all: 'true', filters: JSON.stringify({ label: [`${LABEL}=${dataDir}`] }) };
    const leftovers = await client.read(z.array(Identified), 'GET', '/containers/json', { query });
    await Promise.all(leftovers.map(({ Id }) => client.remove(Id)));
    return client;
  }

  /** Creates a container, and returns its id. */
  async create(config: object): Promise<string> {
    const body = { ...config, Labels: { [LABEL]: this.dataDir } };
    return (await this.read(Identified, 'POST', '/containers/create', { body })).Id;
  }

  /** Kills the container if it is running, and returns once it is gone. */
  async remove(id: string): Promise<void> {
    for (let tries = 1; ; tries++) {
      try {
        return await this.do('DELETE', `/containers/${id}`, { query: { force: 'true', v: 'true' } });
      } catch (error) {
        if (isNotFound(error)) return;
        // The engine refuses while it is itself removing a container that has just ended.
        if (!(error instanceof DockerRefusal) || tries === REMOVAL_TRIES) throw error;
        await sleep(backoffMs(tries, { firstMs: 100, longestMs: 200 }));
      }
    }
  }

  /** Returns a raw connection to the container's input, output and error output. */
  async attach(id: string): Promise<Duplex> {
    const path = `${this.#prefix}/containers/${id}/attach?stream=true&stdin=true&stdout=true&stderr=true`;
    return (await this.#pool.upgrade({ method: 'POST', path, protocol: 'tcp' })).socket;
  }

  async do(method: Method, path: string, call?: Call): Promise<void> {
    await (await this.open(method, path, call)).dump();
  }

  async read<T>(schema: z.ZodType<T>, method: Method, path: string, call?: Call): Promise<T> {
    const text = await (await this.open(method, path, call)).text();
    const answer = schema.safeParse(parseOrNothing(text));
    if (answer.success) return answer.data;
    throw new Error(
      `${this.address.name} did not answer ${path} as a container engine does: ${cutMiddle(text, 200)}`,
    );
  }

  /** Returns the body of the answer, which the caller must consume. */
  async open(method: Method, path: string, { query, body }: Call = {}): Promise<ResponseBody> {
    const request = {
      method,
      path: this.#prefix + path + (query ? `?${new URLSearchParams(query).toString()}` : ''),
      ...(body && { headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) }),
    };
    const answer = await this.#pool.request(request).catch((cause: unknown) => {
      throw new Error(`no container engine answers at ${this.address.name} (${messageOf(cause)})`, { cause });
    });
    if (answer.statusCode < 300) return answer.body;
    const text = await answer.body.text();
    const reason = ErrorBody.safeParse(parseOrNothing(text)).data?.message ?? text;
    throw new DockerRefusal(answer.statusCode, reason);
  }
}

export function parseOrNothing(json: string): unknown {
  try {
    return JSON.parse(json);
  } catch {
    return undefined;
  }
}

export interface EngineAddress {
  /** The address as an operator would write it. */
  name: string;
  origin: string;
  socketPath?: string;
}

const PLAIN_TCP_PORT = 2375;

/** Uses the setting, or else `DOCKER_HOST`, or else the first of the usual sockets that exists. */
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
