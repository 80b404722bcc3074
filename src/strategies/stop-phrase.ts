const WORD_CHARACTER = /[\p{sc=Latin}\p{sc=Cyrillic}\p{sc=Greek}\d]/u;
const END_OF_CLAUSE = /[.,;:!?\n—–]|\s-\s/;
const TAKES_IT_BACK =
  /\b(not|no|non|un|never|cannot|neither|nor|without|until|unless|if|when|once|before|whether)\b|n['’]t\b/i;
/** Bounds the work for each place at which the phrase stands. */
const MAX_CLAUSE_CHARS = 200;

/**
 * Whether a message says the phrase: as whole words, and neither as a question nor after a negation or a condition
 * in its clause. So "APPROVED" is not said by "NOT APPROVED", "UNAPPROVED" or "Once it is APPROVED, send it".
 */
export function saysPhrase(text: string, phrase: string): boolean {
  for (let at = text.indexOf(phrase); at >= 0; at = text.indexOf(phrase, at + 1)) {
    const end = at + phrase.length;
    const before = text.slice(Math.max(0, at - MAX_CLAUSE_CHARS), at);
    const clause = before.split(END_OF_CLAUSE).at(-1)?.replaceAll('_', ' ') ?? '';
    if (!splitsWord(text, at) && !splitsWord(text, end) && text[end] !== '?' && !TAKES_IT_BACK.test(clause))
      return true;
  }
  return false;
}

function splitsWord(text: string, at: number): boolean {
  return WORD_CHARACTER.test(text[at - 1] ?? '') && WORD_CHARACTER.test(text[at] ?? '');
}
