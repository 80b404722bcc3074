import { StringDecoder } from 'node:string_decoder';
import { MAX_SECRET_REACH, type Redact, redactor } from '../domain/redaction.js';

/** Keeps the head and the tail of a stream's text, and drops the middle as it reads. */
export class Output {
  readonly #decoder = new StringDecoder('utf8');
  /** Of each end. It is more than is shown, since half of a secret would not be known for one. */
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
    const [text, half] = [this.#head + this.#tail.join(''), Math.floor(this.maxChars / 2)];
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
    // In bulk, so that many small chunks cost no more than a few large ones.
    if (this.#tailChars > 2 * this.#keptChars) {
      this.#dropped += this.#tailChars - this.#keptChars;
      this.#tail = [this.#tail.join('').slice(-this.#keptChars)];
      this.#tailChars = this.#keptChars;
    }
    return text;
  }
}
