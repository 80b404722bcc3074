import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import { Duplex } from 'node:stream';
import { z } from 'zod';
import { type Environment, sizeBytes } from '../../domain/environment.js';
import { Egress, EgressProxy } from '../net/egress.js';
import { inBothCases } from '../net/proxy-settings.js';
import { type Enclosure, THREADS_PER_PROCESS } from './isolation.js';

const PING_EVERY_MS = 5000;
/** We count pings and not time, so that a stall of this process is not blamed on the sandbox. */
const MAX_MISSED_PINGS = 6;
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
  /** The working folder, relative to the workspace. */
  cwd?: string;
  /** These variables override the sandbox's own. */
  env?: Record<string, string>;
  /** Unless this is set, the command's input is empty. */
  hasInput?: boolean;
  /** Whether the command gets a private socket to us as its descriptor 3. */
  hasRequests?: boolean;
}

export interface Process {
  /** The command's input, and its output merged with its error output. */
  stream: Channel;
  requests: Channel | undefined;
  /** Resolves once the command and all that it started have ended. Rejects with `SandboxLost`. */
  exited: Promise<Exit>;
  kill(): void;
}

type Accept = (connection: Duplex) => void;

export class SandboxLost extends Error {}

/** A running sandbox, whatever isolates it. */
export class Sandbox {
  readonly id = randomUUID();
  isAlive = true;
  readonly #channels = new Map<string, Channel>();
  readonly #exits = new Map<string, { resolve: (exit: Exit) => void; reject: (error: Error) => void }>();
  readonly #listeners = new Map<string, { accept: Accept; onPort?: (port: number) => void }>();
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
    this.#send({
      op: 'spawn',
      id,
      argv: argv.map((arg) => arg.toWellFormed()),
      cwd: `${this.enclosure.inside.workspace}/${cwd}`,
      env: { ...this.#variables(), ...env },
      stdin: hasInput,
      requests: hasRequests,
    });
    return { stream, requests, exited, kill: () => this.#send({ op: 'kill', id }) };
  }

  /** Opens a port on the sandbox's own loopback, whose connections come to `accept`. */
  async listen(accept: Accept): Promise<{ port: number; close(): void }> {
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
  async pausedIfNeeded<T>(work: () => Promise<T>): Promise<T> {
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
        threads: this.enclosure.hasOwnUsers ? limits.processes * THREADS_PER_PROCESS : null,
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
        // We must not write sooner: a write to a container that has died makes Podman drop its last output.
        return this.#configure();
      case 'ready':
        this.#proxyPort = message.proxy_port;
        return onReady();
      case 'pong':
        return;
      case 'listening':
        return this.#listeners.get(message.id)?.onPort?.(message.port);
      case 'connect': {
        const listener = this.#listeners.get(message.listener);
        const channel = this.#openChannel(message.id);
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
    const isListed = (address: string) => [...allow, ...fetch_only].some((host) => host.startsWith(address));
    const own = ['127.0.0.1', '0.0.0.0'].filter((address) => !isListed(address));
    const viaProxy = { http_proxy: proxy, https_proxy: proxy, no_proxy: ['localhost', ...own].join() };
    return {
      ...env,
      // HOME comes last, so that nothing which code installs can stand in for a program that a tool relies on.
      PATH: `${inside.runtime}/bin:${env.PATH}:${home}/.local/bin`,
      HOME: home,
      TMPDIR: inside.scratch,
      WORKSPACE_DIR: inside.workspace,
      SKILLS_DIR: inside.skills,
      LANG: 'C.UTF-8',
      TERM: 'dumb',
      CI: 'true',
      PYTHONUNBUFFERED: '1',
      PYTHONDONTWRITEBYTECODE: '1',
      MPLBACKEND: 'Agg',
      ...(this.environment.mode !== 'build-unsafe' && installingUnder(home, env)),
      GIT_TERMINAL_PROMPT: '0',
      ...(this.#proxyPort !== null && inBothCases(viaProxy)),
      ...this.environment.env,
    };
  }
}

/** The system's folders are read-only, so `pip install` and `npm install -g` go under `home`. */
function installingUnder(home: string, env: Record<string, string>): Record<string, string> {
  const globalModules = [`${home}/.local`, '/usr/local', '/usr'].map((dir) => `${dir}/lib/node_modules`);
  return {
    PIP_BREAK_SYSTEM_PACKAGES: '1',
    NPM_CONFIG_PREFIX: `${home}/.local`,
    // Skills tell the model to `require` what it has installed globally.
    NODE_PATH: [env.NODE_PATH ?? [], globalModules].flat().join(':'),
  };
}

const CHUNK_BYTES = 64 * 1024;

export type Send = (message: { op: string; id?: string } & Record<string, unknown>) => void;

/** One of the streams that share the supervisor's input and output. */
class Channel extends Duplex {
  #onAck: (() => void) | undefined;
  #owesAck = false;

  constructor(
    private readonly id: string,
    private readonly send: Send,
  ) {
    super();
    // A reader may have gone by the time that the sandbox breaks.
    this.on('error', () => undefined);
  }

  receive(data: Buffer): void {
    this.#owesAck = true;
    this.push(data);
  }

  acknowledged(): void {
    const next = this.#onAck;
    this.#onAck = undefined;
    next?.();
  }

  override _read(): void {
    if (this.#owesAck) this.send({ op: 'ack', id: this.id });
    this.#owesAck = false;
  }

  override _write(chunk: Buffer, encoding: BufferEncoding, done: () => void): void {
    if (chunk.length === 0) return done();
    this.#onAck = () => this._write(chunk.subarray(CHUNK_BYTES), encoding, done);
    this.send({ op: 'data', id: this.id, data: chunk.toString('base64', 0, CHUNK_BYTES) });
  }

  override _final(done: () => void): void {
    this.send({ op: 'end', id: this.id });
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.send({ op: 'close', id: this.id });
    done(error);
  }
}
