import { type ChildProcessWithoutNullStreams, execFile } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { backoffMs } from '../../domain/backoff.js';
import { messageOf } from '../../domain/text.js';
import { freePort, isListening } from '../net/ports.js';
import { spawnTied } from '../programs/tied.js';
import type { Log } from '../service/log.js';

const START_TIMEOUT_MS = 60_000;
/** The server picks several free ports and opens them a moment later. It exits if another program has taken one by then. */
const MAX_STARTS = 3;

/** The default pace of the server's queues alone costs about 150 ms a turn. */
const TUNING = [
  'history.transferProcessorMaxPollRPS=1000',
  'system.enableActivityEagerExecution=true',
  'system.enableEagerWorkflowStart=true',
  // How long a workflow that was deciding its next step at a crash waits. No API ends that wait.
  'history.defaultWorkflowTaskTimeout="4s"',
];

/** Without it the server ignores fairness keys. Tasks that were queued before it was on are handed out first. */
const FAIRNESS = 'matching.enableFairness=true';

/** The server also opens an HTTP port, which any web page could reach through the user's browser. No host may use it. */
const NO_HTTP_API = 'frontend.httpAllowedHosts=["none.invalid"]';

export interface DevServerOptions {
  binary: string;
  /** Holds the server's state. The caller has made sure that no other service uses it. */
  dir: string;
  log: Log;
  /** Default: a free one. */
  port?: number;
  uiPort?: number;
  dynamicConfig?: string[];
}

/** Temporal's dev server as a child process on loopback, started again if it dies. */
export class DevServer {
  readonly #dbFile: string;
  readonly #pidFile: string;
  #child: ChildProcessWithoutNullStreams | undefined;
  #isStopping = false;
  #lastErrors: string[] = [];

  private constructor(
    private readonly options: DevServerOptions,
    readonly port: number,
  ) {
    this.#dbFile = join(options.dir, 'temporal.db');
    this.#pidFile = join(options.dir, 'server.pid');
  }

  static async start(options: DevServerOptions): Promise<DevServer> {
    await mkdir(options.dir, { recursive: true });
    const deadline = Date.now() + START_TIMEOUT_MS;
    for (let starts = 1; ; starts++) {
      const server = new DevServer(options, options.port ?? (await freePort()));
      await server.#killLeftover();
      try {
        await server.#launch();
        return server;
      } catch (error) {
        if (starts === MAX_STARTS || Date.now() >= deadline) throw error;
      }
    }
  }

  get address(): string {
    return `127.0.0.1:${this.port}`;
  }

  /** Its state is in SQLite, which loses nothing to a kill; a graceful stop would only add seconds. */
  async stop(): Promise<void> {
    this.#isStopping = true;
    const child = this.#child;
    if (!child || !isAlive(child)) return;
    child.kill('SIGKILL');
    await once(child, 'exit');
  }

  async #launch(): Promise<void> {
    const { binary, log } = this.options;
    const child = spawnTied(binary, this.#args(), {
      env: { HOME: this.options.dir, SystemRoot: process.env.SystemRoot },
    });
    this.#child = child;
    child.stdout.resume();
    createInterface(child.stderr).on('line', (line) => {
      this.#lastErrors = [...this.#lastErrors.slice(-9), line];
      log.debug({ line }, 'temporal server');
    });
    await once(child, 'spawn');
    await writeFile(this.#pidFile, String(child.pid));

    for (const deadline = Date.now() + START_TIMEOUT_MS; !(await isListening(this.port)); await sleep(25)) {
      if (isAlive(child) && Date.now() < deadline) continue;
      child.kill('SIGKILL');
      throw new Error(
        [`The embedded Temporal server (${binary}) did not start:`, ...this.#lastErrors].join('\n'),
      );
    }
    if (isAlive(child)) child.once('exit', () => void this.#restart());
    else void this.#restart();
  }

  async #restart(): Promise<void> {
    for (let cause = this.#lastErrors.join('\n'); !this.#isStopping;) {
      this.options.log.error({ cause }, 'the embedded Temporal server is down; starting it again');
      await sleep(backoffMs(1, { firstMs: 1000 }));
      try {
        if (!this.#isStopping) await this.#launch();
        return;
      } catch (error) {
        cause = messageOf(error);
      }
    }
  }

  #args(): string[] {
    const { uiPort, dynamicConfig = [] } = this.options;
    return [
      ['server', 'start-dev', '--ip', '127.0.0.1', '--port', String(this.port)],
      ['--db-filename', this.#dbFile],
      ['--sqlite-pragma', 'journal_mode=WAL', '--sqlite-pragma', 'synchronous=2'],
      uiPort === undefined ? ['--headless'] : ['--ui-port', String(uiPort)],
      ...[...TUNING, FAIRNESS, NO_HTTP_API, ...dynamicConfig].map((setting) => [
        '--dynamic-config-value',
        setting,
      ]),
    ].flat();
  }

  /** Kills a server whose watcher was killed too. A second server would open the same file without complaint. */
  async #killLeftover(): Promise<void> {
    const pid = Number(await readFile(this.#pidFile, 'utf8').catch(() => ''));
    // The number may since have gone to some other process.
    const isOurs = async () => pid > 0 && (await commandLineOf(pid)).includes(this.#dbFile);
    for (let tries = 0; tries < 100 && (await isOurs()); tries++) {
      try {
        process.kill(pid, 'SIGKILL');
      } catch {
        // It has gone in the meantime.
      }
      await sleep(20);
    }
  }
}

function isAlive(child: ChildProcessWithoutNullStreams): boolean {
  return child.exitCode === null && child.signalCode === null;
}

function commandLineOf(pid: number): Promise<string> {
  const read =
    process.platform === 'linux'
      ? readFile(`/proc/${pid}/cmdline`, 'utf8')
      : promisify(execFile)('ps', ['-ww', '-o', 'args=', '-p', String(pid)]).then(({ stdout }) => stdout);
  return read.catch(() => '');
}
