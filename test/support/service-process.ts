// The built product as a real process, driven through its API.
import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { Client, Connection } from '@temporalio/client';
import { stringify } from 'yaml';
import type { Task } from './outside.js';
import { type Defer, scratchDir } from './scratch.js';
import { until } from './until.js';

export const API_KEY = 'test-admin-key-000111222';
export const MODEL_KEY = 'test-model-key-333444555';
export const ENDED = ['completed', 'failed', 'cancelled'];

export class Service {
  readonly dir: string;
  /** Nothing else is inherited, least of all a real model's key. */
  env: Record<string, string | undefined> = {
    PATH: process.env.PATH,
    HOME: process.env.HOME,
    XDG_CACHE_HOME: process.env.XDG_CACHE_HOME,
    PERDURE_TEMPORAL_BIN: process.env.PERDURE_TEMPORAL_BIN,
    PERDURE_API_KEY: API_KEY,
    MODEL_KEY,
  };
  bin = resolve('dist/src/cli/main.js');
  /** How long to wait for a line of the log, if not as long as for anything else. */
  logLimitMs?: number;
  url = '';
  stdout = '';
  stderr = '';
  process!: ChildProcess;
  exited!: Promise<number | null>;

  constructor(
    private readonly defer: Defer,
    /** Written as `perdure.yaml` in the working directory at each start. */
    public config?: any,
  ) {
    this.dir = scratchDir(defer);
    defer(() => this.kill());
  }

  write(path: string, content: string | Buffer): string {
    mkdirSync(dirname(join(this.dir, path)), { recursive: true });
    writeFileSync(join(this.dir, path), content);
    return join(this.dir, path);
  }

  launch(...args: string[]): void {
    if (this.config) this.write('perdure.yaml', stringify(this.config, { aliasDuplicateObjects: false }));
    this.stdout = this.stderr = '';
    this.process = spawn(process.execPath, [this.bin, 'serve', '--port', '0', ...args], {
      cwd: this.dir,
      env: this.env,
    });
    this.process.stdout!.on('data', (data) => (this.stdout += data));
    this.process.stderr!.on('data', (data) => (this.stderr += data));
    this.exited = once(this.process, 'close').then(([code]) => code);
  }

  /** Runs another command to its end, in the service's folder and environment. */
  command(...args: string[]): Promise<{ code: number; output: string }> {
    return new Promise((resolve) =>
      execFile(
        process.execPath,
        [this.bin, ...args],
        { cwd: this.dir, env: this.env },
        (error, stdout, stderr) => resolve({ code: Number(error?.code ?? 0), output: stdout + stderr }),
      ),
    );
  }

  /** Waits for a line of the log. */
  logged(message: string | RegExp): Promise<any> {
    return until(
      `the log to say ${message}`,
      () => {
        const lines = this.stderr.split('\n').slice(0, -1);
        const entry = lines
          .filter((line) => line.startsWith('{'))
          .map((line) => JSON.parse(line))
          .find(({ msg }) => msg?.match(message));
        if (!entry && this.process.exitCode !== null) throw new Error(`The service exited:\n${this.stderr}`);
        return entry;
      },
      this.logLimitMs,
    );
  }

  async start(...args: string[]): Promise<this> {
    this.launch(...args);
    await this.listening();
    await this.logged(/^ready$/);
    return this;
  }

  async listening(): Promise<void> {
    this.url = `http://127.0.0.1:${(await this.logged(/^listening$/)).port}`;
  }

  async kill(signal: NodeJS.Signals = 'SIGKILL'): Promise<number | null> {
    this.process?.kill(signal);
    return this.exited;
  }

  async crash(): Promise<void> {
    await this.kill();
    await this.start();
  }

  async request(method: string, path: string, body?: unknown, headers: Record<string, string> = {}) {
    const isRaw = typeof body === 'string' || Buffer.isBuffer(body) || body instanceof FormData;
    const response = await fetch(this.url + path, {
      method,
      headers: {
        authorization: `Bearer ${API_KEY}`,
        ...(!isRaw && body !== undefined && { 'content-type': 'application/json' }),
        ...headers,
      },
      body: isRaw ? (body as string) : JSON.stringify(body),
    });
    const bytes = Buffer.from(await response.arrayBuffer());
    const text = bytes.toString();
    const json: any = response.headers.get('content-type')?.includes('json') ? JSON.parse(text) : undefined;
    return { status: response.status, headers: response.headers, bytes, text, json };
  }

  /** One round of housekeeping, after any that the service began by itself. */
  async sweep(): Promise<any> {
    const { status, text, json } = await until('housekeeping to be free', async () => {
      const response = await this.request('POST', '/v1/system/housekeeping');
      return response.status !== 409 && response;
    });
    if (status >= 300) throw new Error(`Housekeeping: ${status} ${text}`);
    return json;
  }

  async #succeed(...args: Parameters<Service['request']>): Promise<any> {
    const { status, text, json } = await this.request(...args);
    if (status >= 300) throw new Error(`${args[0]} ${args[1]}: ${status} ${text}`);
    return json ?? text;
  }

  get = (path: string, headers?: Record<string, string>) => this.#succeed('GET', path, undefined, headers);
  post = (path: string, body?: unknown, headers?: Record<string, string>) =>
    this.#succeed('POST', path, body, headers);
  submit = (task: Task, fields: object = {}) =>
    this.post('/v1/runs', { agent: 'clerk', input: task.input, ...fields });
  replay = (run: { id: string }, body: object = {}) => this.post(`/v1/runs/${run.id}/replay`, body);
  decide = (approval: { id: string }, body: object) =>
    this.request('POST', `/v1/approvals/${approval.id}`, body);
  steps = async (run: { id: string }): Promise<any[]> =>
    (await this.get(`/v1/runs/${run.id}/steps?limit=1000`)).data;
  events = async (run: { id: string }): Promise<any[]> =>
    (await this.get(`/v1/runs/${run.id}/events?limit=1000`)).data;
  approvals = async (run: { id: string }): Promise<any[]> =>
    (await this.get(`/v1/approvals?run_id=${run.id}`)).data;

  /** Waits for a status, and fails at once if the run ends in another. */
  reach(run: { id: string }, status: string): Promise<any> {
    return until(
      `${run.id} to be ${status}`,
      async () => {
        const now = await this.get(`/v1/runs/${run.id}${status === 'running' ? '' : '?wait=1'}`);
        if (now.status !== status && ENDED.includes(now.status))
          throw new Error(`It is ${now.status}: ${JSON.stringify(now.error)}`);
        return now.status === status && now;
      },
      100_000,
    ).catch(async (error) => {
      const now = await this.get(`/v1/runs/${run.id}`);
      throw new Error(`${error.message}\n${JSON.stringify(now)}\n${this.stderr.slice(-2000)}`);
    });
  }

  async complete(task: Task, fields: object = {}): Promise<any> {
    return this.reach(await this.submit(task, fields), 'completed');
  }

  pending(run: { id: string }, count = 1): Promise<any[]> {
    return until(`${count} pending approvals`, async () => {
      const pending = (await this.approvals(run)).filter(({ status }) => status === 'pending');
      return pending.length === count && pending;
    });
  }

  /** A plain client of the service's Temporal server, as an operator would have. */
  async temporal(): Promise<Client> {
    const { address, namespace } = (await this.get('/v1/system')).temporal;
    const connection = await Connection.connect({ address });
    this.defer(() => connection.close());
    return new Client({ connection, namespace });
  }
}
