import { diffChars } from 'diff';
import { distance } from 'fastest-levenshtein';

const MAX_NAMED = 3;
/** In a larger folder, only those that sort nearest are compared. */
const MAX_COMPARED = 5000;
const MAX_SPELT_OUT = 4;

/** Folds away letter case, accents, and the kind of a space, a quote or a dash. */
export function foldName(name: string): string {
  return name
    .normalize('NFKD')
    .replace(/[\p{M}\p{Cf}]/gu, '')
    .replace(/\s+/g, ' ')
    .replace(/[‘’ʼ]/g, "'")
    .replace(/[“”]/g, '"')
    .replace(/\p{Pd}/gu, '-')
    .trim()
    .toLowerCase();
}

/** Those of the sorted `names` that may have been meant by `wanted`, the likeliest first. */
export function nearestNames(wanted: string, names: string[]): string[] {
  const place = names.findLastIndex((name) => name < wanted);
  const from = Math.max(0, Math.min(place - MAX_COMPARED / 2, names.length - MAX_COMPARED));
  const looks = foldName(wanted);
  const limit = Math.ceil(looks.length / 4);
  const near = names.slice(from, from + MAX_COMPARED).flatMap((name) => {
    const theirs = foldName(name);
    const edits = Math.min(distance(looks, theirs), stemOf(theirs) === stemOf(looks) ? limit : Infinity);
    return edits <= limit ? [{ name, edits }] : [];
  });
  const lookalikes = near.filter(({ edits }) => edits === 0);
  return (lookalikes.length > 0 ? lookalikes : near.sort((a, b) => a.edits - b.edits))
    .slice(0, MAX_NAMED)
    .map(({ name }) => name);
}

const stemOf = (name: string) => name.replace(/(?<=.)\.[^.]*$/, '');

/** The tail of an error about a path that does not exist. Empty if there is nothing to suggest. */
export function didYouMean(wanted: string, paths: string[]): string {
  const named = paths.slice(0, MAX_NAMED).map((path) => quote(path, wanted) + spellOut(path, wanted));
  return named.length > 0 ? ` Did you mean ${named.join(' or ')}?` : '';
}

/** Quotes a path as JSON, escaping each character that the reader may not see, so that it can be copied into a call. */
function quote(path: string, wanted: string): string {
  return JSON.stringify(path).replace(/[^ -~]/gu, (char) =>
    wanted.includes(char)
      ? char
      : char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`),
  );
}

/** What sets apart two paths that look alike. */
function spellOut(path: string, wanted: string): string {
  if (path.toLowerCase() === wanted.toLowerCase()) return ' (in another letter case)';
  const changes = foldName(path) === foldName(wanted) && diffChars(wanted, path, { maxEditLength: 200 });
  if (!changes) return '';
  const differences = changes.flatMap(({ added, removed, value }, at) => {
    const [before, after] = [changes[at - 1], changes[at + 1]];
    if (added)
      return `with ${codesOf(value)}${before?.removed ? ` in place of ${codesOf(before.value)}` : ''}`;
    return removed && !after?.added ? `without ${codesOf(value)}` : [];
  });
  return ` (${[...new Set(differences)].slice(0, MAX_SPELT_OUT).join(', ')})`;
}

function codesOf(text: string): string {
  const codes = [...text].map((char) => (char.codePointAt(0) ?? 0).toString(16).toUpperCase());
  return codes.map((code) => `U+${code.padStart(4, '0')}`).join(' ');
}
