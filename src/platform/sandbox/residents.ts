// Processes that keep running between a thread's tool calls.
import { randomUUID } from 'node:crypto';
import { EventEmitter, once } from 'node:events';
import { z } from 'zod';
import { sizeBytes } from '../../domain/environment.js';
import type { Redact } from '../../domain/redaction.js';
import { cutMiddle } from '../../domain/text.js';
import { Output, type SandboxCommand, explain, timeLimit, withNotes } from './execute.js';
import { pythonCommand } from './project.js';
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
    { id, command, argv, input }: { id: string; command: string } & Pick<SandboxCommand, 'argv' | 'input'>,
  ) {
    this.what = `the background process ${id} (${cutMiddle(command, 120)})`;
    this.#output = new Output(sizeBytes(sandbox.environment.limits.output));
    this.#process = sandbox.spawn({ argv, hasInput: true });
    const { stream, exited } = this.#process;
    stream.on('data', (chunk: Buffer) => this.#output.add(chunk)).end(input);
    const announce = () => this.#news.emit('exit');
    Promise.all([exited, once(stream, 'end')])
      .then(([exit]) => (this.#exit = exit))
      .then(announce, announce);
  }

  get hasExited(): boolean {
    return this.#exit !== undefined;
  }

  /** A process that has exited still counts, so that its last output can be read. */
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
    return withNotes(output, [state, ...explain(this.sandbox, this.#exit, output)]);
  }
}

/** How long a cell that is out of time has to heed its interrupt before the kernel is killed. */
const GRACE_MS = 3000;
const MAX_REPLY_BYTES = 32 * 1024 * 1024;

const Reply = z.object({
  value: z.string().nullable(),
  error: z.object({ name: z.string(), message: z.string(), traceback: z.string() }).nullable(),
  /** PNG files, in base64. */
  figures: z.array(z.string()),
});

export type CellResult = z.infer<typeof Reply> & { printed: string; notes: string[]; wasStopped: boolean };

export interface Cell {
  code: string;
  number: number;
  timeoutS: number | undefined;
  onOutput: (text: string) => void;
  redact?: Redact;
}

/** A Python process whose variables last from cell to cell (`runtime/kernel.py`). */
export class NotebookKernel {
  readonly what = 'the notebook’s kernel, with its variables';
  readonly #process: Process;
  readonly #chunks: AsyncIterator<Buffer, undefined>;
  #hasExited = false;

  constructor(private readonly sandbox: Sandbox) {
    this.#process = sandbox.spawn({ argv: pythonCommand(sandbox.enclosure, 'kernel.py'), hasInput: true });
    this.#chunks = this.#process.stream[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
    const markExited = () => (this.#hasExited = true);
    this.#process.exited.then(markExited, markExited);
  }

  isAlive(): boolean {
    return this.sandbox.isAlive && !this.#hasExited;
  }

  close(): void {
    this.#process.kill();
    this.#process.stream.destroy();
  }

  async run({ code, number, timeoutS, onOutput, redact }: Cell): Promise<CellResult> {
    const limit = timeLimit(this.sandbox.environment, timeoutS);
    const output = new Output(sizeBytes(this.sandbox.environment.limits.output));
    const mark = `\0${randomUUID()}`;
    const startedAt = Date.now();
    const overdue = setTimeout(() => this.#process.kill(), limit.ms + GRACE_MS);
    const request = { code: code.toWellFormed(), number, mark, timeout_s: limit.ms / 1000 };
    this.#process.stream.write(`${JSON.stringify(request)}\n`);
    try {
      const line = await this.#readReply(Buffer.from(mark), (chunk) => onOutput(output.add(chunk)));
      const exit = line === undefined ? await this.#process.exited : undefined;
      const death = {
        name: 'KernelDied',
        message: '',
        traceback: `The kernel ended (exit code ${exit?.code}), and its variables are lost.`,
      };
      const reply =
        line === undefined ? { value: null, error: death, figures: [] } : Reply.parse(JSON.parse(line));
      const printed = output.take(redact);
      const isLate = reply.error !== null && Date.now() - startedAt >= limit.ms;
      const notes = explain(this.sandbox, exit, printed + (reply.error?.message ?? ''));
      if (isLate) notes.unshift(limit.note);
      return { ...reply, printed, notes, wasStopped: isLate || line === undefined };
    } finally {
      clearTimeout(overdue);
    }
  }

  /** Returns the marked lines joined, or nothing if the kernel ends first. All else is the cell's own output. */
  async #readReply(mark: Buffer, onPrinted: (chunk: Buffer) => void): Promise<string | undefined> {
    let held: Buffer = Buffer.alloc(0);
    let reply = '';
    for (;;) {
      const at = held.indexOf(mark);
      // A mark starts with NUL, and may be split between two chunks.
      const maybeMark = held.indexOf(0, Math.max(0, held.length - mark.length));
      const printedUpTo = at >= 0 ? at : maybeMark >= 0 ? maybeMark : held.length;
      onPrinted(held.subarray(0, printedUpTo));
      held = held.subarray(printedUpTo);

      const lineEnd = at >= 0 ? held.indexOf('\n') : -1;
      if (lineEnd === mark.length) return reply;
      if (reply.length + held.length > MAX_REPLY_BYTES) return void this.close();
      if (lineEnd >= 0) {
        reply += held.toString('latin1', mark.length, lineEnd);
        held = held.subarray(lineEnd + 1);
        continue;
      }
      const { value } = await this.#chunks.next();
      if (!value) return void onPrinted(held);
      held = Buffer.concat([held, value]);
    }
  }
}
