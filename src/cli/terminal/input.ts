import { type Interface, createInterface } from 'node:readline';
import { Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { decodeFile } from '../../domain/decode.js';
import { endLine, note } from './output.js';

interface Question {
  /** Text that is put on the line for the user to edit. */
  draft?: string;
  isSecret?: boolean;
  /** Withdraws the question. */
  signal?: AbortSignal;
}

export const isInteractive = () => process.stdin.isTTY === true;

const decodePiped = (bytes: Buffer) => decodeFile(bytes, 'Standard input', 'Send it as UTF-8.');

/** All of standard input. */
export async function readPiped(): Promise<string> {
  return decodePiped(await buffer(process.stdin));
}

/** Reads lines from standard input. Piped lines are queued; a line typed before a question does not answer it. */
export class Input {
  /** Called with each line that is typed while no question is open. */
  onStrayLine: ((line: string) => void) | undefined;
  readonly #piped: string[] = [];
  #reader: Interface | undefined;
  #answer: ((line: string | undefined) => void) | undefined;
  #isMuted = false;
  #isClosed = false;

  /** Returns nothing if input has ended, or the question was withdrawn. */
  async ask(prompt: string, question: Question = {}): Promise<string | undefined> {
    const line = await this.#nextLine(prompt, question);
    return line === undefined || isInteractive() ? line : decodePiped(Buffer.from(line, 'latin1'));
  }

  async #nextLine(prompt: string, { draft, isSecret, signal }: Question): Promise<string | undefined> {
    const reader = (this.#reader ??= this.#open());
    if (this.#piped.length > 0 || this.#isClosed || signal?.aborted) return this.#piped.shift();
    endLine();
    const answer = new Promise<string | undefined>((resolve) => (this.#answer = resolve));
    const withdraw = () => {
      if (isInteractive()) note('');
      this.#answer?.(undefined);
    };
    signal?.addEventListener('abort', withdraw);
    if (isInteractive()) {
      reader.setPrompt(prompt);
      reader.prompt();
      // What was typed ahead was not meant for this.
      reader.write(null, { ctrl: true, name: 'k' });
      if (draft) reader.write(draft);
      this.#isMuted = isSecret === true;
    }
    return answer.finally(() => {
      if (this.#isMuted) note('');
      this.#answer = undefined;
      this.#isMuted = false;
      if (!this.#isClosed) reader.setPrompt('');
      signal?.removeEventListener('abort', withdraw);
    });
  }

  async confirm(question: string): Promise<boolean> {
    return /^y(es)?$/i.test((await this.ask(`${question} [y/N] `))?.trim() ?? '');
  }

  close(): void {
    this.#reader?.close();
  }

  #open(): Interface {
    const output = new Writable({
      write: (chunk: Buffer, _encoding, done) => {
        if (!this.#isMuted) process.stderr.write(chunk);
        done();
      },
    });
    Object.defineProperty(output, 'columns', { get: () => process.stderr.columns });
    // Latin-1 keeps each byte of a piped line, for `ask` to decode.
    if (!isInteractive()) process.stdin.setEncoding('latin1');
    return (
      createInterface({ input: process.stdin, output, terminal: isInteractive(), prompt: '' })
        .on('line', (line) => {
          const answer = this.#answer;
          this.#answer = undefined;
          if (answer) answer(line);
          else if (isInteractive()) this.onStrayLine?.(line);
          else this.#piped.push(line);
        })
        // In raw mode the terminal sends no signal.
        .on('SIGINT', () => process.kill(process.pid, 'SIGINT'))
        .on('close', () => {
          this.#isClosed = true;
          this.#answer?.(undefined);
        })
    );
  }
}
