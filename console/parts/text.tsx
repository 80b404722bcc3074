// All that a model or a tool wrote is shown through these. None makes HTML of it.
import { type ReactNode, memo, useState } from 'react';
import ReactMarkdown from 'react-markdown';
import remarkGfm from 'remark-gfm';
import { asText, visible } from '../../src/sdk/client/format.js';

/** Parsing Markdown takes more than linear time on some text. */
const MAX_MARKDOWN_CHARS = 50_000;
const FIRST_PATCH_LINES = 1000;

export function Plain({ children, isTail }: { children: string; isTail?: boolean }) {
  // Focusable, so that it scrolls from the keyboard.
  return (
    <div className={isTail ? 'plain tail' : 'plain'} tabIndex={0}>
      <pre>{children}</pre>
    </div>
  );
}

const isPath = (address: string) => !/^(\w+:|\/\/|#|$)/.test(address);

interface MarkdownProps {
  children: string;
  /** Shows an image that is given by a relative path. No other is loaded, as its address could carry data out. */
  image?: (path: string, alt: string) => ReactNode;
  /** Shows a link that is given by a relative path. */
  file?: (path: string, label: ReactNode) => ReactNode;
}

export const Markdown = memo(function Markdown({ children, image, file }: MarkdownProps) {
  if (children.length > MAX_MARKDOWN_CHARS) return <Plain>{children}</Plain>;
  const link = (href: string | undefined, label: ReactNode) =>
    href && /^(https?|mailto):/i.test(href) ? (
      <a href={href} title={href} target="_blank" rel="noreferrer">
        {label}
      </a>
    ) : (
      <span>{label}</span>
    );
  return (
    <div className="prose">
      <ReactMarkdown
        remarkPlugins={[remarkGfm]}
        components={{
          a: ({ href = '', children }) =>
            file && isPath(href) ? file(href, children) : link(href, children),
          img: ({ src = '', alt = '' }) =>
            image && isPath(src) ? image(src, alt) : link(src, `[image: ${alt || src}]`),
          pre: ({ children }) => (
            <div className="plain" tabIndex={0}>
              <pre>{children}</pre>
            </div>
          ),
          table: ({ children }) => (
            <div className="scrolls" tabIndex={0}>
              <table>{children}</table>
            </div>
          ),
          input: ({ checked }) => <span>{checked ? '☑' : '☐'}</span>,
        }}
      >
        {children}
      </ReactMarkdown>
    </div>
  );
});

/** Each argument in full, with a string as it reads rather than as JSON writes it. */
export function Arguments({ values }: { values: Record<string, unknown> }) {
  const entries = Object.entries(values);
  if (entries.length === 0) return <p className="muted">No arguments.</p>;
  return (
    <dl className="arguments">
      {entries.map(([name, value]) => (
        <div key={name}>
          <dt>{visible(name)}</dt>
          <dd>{value === '' ? <span className="muted">(empty)</span> : visible(asText(value))}</dd>
        </div>
      ))}
    </dl>
  );
}

const LINE_KINDS: Record<string, string> = { '+': 'added', '-': 'removed', '@': 'hunk' };

/** With `keepsHeader`, what comes before the first hunk is shown too, as a patch of several files needs. */
export function Patch({ children, keepsHeader }: { children: string; keepsHeader?: boolean }) {
  const [isWhole, setWhole] = useState(false);
  const all = children.replace(/\n$/, '').split(/\r?\n/);
  const firstHunk = all.findIndex((line) => line.startsWith('@@'));
  const lines = keepsHeader ? all : all.slice(Math.max(0, firstHunk));
  const shown = isWhole ? lines : lines.slice(0, FIRST_PATCH_LINES);
  return (
    <div className="patch">
      {shown.map((line, index) => (
        <div key={index} className={LINE_KINDS[line.charAt(0)]}>
          {visible(line) || ' '}
        </div>
      ))}
      {shown.length < lines.length && (
        <button type="button" className="more" onClick={() => setWhole(true)}>
          Show the other {lines.length - shown.length} lines
        </button>
      )}
    </div>
  );
}
