import { TextDecoder } from 'node:util';
import { type MediaType, formatOf } from './media-type.js';

const BYTE_ORDER_MARKS = { efbbbf: 'utf-8', fffe: 'utf-16le', feff: 'utf-16be' };
const IN_HTML = /<meta\s[^>]*charset\s*=\s*["']?([\w-]+)/i;
const IN_XML = /^<\?xml\s[^>]*encoding\s*=\s*["']([\w-]+)/;

/** In a browser's order: the byte order mark, the header, the document's own word, then UTF-8. */
export function decode(body: Buffer, type: MediaType): string {
  const mark = Object.entries(BYTE_ORDER_MARKS).find(([hex]) => body.toString('hex', 0, 3).startsWith(hex));
  const head = body.toString('latin1', 0, 4096);
  const own = IN_XML.exec(head) ?? (formatOf(type) === 'text' ? null : IN_HTML.exec(head));
  const decoder =
    decoderFor(mark?.[1]) ?? decoderFor(type.charset) ?? decoderFor(own?.[1]) ?? new TextDecoder();
  // Unless it streams, Node reads windows-1252 as Latin-1, and loses "€" and curly quotes.
  return decoder.decode(body, { stream: true }) + decoder.decode();
}

function decoderFor(label: string | undefined): TextDecoder | undefined {
  try {
    return label ? new TextDecoder(label) : undefined;
  } catch {
    return undefined;
  }
}
