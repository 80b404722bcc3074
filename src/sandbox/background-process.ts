import { EventEmitter, once } from 'node:events';
import { sizeBytes } from '../domain/environment.js';
import type { Redact } from '../domain/redaction.js';
import { cutMiddle } from '../domain/text.js';
import { type Execution, explain } from './execute.js';
import { Output } from './output.js';
import type { Exit, Process, Sandbox } from './sandbox.js';

/** A command that runs on between calls. Its output waits here until it is read. */
export class BackgroundProcess {
  readonly what: string;
  readonly #process: Process;
  readonly #output: Output;
  readonly #news = new EventEmitter();
  #exit: Exit | undefined;

  constructor(
    private readonly sandbox: Sandbox,
    { id, command, argv, input }: { id: string; command: string } & Pick<Execution, 'argv' | 'input'>,
  ) {
    this.what = `the background process ${id} (${cutMiddle(command, 120)})`;
    this.#output = new Output(sizeBytes(sandbox.environment.limits.output));
    this.#process = sandbox.spawn({ argv, hasInput: true });
    const { stream, exited } = this.#process;
    stream.on('data', (chunk: Buffer) => this.#output.add(chunk)).end(input);
    Promise.all([exited, once(stream, 'end')]).then(
      ([exit]) => {
        this.#exit = exit;
        this.#news.emit('exit');
      },
      () => this.#news.emit('exit'),
    );
  }

  get hasExited(): boolean {
    return this.#exit !== undefined;
  }

  /** One that has exited is kept, so that its last words can be read. */
  isAlive(): boolean {
    return this.sandbox.isAlive;
  }

  close(): void {
    this.#process.kill();
  }

  /** Waits for up to `waitMs` or until it exits, then reports what is new. */
  async read(waitMs: number, redact?: Redact): Promise<string> {
    if (!this.#exit && this.isAlive())
      await once(this.#news, 'exit', { signal: AbortSignal.timeout(waitMs) }).catch(() => undefined);
    if (!this.isAlive()) await this.#process.exited;
    const output = this.#output.take(redact);
    const state = this.#exit ? `Exited with code ${this.#exit.code}` : 'Still running';
    const notes = [state, ...explain(this.sandbox, this.#exit, output)];
    return [output.replace(/\n$/, ''), ...notes.map((note) => `[${note}]`)].filter(Boolean).join('\n');
  }
}
