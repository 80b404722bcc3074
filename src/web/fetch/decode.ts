import { decodeBuffer, getEncoding } from 'encoding-sniffer';
import { decodeText } from '../../domain/decode.js';
import type { MediaType } from './media-type.js';

/** How far in a document may declare its own charset. Other text can do so only by a byte order mark. */
const DECLARATION_BYTES = { html: 4096, xml: 128, other: 3 };

/** In a browser's order: the byte order mark, the header, the document's own word, then UTF-8. */
const rulesFor = ({ charset }: MediaType, maxBytes: number) => ({
  transportLayerEncodingLabel: charset,
  defaultEncoding: 'utf-8',
  maxBytes,
});

/** As in a browser, a stray byte becomes U+FFFD and does not cost the page. */
export function decodePage(body: Buffer, type: MediaType): string {
  return decodeBuffer(body, rulesFor(type, DECLARATION_BYTES.html));
}

/** Throws if any of it is not in its charset. */
export function decodeDocument(body: Buffer, type: MediaType, url: URL): string {
  const kind = type.essence === undefined ? 'html' : type.essence.endsWith('xml') ? 'xml' : 'other';
  return decodeText(body, url.href, getEncoding(body, rulesFor(type, DECLARATION_BYTES[kind])));
}
