import { sliceText } from '../../domain/text.js';

/** About 250 tokens of English, which the smallest embedding models still read whole. */
export const CHUNK_CHARS = 1000;
const MAX_TITLE_CHARS = 150;

/** Where to cut, best first. */
const BREAKS = [/\n\s*\n/g, /\n/g, /[.!?]\s|[。！？]/g, /\s/g];

/** Cuts at Markdown headings, then at the best break that fits. Each piece starts with the headings above it. */
export function chunksOf(text: string): string[] {
  return sectionsOf(text).flatMap(({ title, depth, lines }, at, sections) => {
    const pieces = cut(lines.join('\n').trim());
    if (pieces.length > 0) return pieces.map((piece) => (title ? `${title}\n${piece}` : piece));
    // A heading with nothing under it, such as a comment in YAML, is in no other piece.
    return title && (sections[at + 1]?.depth ?? 0) <= depth ? [title] : [];
  });
}

export const PAGE_BREAK = '\f';

/** For text that has pages and is not Markdown. Each piece starts with the number of its page. */
export function chunksOfPages(text: string): string[] {
  return text.split(PAGE_BREAK).flatMap((page, at) => cut(page).map((piece) => `Page ${at + 1}\n${piece}`));
}

function sectionsOf(text: string): { title: string; depth: number; lines: string[] }[] {
  let lines: string[] = [];
  const sections = [{ title: '', depth: 0, lines }];
  let trail: { depth: number; name: string }[] = [];
  let isInCode = false;
  for (const line of text.split(/\r\n?|\n/)) {
    if (/^\s*(```|~~~)/.test(line)) isInCode = !isInCode;
    const depth =
      isInCode || line.length > MAX_TITLE_CHARS ? 0 : (/^#{1,6}(?=\s)/.exec(line)?.[0].length ?? 0);
    if (depth === 0) {
      lines.push(line.trimEnd());
      continue;
    }
    trail = [...trail.filter((above) => above.depth < depth), { depth, name: line.slice(depth).trim() }];
    lines = [];
    sections.push({ title: trail.map(({ name }) => name).join(' > '), depth, lines });
  }
  return sections;
}

function cut(text: string): string[] {
  const pieces: string[] = [];
  for (let start = 0; start < text.length;) {
    const window = sliceText(text, start, CHUNK_CHARS);
    const length = window.end === text.length ? window.text.length : bestBreak(window.text);
    pieces.push(window.text.slice(0, length).trim());
    start += length;
  }
  return pieces.filter(Boolean);
}

function bestBreak(window: string): number {
  for (const pattern of BREAKS) {
    const last = [...window.matchAll(pattern)].at(-1);
    if (last && last.index > window.length / 3) return last.index + last[0].length;
  }
  return window.length;
}
