import { aside } from './asides.js';

/** Turns a draft that may start over into text that is only ever added to, as this protocol can take nothing back. */
export class Typewriter {
  /** Of the present draft. */
  #shown = '';
  #unsent = '';
  #isMidParagraph = false;

  /** A new attempt is kept back for as long as it repeats the last, so that a retry may pass unseen. */
  show(draft: string, { isWhole = false } = {}): void {
    if (!draft.startsWith(this.#shown)) {
      if (!isWhole && this.#shown.startsWith(draft)) return;
      this.interject('The reply above was cut off. It starts again:');
      this.#shown = '';
    }
    const added = draft.slice(this.#shown.length);
    this.#unsent += added;
    this.#isMidParagraph ||= added !== '';
    this.#shown = draft;
  }

  /** The next draft is another turn's. */
  endParagraph(): void {
    this.#break();
    this.#shown = '';
  }

  interject(line: string): void {
    this.#break();
    this.#unsent += aside(line);
  }

  take(): string {
    const text = this.#unsent;
    this.#unsent = '';
    return text;
  }

  #break(): void {
    if (this.#isMidParagraph) this.#unsent += '\n\n';
    this.#isMidParagraph = false;
  }
}
