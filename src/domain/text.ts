/** At most `maxChars` of `text`: its head and its tail, around a note of what was left out. */
export function cutMiddle(text: string, maxChars: number): string {
  if (text.length <= maxChars) return text;
  const note = (count: number) => `\n[… ${count} characters left out …]\n`;
  const half = Math.max(0, Math.floor((maxChars - note(text.length).length) / 2));
  const headEnd = splitsPair(text, half) ? half - 1 : half;
  const tailStart = text.length - (splitsPair(text, text.length - half) ? half - 1 : half);
  return text.slice(0, headEnd) + note(tailStart - headEnd) + text.slice(tailStart);
}

function splitsPair(text: string, index: number): boolean {
  return (text.codePointAt(index - 1) ?? 0) > 0xffff;
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

const MAX_KNOWN_NAMES = 100;

/** The tail of an error about a name that does not exist. */
export function knownNames(names: Iterable<string>): string {
  const sorted = [...names].sort();
  const more = sorted.length > MAX_KNOWN_NAMES ? `, and ${sorted.length - MAX_KNOWN_NAMES} more` : '';
  return `(known: ${sorted.slice(0, MAX_KNOWN_NAMES).join(', ') || 'none'}${more})`;
}

/** A pattern is a name, or the start of one followed by `*`. */
export function matchesPattern(pattern: string, name: string): boolean {
  return pattern.endsWith('*') ? name.startsWith(pattern.slice(0, -1)) : name === pattern;
}

/** About `length` characters from `start`, moved so that neither end splits one. */
export function sliceText(text: string, start: number, length: number): { text: string; end: number } {
  const whole = (index: number) => Math.min(text.length, splitsPair(text, index) ? index - 1 : index);
  const end = whole(start + length);
  return { text: text.slice(whole(start), end), end };
}
