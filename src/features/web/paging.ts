export const PAGE_CHARS = 20_000;

/** One page of `text`, counting from 1. `askFor` words the call that gives another. */
export function pageOf(text: string, page: number, askFor: (page: number) => string): string {
  const pages = split(text);
  const found = pages[page - 1];
  if (found === undefined) throw new Error(`There is no page ${page}: the last is page ${pages.length}.`);
  if (pages.length === 1) return found;
  const next = page < pages.length ? `For the next, ${askFor(page + 1)}.` : 'This is the last.';
  return `${found.trimEnd()}\n\n[Page ${page} of ${pages.length}. ${next}]`;
}

function split(text: string): string[] {
  const pages: string[] = [];
  let rest = text;
  while (rest.length > PAGE_CHARS) {
    const lineEnd = rest.lastIndexOf('\n', PAGE_CHARS - 1) + 1;
    const wholeCharacters = rest.slice(0, PAGE_CHARS).isWellFormed() ? PAGE_CHARS : PAGE_CHARS - 1;
    const end = lineEnd > PAGE_CHARS / 2 ? lineEnd : wholeCharacters;
    pages.push(rest.slice(0, end));
    rest = rest.slice(end);
  }
  return [...pages, rest];
}
