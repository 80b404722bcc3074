import { type Environment, sizeBytes } from '../domain/environment.js';
import type { Redact } from '../domain/redaction.js';
import { durationMs } from '../domain/scalars.js';
import { Clock } from './clock.js';
import { Output } from './output.js';
import { type Answerer, serveRequests } from './requests.js';
import type { Command, Exit, Sandbox } from './sandbox.js';

export interface Execution extends Pick<Command, 'argv' | 'cwd'> {
  input?: string;
  /** Never more than `limits.time`, which is also the default. */
  timeoutS?: number;
  onOutput?: (text: string) => void;
  /** For output that has to be cut. */
  redact?: Redact;
  /** For what the command asks on its descriptor 3. Its time does not run while it waits. */
  answer?: Answerer;
}

export interface Finished {
  code: number;
  output: string;
  /** What the sandbox stopped or refused, worded for the model. */
  notes: string[];
  /** A limit ended it, wherever it had got to. */
  wasStopped?: boolean;
}

export function timeLimit(
  { limits }: Environment,
  timeoutS: number | undefined,
): { ms: number; note: string } {
  const most = durationMs(limits.time);
  const ms = Math.min(most, (timeoutS ?? Infinity) * 1000);
  return {
    ms,
    note: `Stopped after ${ms / 1000} s, ${ms < most ? 'as timeout_s asked' : 'the most that limits.time allows'}.`,
  };
}

/** Runs a command to its end. Whatever it leaves running is killed then. */
export async function execute(
  sandbox: Sandbox,
  { argv, cwd, input, timeoutS, onOutput, redact, answer }: Execution,
): Promise<Finished> {
  const limit = timeLimit(sandbox.environment, timeoutS);
  const output = new Output(sizeBytes(sandbox.environment.limits.output));
  const process = sandbox.spawn({
    argv,
    cwd,
    hasInput: input !== undefined,
    hasRequests: answer !== undefined,
  });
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

/** A program reports a wall of the sandbox as an ordinary error, which a model would go on trying to mend. */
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
  return [
    output.replace(/\n$/, ''),
    ...[...(code === 0 ? [] : [`Exit code ${code}`]), ...notes].map((note) => `[${note}]`),
  ]
    .filter(Boolean)
    .join('\n');
}
