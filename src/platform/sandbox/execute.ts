import type { Duplex } from 'node:stream';
import { StringDecoder } from 'node:string_decoder';
import { type Environment, sizeBytes } from '../../domain/environment.js';
import { MAX_SECRET_REACH, type Redact, redactor } from '../../domain/redaction.js';
import { durationMs } from '../../domain/scalars.js';
import type { Command, Exit, Sandbox } from './sandbox.js';

export interface SandboxCommand extends Pick<Command, 'argv' | 'cwd'> {
  input?: string;
  /** The timeout is capped at `limits.time`, which is also the default. */
  timeoutS?: number;
  onOutput?: (text: string) => void;
  /** Redacts output before it is cut, so that no secret is split. */
  redact?: Redact;
  /** Answers what the command asks on its descriptor 3. The command's time limit is paused meanwhile. */
  answer?: Answerer;
}

export interface Finished {
  code: number;
  output: string;
  /** What the sandbox stopped or refused, worded for the model. */
  notes: string[];
  /** Whether a limit ended the command before it had finished. */
  wasStopped?: boolean;
}

export function timeLimit({ limits }: Environment, timeoutS = Infinity): { ms: number; note: string } {
  const most = durationMs(limits.time);
  const ms = Math.min(most, timeoutS * 1000);
  const reason = ms < most ? 'as timeout_s asked' : 'the most that limits.time allows';
  return { ms, note: `Stopped after ${ms / 1000} s, ${reason}.` };
}

/** Runs a command to its end. Whatever it leaves running is killed then. */
export async function execute(
  sandbox: Sandbox,
  { argv, cwd, input, timeoutS, onOutput, redact, answer }: SandboxCommand,
): Promise<Finished> {
  const limit = timeLimit(sandbox.environment, timeoutS);
  const output = new Output(sizeBytes(sandbox.environment.limits.output));
  const process = sandbox.spawn({ argv, cwd, hasInput: input !== undefined, hasRequests: Boolean(answer) });
  const notes: string[] = [];
  const stop = () => {
    process.kill();
    // Only a process outside the command, handed its output, could keep that open.
    setTimeout(() => process.stream.push(null), 2000).unref();
  };
  const clock = new Clock(limit.ms, () => {
    notes.push(limit.note);
    stop();
  });
  const ended = new AbortController();
  let broken: { error: unknown } | undefined;
  if (answer && process.requests) {
    const answerOrStop = (line: string) =>
      clock.pausedFor(answer(line, ended.signal)).catch((error: unknown) => {
        if (!ended.signal.aborted) broken = { error };
        stop();
        throw error;
      });
    serveRequests(process.requests, answerOrStop).catch(() => undefined);
  }
  try {
    process.stream.end(input);
    for await (const chunk of process.stream) {
      const text = output.add(chunk as Buffer);
      onOutput?.(text);
    }
    output.end();
    const exit = await process.exited;
    if (broken) throw broken.error;
    const text = output.take(redact);
    const wasStopped = notes.length > 0 || Boolean(exit.limit);
    return { code: exit.code, output: text, wasStopped, notes: [...notes, ...explain(sandbox, exit, text)] };
  } finally {
    clock.stop();
    ended.abort();
    process.requests?.destroy();
  }
}

const LIMIT_WORDS = { memory: 'of memory', processes: 'processes', disk: 'of disk' };
const NO_NETWORK =
  /Network is unreachable|Temporary failure in name resolution|Could not resolve host|Name or service not known|EAI_AGAIN|ENETUNREACH|ENOTFOUND/;

/** Explains the sandbox's restrictions. Programs report them as ordinary errors, which a model would keep trying to fix. */
export function explain(sandbox: Sandbox, exit: Exit | undefined, output: string): string[] {
  const { limits, mode, network } = sandbox.environment;
  const notes = sandbox.takeRefusals().map((reason) => `The network proxy refused a request: ${reason}`);
  if (exit?.limit)
    notes.push(
      `Stopped for using more than ${limits[exit.limit]} ${LIMIT_WORDS[exit.limit]} (limits.${exit.limit}).`,
    );
  if (output.includes('\uFFFD')) notes.push('Each \uFFFD stands for bytes that are not valid UTF-8 text.');
  if (mode === 'build-unsafe') return notes;

  if (/Read-only file system|EROFS/.test(output)) {
    notes.push(
      mode === 'plan'
        ? 'In plan mode the workspace is read-only; only /tmp can be written.'
        : 'Only the workspace, /tmp and writable mounts can be written.',
    );
  }
  if (NO_NETWORK.test(output)) {
    const hosts = [...network.allow, ...network.fetch_only];
    notes.push(
      hosts.length === 0
        ? 'The sandbox has no network (network.allow is empty).'
        : `The only way out is $HTTP_PROXY, to: ${hosts.join(', ')}.`,
    );
  }
  return notes;
}

export function describe({ code, output, notes }: Finished): string {
  return withNotes(output, code === 0 ? notes : [`Exit code ${code}`, ...notes]);
}

export function withNotes(output: string, notes: string[]): string {
  return [output.replace(/\n$/, ''), ...notes.map((note) => `[${note}]`)].filter(Boolean).join('\n');
}

const MAX_REQUEST_CHARS = 8 * 1024 * 1024;

/** Answers one line from the command. `signal` aborts if the command ends first. If it throws, the command is killed. */
export type Answerer = (line: string, signal: AbortSignal) => Promise<object>;

/** Answers each line with one line, until the command closes its end. The command sends nothing while it waits. */
async function serveRequests(channel: Duplex, answer: (line: string) => Promise<object>): Promise<void> {
  let line = '';
  for await (const chunk of channel.setEncoding('utf8') as AsyncIterable<string>) {
    if (line.length <= MAX_REQUEST_CHARS) line += chunk;
    if (!chunk.endsWith('\n')) continue;
    const reply =
      line.length > MAX_REQUEST_CHARS
        ? { error: 'The arguments may take at most 8 MiB as JSON.' }
        : await answer(line);
    line = '';
    channel.write(`${JSON.stringify(reply)}\n`);
  }
}

/** A time limit that can be paused. */
class Clock {
  #timer: NodeJS.Timeout | undefined;
  #startedAt = 0;
  #isStopped = false;

  constructor(
    private leftMs: number,
    private readonly onTimeUp: () => void,
  ) {
    this.#start();
  }

  pausedFor<T>(work: Promise<T>): Promise<T> {
    clearTimeout(this.#timer);
    this.leftMs -= performance.now() - this.#startedAt;
    return work.finally(() => this.#start());
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  #start(): void {
    if (this.#isStopped) return;
    this.#startedAt = performance.now();
    this.#timer = setTimeout(this.onTimeUp, Math.max(0, this.leftMs));
  }
}

/** Keeps the head and the tail of a stream's text, and drops the middle as it reads. */
export class Output {
  readonly #decoder = new StringDecoder('utf8');
  /** How much of each end is kept. It is more than is shown, since half of a secret could not be recognised. */
  readonly #keptChars: number;
  #head = '';
  #tail: string[] = [];
  #tailChars = 0;
  #dropped = 0;

  constructor(private readonly maxChars: number) {
    this.#keptChars = Math.floor(maxChars / 2) + MAX_SECRET_REACH;
  }

  /** Returns the chunk as text. */
  add(chunk: Buffer): string {
    return this.#keep(this.#decoder.write(chunk));
  }

  /** Call at the stream's end, which may be in the middle of a character. */
  end(): void {
    this.#keep(this.#decoder.end());
  }

  /** Returns what has been kept since the last call. Text that has to be cut is redacted first. */
  take(redact: Redact = redactor([])): string {
    const text = this.#head + this.#tail.join('');
    const half = Math.floor(this.maxChars / 2);
    const dropped = text.length + this.#dropped - 2 * half;
    [this.#head, this.#tail, this.#tailChars, this.#dropped] = ['', [], 0, 0];
    if (dropped <= 0) return text.toWellFormed();
    const note = `\n[… ${dropped} characters dropped: output is limited by limits.output …]\n`;
    return (redact(text, { to: half }) + note + redact(text, { from: text.length - half })).toWellFormed();
  }

  #keep(text: string): string {
    const room = this.#keptChars - this.#head.length;
    this.#head += text.slice(0, room);
    const rest = text.slice(room);
    if (rest) this.#tail.push(rest);
    this.#tailChars += rest.length;
    // The tail is trimmed in bulk, so that many small chunks cost no more than a few large ones.
    if (this.#tailChars > 2 * this.#keptChars) {
      this.#dropped += this.#tailChars - this.#keptChars;
      this.#tail = [this.#tail.join('').slice(-this.#keptChars)];
      this.#tailChars = this.#keptChars;
    }
    return text;
  }
}
