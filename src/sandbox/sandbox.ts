import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import { z } from 'zod';
import { type Environment, sizeBytes } from '../domain/environment.js';
import { Egress } from '../net/egress.js';
import { EgressProxy } from '../net/proxy.js';
import { Channel, type Send } from './channel.js';
import type { Enclosure } from './isolation.js';
import { COMMANDS_FOLDER } from './python-commands.js';

const PING_EVERY_MS = 5000;
/** Counted in pings and not in time, so that a pause of our own is not taken for the sandbox's. */
const MAX_MISSED_PINGS = 6;
const THREADS_A_PROCESS = 16;
const MAX_REFUSALS = 5;

const Message = z.discriminatedUnion('op', [
  z.object({ op: z.literal('ready'), proxy_port: z.int().nullable() }),
  z.object({ op: z.enum(['started', 'pong']) }),
  z.object({ op: z.literal('listening'), id: z.string(), port: z.int() }),
  z.object({ op: z.literal('connect'), id: z.string(), listener: z.string() }),
  z.object({ op: z.enum(['ack', 'end']), id: z.string() }),
  z.object({ op: z.literal('data'), id: z.string(), data: z.string() }),
  z.object({
    op: z.literal('exit'),
    id: z.string(),
    code: z.int(),
    limit: z.enum(['memory', 'processes', 'disk']).nullable(),
  }),
]);

export type Exit = Pick<Extract<z.infer<typeof Message>, { op: 'exit' }>, 'code' | 'limit'>;

export interface Command {
  argv: string[];
  /** Within the workspace. */
  cwd?: string;
  /** Over the sandbox's own. */
  env?: Record<string, string>;
  /** Without it, the input is empty. */
  hasInput?: boolean;
  /** It gets a private socket to us as its descriptor 3. */
  hasRequests?: boolean;
}

export interface Process {
  /** Its input, and its output with its error output. */
  stream: Channel;
  requests: Channel | undefined;
  /** Everything that it started has ended too. Rejects with `SandboxLost`. */
  exited: Promise<Exit>;
  kill(): void;
}

export class SandboxLost extends Error {}

/** A running sandbox, whatever isolates it. */
export class Sandbox {
  readonly id = randomUUID();
  isAlive = true;
  readonly #channels = new Map<string, Channel>();
  readonly #exits = new Map<string, { resolve: (exit: Exit) => void; reject: (error: Error) => void }>();
  readonly #listeners = new Map<
    string,
    { accept: (connection: Duplex) => void; onPort?: (port: number) => void }
  >();
  readonly #refusals = new Set<string>();
  readonly #proxy: EgressProxy;
  #proxyPort: number | null = null;
  #missedPings = 0;
  #isPaused = false;
  #spawned = 0;

  private constructor(
    readonly enclosure: Enclosure,
    readonly environment: Environment,
  ) {
    this.#proxy = new EgressProxy(new Egress(environment.network), (reason) => {
      if (this.#refusals.size < MAX_REFUSALS) this.#refusals.add(reason);
    });
    this.#listeners.set('proxy', { accept: (connection) => this.#proxy.accept(connection) });
  }

  /** Nothing runs until the supervisor has answered, and from then on it ends when we do. */
  static open(enclosure: Enclosure, environment: Environment): Promise<Sandbox> {
    const sandbox = new Sandbox(enclosure, environment);
    return new Promise((resolve, reject) => {
      sandbox.#watch(() => resolve(sandbox));
      void enclosure.ended.then((errors) => reject(new Error(errors.trim() || 'it ended without a word')));
    });
  }

  get isBusy(): boolean {
    return this.#exits.size > 0;
  }

  spawn({ argv, cwd = '.', env, hasInput = false, hasRequests = false }: Command): Process {
    if (!this.isAlive) throw new SandboxLost('The sandbox has ended.');
    const id = `command-${++this.#spawned}`;
    const exited = new Promise<Exit>((resolve, reject) => this.#exits.set(id, { resolve, reject }));
    exited.catch(() => undefined);
    const stream = this.#openChannel(id);
    const requests = hasRequests ? this.#openChannel(`${id}-requests`) : undefined;
    const where = `${this.enclosure.inside.workspace}/${cwd}`;
    this.#send({
      op: 'spawn',
      id,
      argv: argv.map((arg) => arg.toWellFormed()),
      cwd: where,
      env: { ...this.#variables(), ...env },
      stdin: hasInput,
      requests: hasRequests,
    });
    return { stream, requests, exited, kill: () => this.#send({ op: 'kill', id }) };
  }

  /** Opens a port on the sandbox's own loopback, whose connections come to `accept`. */
  async listen(accept: (connection: Duplex) => void): Promise<{ port: number; close(): void }> {
    const id = `listener-${++this.#spawned}`;
    const opened = new Promise<number>((onPort) => this.#listeners.set(id, { accept, onPort }));
    this.#send({ op: 'listen', id });
    const port = await Promise.race([opened, this.enclosure.ended]);
    if (typeof port !== 'number') throw new SandboxLost('The sandbox has ended.');
    const close = () => {
      this.#listeners.delete(id);
      this.#send({ op: 'unlisten', id });
    };
    return { port, close };
  }

  /** Why the proxy has refused connections since the last call. */
  takeRefusals(): string[] {
    const reasons = [...this.#refusals];
    this.#refusals.clear();
    return reasons;
  }

  /** Runs `work` on the workspace's folder, with the sandbox paused if this host needs that. */
  async whileStill<T>(work: () => Promise<T>): Promise<T> {
    if (!this.isBusy || !this.enclosure.whilePaused) return work();
    this.#isPaused = true;
    return this.enclosure.whilePaused(work).finally(() => (this.#isPaused = false));
  }

  async close(): Promise<void> {
    this.isAlive = false;
    this.enclosure.kill();
    await this.enclosure.ended;
  }

  readonly #send: Send = (message) => {
    if (this.isAlive) this.enclosure.input.write(`${JSON.stringify(message)}\n`);
  };

  #configure(): void {
    const { limits, network, mode } = this.environment;
    const { scratch, workspace } = this.enclosure.inside;
    const isIsolated = mode !== 'build-unsafe';
    this.#send({
      op: 'configure',
      folders: [scratch, workspace],
      proxy: isIsolated && network.allow.length + network.fetch_only.length > 0,
      limits: {
        memory: sizeBytes(limits.memory),
        disk: sizeBytes(limits.disk),
        processes: limits.processes,
        // The kernel's own bound, for forks that outrun the sampling. Outside a user namespace it would count the service's too.
        threads: this.enclosure.hasOwnUsers ? limits.processes * THREADS_A_PROCESS : null,
      },
    });
  }

  #watch(onReady: () => void): void {
    const { input, output, ended } = this.enclosure;
    input.on('error', () => void this.close());
    createInterface(output).on('line', (line) => {
      try {
        this.#receive(Message.parse(JSON.parse(line)), onReady);
      } catch {
        void this.close();
      }
    });
    const monitor = setInterval(() => {
      if (this.#isPaused) return;
      if (++this.#missedPings > MAX_MISSED_PINGS) void this.close();
      else this.#send({ op: 'ping' });
    }, PING_EVERY_MS).unref();
    void ended.then((errors) => {
      this.isAlive = false;
      clearInterval(monitor);
      this.#proxy.close();
      const lost = new SandboxLost(`The sandbox ended unexpectedly. ${errors}`.trim());
      for (const { reject } of this.#exits.values()) reject(lost);
      this.#exits.clear();
      for (const channel of this.#channels.values()) channel.destroy(lost);
    });
  }

  #receive(message: z.infer<typeof Message>, onReady: () => void): void {
    this.#missedPings = 0;
    switch (message.op) {
      case 'started':
        // Not sooner: a write to a container that has died makes Podman drop its last words.
        return this.#configure();
      case 'ready':
        this.#proxyPort = message.proxy_port;
        return onReady();
      case 'pong':
        return;
      case 'listening':
        return this.#listeners.get(message.id)?.onPort?.(message.port);
      case 'connect': {
        const [listener, channel] = [this.#listeners.get(message.listener), this.#openChannel(message.id)];
        return listener ? listener.accept(channel) : void channel.destroy();
      }
      case 'data':
        return this.#channels.get(message.id)?.receive(Buffer.from(message.data, 'base64'));
      case 'ack':
        return this.#channels.get(message.id)?.acknowledged();
      case 'end':
        return void this.#channels.get(message.id)?.push(null);
      case 'exit':
        this.#exits.get(message.id)?.resolve(message);
        return void this.#exits.delete(message.id);
    }
  }

  #openChannel(id: string): Channel {
    const channel = new Channel(id, this.#send).once('close', () => this.#channels.delete(id));
    this.#channels.set(id, channel);
    return channel;
  }

  #variables(): Record<string, string> {
    const { inside, env } = this.enclosure;
    const home = `${inside.scratch}/home`;
    const proxy = `http://127.0.0.1:${this.#proxyPort}`;
    // The sandbox has a loopback of its own, but an address that the operator listed is the host's.
    const { allow, fetch_only } = this.environment.network;
    const own = ['127.0.0.1', '0.0.0.0'].filter(
      (address) => ![...allow, ...fetch_only].some((host) => host.startsWith(address)),
    );
    const viaProxy = { http_proxy: proxy, https_proxy: proxy, no_proxy: ['localhost', ...own].join() };
    const proxyVariables = Object.entries(viaProxy).flatMap(
      ([name, value]) =>
        [
          [name, value],
          [name.toUpperCase(), value],
        ] as const,
    );
    return {
      ...env,
      // HOME comes last, so that nothing which code installs can stand in for a program that a tool relies on.
      PATH: `${inside.runtime}/${COMMANDS_FOLDER}:${env.PATH}:${home}/.local/bin`,
      HOME: home,
      TMPDIR: inside.scratch,
      SKILLS_DIR: inside.skills,
      LANG: 'C.UTF-8',
      TERM: 'dumb',
      CI: 'true',
      PYTHONUNBUFFERED: '1',
      PYTHONDONTWRITEBYTECODE: '1',
      MPLBACKEND: 'Agg',
      ...(this.environment.mode !== 'build-unsafe' && installingUnder(home, env)),
      GIT_TERMINAL_PROMPT: '0',
      ...(this.#proxyPort !== null && Object.fromEntries(proxyVariables)),
      ...this.environment.env,
    };
  }
}

/** The system's folders are read-only, so `pip install` and `npm install -g` go under `home`. */
function installingUnder(home: string, env: Record<string, string>): Record<string, string> {
  const globalModules = [`${home}/.local`, '/usr/local', '/usr'].map(
    (prefix) => `${prefix}/lib/node_modules`,
  );
  return {
    PIP_BREAK_SYSTEM_PACKAGES: '1',
    NPM_CONFIG_PREFIX: `${home}/.local`,
    // Skills tell the model to `require` what it has installed globally.
    NODE_PATH: [env.NODE_PATH ?? [], globalModules].flat().join(':'),
  };
}
