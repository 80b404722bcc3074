import { stemmer } from 'stemmer';

const MAX_TERM_CHARS = 48;

/** Scripts with no spaces between words, and Korean, which joins particles to its nouns. */
const UNSPACED = ['Han', 'Hiragana', 'Katakana', 'Hangul', 'Thai', 'Lao', 'Khmer', 'Myanmar']
  .map((script) => String.raw`\p{sc=${script}}`)
  .join('');
const UNSPACED_RUN = new RegExp(`([${UNSPACED}ー]+)`, 'u');
const WORD = /[\p{L}\p{N}][\p{L}\p{N}\p{M}]*/gu;
const WORD_IN_ONE_CHARACTER = /[\p{sc=Han}\p{sc=Hangul}]/u;
/** Accents and vowel points that people leave out when they type. */
const OPTIONAL_MARKS = /(?<=[\p{sc=Latin}\p{sc=Greek}\p{sc=Arabic}\p{sc=Hebrew}])\p{M}+/gu;

const STOP_WORDS = new Set(
  `a about also am an and any are as at be been but by can could d did do does for from had has have he her him
  his how i if in into is it its just ll m me my of on or our please re s she should so some t than that the their
  them then there these they this those to ve was we were what when where which who why with would you your`.split(
    /\s+/,
  ),
);

/**
 * What is indexed and what is searched for. It is cut here, so both databases find the same things, and
 * neither ever sees a quote or an operator. A change to it needs a migration that cuts stored text anew.
 */
export function termsOf(text: string, { keepsStopWords = false } = {}): string[] {
  const folded = text
    .normalize('NFKD')
    .toLowerCase()
    .replace(/\p{Default_Ignorable_Code_Point}/gu, '')
    .replace(OPTIONAL_MARKS, '')
    .replaceAll('ß', 'ss')
    .normalize('NFC');
  return (folded.match(WORD) ?? [])
    .flatMap((word) => word.split(UNSPACED_RUN))
    .filter((part) => part !== '' && (keepsStopWords || !STOP_WORDS.has(part)))
    .flatMap((part) => (UNSPACED_RUN.test(part) ? pairsOf(part) : stemOf(part)));
}

function stemOf(word: string): string[] {
  const short = Array.from(word).slice(0, MAX_TERM_CHARS).join('');
  return [/^[a-z]+$/.test(short) ? stemmer(short) : short];
}

/** Overlapping pairs need no dictionary, and a word gives the same ones in any sentence. */
function pairsOf(run: string): string[] {
  const characters = Array.from(run);
  return characters.flatMap((character, at) => [
    ...(characters.length === 1 || WORD_IN_ONE_CHARACTER.test(character) ? [character] : []),
    ...(at + 1 < characters.length ? [characters.slice(at, at + 2).join('')] : []),
  ]);
}
