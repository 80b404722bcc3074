import type { Recalled } from '../../domain/memory.js';
import { sliceText } from '../../domain/text.js';
import { digestOf } from './entries.js';
import { termsOf } from '../../domain/terms.js';

const EXCERPT_CHARS = 400;
const EXCERPT_STEP = 50;

/** Quotes as JSON, and escapes Unicode line breaks too, so that stored text cannot pass for a line of ours. */
function quote(text: string): string {
  return JSON.stringify(text).replace(
    /[\u0085\u2028\u2029]/g,
    (end) => `\\u${end.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

function labelOf({ source, ref, updated_at }: Recalled): string {
  // A file's name may hold the ": " that ends a label.
  const name = source === 'document' ? quote(ref).replaceAll(': ', ':\\u0020') : ref;
  return source === 'document' ? `${source} ${name}` : `${source} ${name} (${updated_at.slice(0, 10)})`;
}

export function describeWhole(found: Recalled): string {
  return `${labelOf(found)}: ${quote(found.text)}`;
}

/** A line of status. A document or a thread has many pieces, and each needs a label of its own. */
export function describeBriefly(found: Recalled, query: string): string {
  const piece = found.source === 'note' ? '' : ` #${digestOf(found.text).slice(0, 4)}`;
  return `Recalled ${labelOf(found)}${piece}: ${quote(excerptOf(found.text, query))}`;
}

/** The stretch that has most of the query's words, as near to its middle as they can be. */
function excerptOf(text: string, query: string): string {
  if (text.length <= EXCERPT_CHARS) return text;
  const wanted = new Set(termsOf(query));
  const windows = [];
  for (let start = 0; start < text.length - EXCERPT_CHARS + EXCERPT_STEP; start += EXCERPT_STEP) {
    const window = sliceText(text, start, EXCERPT_CHARS);
    const shown = `${start > 0 ? '…' : ''}${window.text}${window.end < text.length ? '…' : ''}`;
    windows.push({ shown, matches: new Set(termsOf(window.text).filter((term) => wanted.has(term))).size });
  }
  const most = Math.max(...windows.map(({ matches }) => matches));
  const best = windows.filter(({ matches }) => matches === most);
  return best[most === 0 ? 0 : Math.floor(best.length / 2)]?.shown ?? '';
}
