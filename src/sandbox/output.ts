import { StringDecoder } from 'node:string_decoder';

const MAX_WORD_CHARS = 8192;

/**
 * How much more to drop at a cut, since half of a secret would not be known for one: the rest of the line
 * where that costs little, and otherwise the rest of the word. `edge` reads away from the cut.
 */
function cutShort(edge: string): number {
  return (/^[^\n]{0,200}\n/.exec(edge) ?? /^[^\s"']*[\s"']/.exec(edge))?.[0].length ?? 0;
}

const backwards = (text: string) => text.split('').reverse().join('');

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
    let [head, tail] = [this.#head, this.#tail.join('')];
    const [half, total] = [Math.floor(this.maxChars / 2), head.length + this.#dropped + tail.length];
    if (total > 2 * half) {
      const reach = Math.min(MAX_WORD_CHARS, Math.floor(half / 2));
      tail = tail.slice(-half);
      tail = tail.slice(cutShort(tail.slice(0, reach)));
      head = head.slice(0, half - cutShort(backwards(head.slice(half - reach))));
      head += `\n[… ${total - head.length - tail.length} characters dropped: output is limited by limits.output …]\n`;
    }
    [this.#head, this.#tail, this.#tailChars, this.#dropped] = ['', [], 0, 0];
    return (head + tail).toWellFormed();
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
