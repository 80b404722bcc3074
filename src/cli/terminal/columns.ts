// Lays text out by the cells that it takes on a terminal.
import { safe } from './output.js';

const WIDE = /[\p{Emoji_Presentation}\p{Script=Han}\p{Script=Hangul}\u3000-\u30ff\uff01-\uff60]/u;
const segmenter = new Intl.Segmenter();

const lettersOf = (text: string) => [...segmenter.segment(text)].map(({ segment }) => segment);

export const widthOf = (text: string) =>
  lettersOf(text).reduce((sum, each) => sum + (WIDE.test(each) ? 2 : 1), 0);

export const padTo = (text: string, width: number) => text + ' '.repeat(Math.max(0, width - widthOf(text)));

/** Breaks text into lines, at spaces where it can. Line breaks become spaces, and control characters are spelt out. */
export function wrap(text: string, width: number): string[] {
  const lines: string[] = [];
  let line = '';
  for (const word of safe(text).split(/\s+/).filter(Boolean)) {
    const isTooLong = widthOf(word) > width;
    for (const [index, piece] of (isTooLong ? lettersOf(word) : [word]).entries()) {
      const longer = line && index === 0 ? `${line} ${piece}` : line + piece;
      const fits = widthOf(longer) <= width;
      if (!fits) lines.push(line);
      line = fits ? longer : piece;
    }
  }
  return [...lines, line];
}
