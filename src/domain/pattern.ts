// Schemas come from programs in many languages, whose regular expressions are laxer than JavaScript's
// Unicode mode. Dropping that mode is no cure, as `\p{L}` and `\A` would then match other text in silence.

const LEADING_FLAGS = /^(\^?)\(\?([ims]+)\)/;
const ESCAPE = String.raw`\\[pPu]\{[^{}]*\}|\\0[0-7]{1,2}|\\[^]`;
const OUTSIDE_CLASS = new RegExp(
  String.raw`${ESCAPE}|\[(?:\\[^]|[^\\\]])*\]?|\(\?P<|\{\d*,?\d*\}|[{}\]]`,
  'gu',
);
const INSIDE_CLASS = new RegExp(`${ESCAPE}|[^]`, 'gu');
const CLASS_ESCAPE = /^\\[dswp]/i;

const SPELLINGS = new Map([
  ['(?P<', '(?<'],
  ['\\A', '(?<![^])'],
  ['\\z', '(?![^])'],
  ['\\Z', '(?![^])'],
]);

/**
 * Compiles the `pattern` of a JSON Schema as its author meant it: `\-` is a hyphen, a lone `{` is a brace, and
 * `(?i)`, `(?P<name>…)`, `\A` and `\z` are as in Python or Go. Throws a `SyntaxError` for any other dialect.
 */
export function compilePattern(pattern: string): RegExp {
  try {
    return new RegExp(pattern, 'u');
  } catch (error) {
    const flags = LEADING_FLAGS.exec(pattern)?.[2] ?? '';
    try {
      return new RegExp(pattern.replace(LEADING_FLAGS, '$1').replace(OUTSIDE_CLASS, respell), `u${flags}`);
    } catch {
      // The first error quotes the pattern as it was written.
      throw error;
    }
  }
}

export function isReadablePattern(pattern: string): boolean {
  try {
    compilePattern(pattern);
    return true;
  } catch {
    return false;
  }
}

function respell(token: string): string {
  if (token.startsWith('[')) return respellClass(token);
  if (/^\{,\d+\}$/.test(token)) return token.replace(',', '0,');
  if (/^\{\d/.test(token)) return token;
  return (
    SPELLINGS.get(token) ?? (token.startsWith('\\') ? respellEscape(token) : token.replace(/[{}\]]/g, '\\$&'))
  );
}

/** A hyphen beside `\w` or the like cannot make a range, so it stands for itself. */
function respellClass(text: string): string {
  if (/\[:\^?[a-z]+:\]$/.test(text)) throw new SyntaxError('JavaScript has no POSIX classes');
  const tokens = text.match(INSIDE_CLASS) ?? [];
  const isBesideClass = (at: number) =>
    [at - 1, at + 1].some((near) => CLASS_ESCAPE.test(tokens[near] ?? ''));
  return tokens
    .map((token, at) => (token === '-' && isBesideClass(at) ? '\\-' : respellEscape(token)))
    .join('');
}

function respellEscape(token: string): string {
  if (/^\\0\d/.test(token)) return byCode(parseInt(token.slice(1), 8));
  return /^\\[^a-zA-Z\d]/.test(token) ? byCode(token.codePointAt(1) ?? 0) : token;
}

const byCode = (code: number) => `\\u{${code.toString(16)}}`;
