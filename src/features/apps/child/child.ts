import type { ChildProcess } from 'node:child_process';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import type { AppRequest } from '../../../domain/app-protocol.js';
import { OutcomeUnknown, ToolUnavailable } from '../../../domain/tool.js';
import { forkTied } from '../../../platform/programs/tied.js';
import type { Log } from '../../../platform/service/log.js';
import { PACKAGE_DIR } from '../../../platform/service/process.js';
import { LOAD_LIMIT_MS } from '../../shared/import-module.js';
import { FromChild, type Source, type ToChild } from './messages.js';

const MAIN = join(PACKAGE_DIR, 'dist/src/features/apps/child/main.js');
/** A child whose event loop has been blocked for this long gets no more requests. */
const STALL_MS = 2000;
/** A tool that ignores its signal may yet succeed, which spares a person the question. */
const LATE_REPLY_MS = 10 * 60_000;

export interface ChildOptions {
  env: NodeJS.ProcessEnv;
  log: Log;
}

/** When the service stops waiting for a request. */
export interface Limit {
  signal: AbortSignal;
  timeoutMs: number;
}

interface Pending {
  resolve: (message: FromChild) => void;
  reject: (error: Error) => void;
  /** A ping has none. */
  limit?: { signal: AbortSignal; endsAt: number };
}

/** One process that runs users' code. Once it is retired, it ends with the last request that it has. */
export class Child {
  isRetired = false;
  hasEnded = false;
  readonly #process: ChildProcess;
  readonly #pending = new Map<number, Pending>();
  readonly #started: Promise<boolean>;
  #lastId = 0;
  #whyKilled: string | undefined;

  constructor(
    preload: Source[],
    private readonly options: ChildOptions,
  ) {
    this.#process = forkTied(MAIN, options.env);
    this.#process.on('message', (message) => this.#receive(message));
    this.#process.on('error', (error) => this.#end(error.message));
    this.#process.on('exit', (code, signal) => {
      const end = () => this.#end(`it ended with ${signal ?? `the code ${code}`}`);
      // Its last replies may still be in the channel.
      if (this.#process.connected) this.#process.once('disconnect', end);
      else end();
    });
    (this.#process.stdin as Socket | null)?.unref();
    this.#started = this.#ping(LOAD_LIMIT_MS, preload);
  }

  /** Whether it is alive and its event loop is free. If not, it is retired, and killed unless a call still has time. */
  async answers(): Promise<boolean> {
    if ((await this.#started) && (await this.#ping(STALL_MS))) return true;
    this.retire();
    const limits = [...this.#pending.values()].flatMap(({ limit }) => limit ?? []);
    if (
      limits.some(({ endsAt }) => endsAt < performance.now()) ||
      limits.every(({ signal }) => signal.aborted)
    )
      this.#kill('it had stopped answering, and was killed');
    return false;
  }

  /** Throws `ToolUnavailable` if nothing was sent, and `OutcomeUnknown` if no reply came. */
  async request(source: Source, request: AppRequest, { signal, timeoutMs }: Limit): Promise<FromChild> {
    if (!this.#process.connected) throw new ToolUnavailable('The process for tools has ended.');
    const id = ++this.#lastId;
    const onAbort = () => {
      this.#send({ kind: 'abort', id });
      void this.answers();
      const giveUp = () => this.#take(id)?.reject(new OutcomeUnknown('The tool did not end in time.'));
      setTimeout(giveUp, request.type === 'call' ? LATE_REPLY_MS : 0).unref();
    };
    signal.addEventListener('abort', onAbort);
    try {
      const limit = { signal, endsAt: performance.now() + timeoutMs };
      return await this.#ask({ kind: 'request', id, source, request }, limit);
    } finally {
      signal.removeEventListener('abort', onAbort);
    }
  }

  retire(): void {
    this.isRetired = true;
    // Whoever has just had a ping answered sends their request first.
    setImmediate(() => {
      if (this.#pending.size > 0 || !this.#process.connected) return;
      this.#process.disconnect();
      setTimeout(() => this.#kill('it was retired'), STALL_MS).unref();
    });
  }

  #ping(limitMs: number, preload?: Source[]): Promise<boolean> {
    const id = ++this.#lastId;
    // If it is the service that has stalled, the answer is waiting to be read.
    const giveUp = () => setImmediate(() => this.#take(id)?.reject(new Error('no answer')));
    const timer = setTimeout(giveUp, limitMs).unref();
    return this.#ask({ kind: 'ping', id, preload })
      .then(
        () => true,
        () => false,
      )
      .finally(() => clearTimeout(timer));
  }

  #ask(message: ToChild, limit?: Pending['limit']): Promise<FromChild> {
    return new Promise((resolve, reject) => {
      if (this.hasEnded || !this.#process.connected) return reject(new Error('it has ended'));
      this.#pending.set(message.id, { resolve, reject, limit });
      this.#holdService(true);
      this.#send(message);
    });
  }

  /** A failure to send shows as the end of the process. */
  #send(message: ToChild): void {
    if (this.#process.connected) this.#process.send(message, () => undefined);
  }

  #receive(received: unknown): void {
    const { data: message } = FromChild.safeParse(received);
    if (message?.problem) this.options.log.error({ cause: message.problem.cause }, message.problem.what);
    if (message?.isSpoilt) this.retire();
    if (message?.id !== undefined) this.#take(message.id)?.resolve(message);
  }

  #take(id: number): Pending | undefined {
    const pending = this.#pending.get(id);
    this.#pending.delete(id);
    if (this.#pending.size === 0) this.#holdService(false);
    if (this.isRetired) this.retire();
    return pending;
  }

  /** An idle child must not keep a command from ending. */
  #holdService(holds: boolean): void {
    for (const handle of [this.#process, this.#process.channel]) handle?.[holds ? 'ref' : 'unref']();
  }

  #kill(why: string): void {
    if (this.hasEnded) return;
    this.#whyKilled ??= why;
    this.#process.kill('SIGKILL');
  }

  #end(cause: string): void {
    if (this.hasEnded) return;
    const why = this.#whyKilled ?? cause;
    if (!this.isRetired || this.#pending.size > 0)
      this.options.log.warn({ cause: why }, 'a process for tools was lost');
    this.isRetired = this.hasEnded = true;
    for (const id of this.#pending.keys())
      this.#take(id)?.reject(new OutcomeUnknown(`The tool’s process was lost: ${why}.`));
  }
}
