import { Readability } from '@mozilla/readability';
import { parseHTML } from 'linkedom';
import TurndownService from 'turndown';
import { gfm } from 'turndown-plugin-gfm';

const UNSEEN = ['script', 'style', 'title', 'template', 'svg', 'iframe'];
const AROUND_THE_CONTENT = ['nav', 'header', 'footer', 'aside', 'noscript'];
/** Readability finds an "article" in any page, such as the one paragraph above an index. */
const MIN_ARTICLE_SHARE = 0.6;

/** The little of the DOM that is used here. Its full types would declare a browser's globals everywhere. */
interface Element {
  textContent: string | null;
  previousElementSibling: Element | null;
  getAttribute(name: string): string | null;
  querySelector(selector: string): Element | null | undefined;
  querySelectorAll(selector: string): Iterable<Element>;
  remove(): void;
}
type Document = Element & { children: Iterable<Element> };

/** Blocks for as long as the page makes it: call it through `convert`. */
export function toMarkdown({ html, url }: { html: string; url: string }): string {
  const document = parse(html);
  const title = oneLine(document.querySelector('title')?.textContent ?? '');
  const base = URL.parse(document.querySelector('base[href]')?.getAttribute('href') ?? '', url)?.href ?? url;
  const markdown = converter(base).turndown(articleOf(html, contentLength(document)) ?? html);
  return title && !markdown.startsWith('# ') ? `# ${title}\n\n${markdown}` : markdown;
}

const parse = (html: string) => (parseHTML(html) as unknown as { document: Document }).document;

/** Measures the text of the page's main content. It removes the other elements from `document`. */
function contentLength(document: Document): number {
  for (const element of document.querySelectorAll([...UNSEEN, ...AROUND_THE_CONTENT].join()))
    element.remove();
  return oneLine([...document.children].map((element) => element.textContent).join(' ')).length;
}

function articleOf(html: string, pageLength: number): string | undefined {
  const document = parse(html);
  // linkedom does not supply the tags that HTML lets a page leave out, and Readability needs them.
  if (!document.querySelector('html > body')) return undefined;
  const article = new Readability(document, { keepClasses: true }).parse();
  const isMostOfPage = oneLine(article?.textContent ?? '').length >= pageLength * MIN_ARTICLE_SHARE;
  return (isMostOfPage && article?.content) || undefined;
}

function converter(base: string): TurndownService {
  const link = (text: string, target: string | null) => {
    const url = target === null ? null : URL.parse(target, base);
    if (!url || !['http:', 'https:', 'mailto:'].includes(url.protocol)) return undefined;
    return `[${oneLine(text)}](${url.href.replace(/[()]/g, '\\$&')})`;
  };
  return (
    new TurndownService({ headingStyle: 'atx', codeBlockStyle: 'fenced', bulletListMarker: '-' })
      .use(gfm)
      .remove((node: { nodeName: string }) => UNSEEN.includes(node.nodeName.toLowerCase()))
      .addRule('link', {
        filter: 'a',
        replacement: (text, node: Element) => (text.trim() && link(text, node.getAttribute('href'))) || text,
      })
      .addRule('image', {
        filter: 'img',
        replacement: (_text, node: Element) => {
          const alt = node.getAttribute('alt') ?? '';
          const source = alt && link(alt, node.getAttribute('src'));
          return source ? `!${source}` : alt;
        },
      })
      // The plugin leaves a table with no heading row as HTML, and lets a cell break its row.
      .addRule('table', { filter: 'table', replacement: (rows) => `\n\n${rows}\n\n` })
      .addRule('cell', {
        filter: ['th', 'td'],
        replacement: (text, node: Element) => {
          const isLayout = node.querySelector('table, pre, h1, h2, h3');
          if (isLayout) return `\n\n${text}\n\n`;
          return `${node.previousElementSibling ? '' : '|'} ${oneLine(text).replaceAll('|', '\\|')} |`;
        },
      })
  );
}

function oneLine(text: string): string {
  return text.replace(/\s+/g, ' ').trim();
}
