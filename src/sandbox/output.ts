import { StringDecoder } from 'node:string_decoder';

/** Keeps the head and the tail of a stream's text, and drops the middle as it reads. */
export class Output {
  readonly #decoder = new StringDecoder('utf8');
  #head = '';
  #tail: string[] = [];
  #tailChars = 0;
  #dropped = 0;

  constructor(private readonly maxChars: number) {}

  /** Returns the chunk as text. */
  add(chunk: Buffer): string {
    return this.#keep(this.#decoder.write(chunk));
  }

  /** Call at the stream's end, which may be in the middle of a character. */
  end(): void {
    this.#keep(this.#decoder.end());
  }

  /** Returns what has been kept since the last call. */
  take(): string {
    const tail = this.#tail.join('');
    const excess = Math.max(0, tail.length - Math.floor(this.maxChars / 2));
    const dropped = this.#dropped + excess;
    const gap =
      dropped > 0 ? `\n[… ${dropped} characters dropped: output is limited by limits.output …]\n` : '';
    // Whole lines where that costs little, since half of a secret would not be known for one.
    const head = dropped > 0 ? this.#head.replace(/\n[^\n]{0,200}$/, '\n') : this.#head;
    const text = head + gap + (dropped > 0 ? tail.slice(excess).replace(/^[^\n]{0,200}\n(?!$)/, '') : tail);
    [this.#head, this.#tail, this.#tailChars, this.#dropped] = ['', [], 0, 0];
    return text.toWellFormed();
  }

  #keep(text: string): string {
    const half = Math.floor(this.maxChars / 2);
    const room = half - this.#head.length;
    this.#head += text.slice(0, room);
    const rest = text.slice(room);
    if (rest) this.#tail.push(rest);
    this.#tailChars += rest.length;
    // In bulk, so that many small chunks cost no more than a few large ones.
    if (this.#tailChars > 2 * half) {
      this.#dropped += this.#tailChars - half;
      this.#tail = [this.#tail.join('').slice(-half)];
      this.#tailChars = half;
    }
    return text;
  }
}
