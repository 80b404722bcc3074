import { decodeBuffer, getEncoding } from 'encoding-sniffer';
import { z } from 'zod';
import { type MediaType, decodeText, formatOf } from '../../../domain/decode.js';
import { redactInSlices } from '../../../domain/redaction.js';
import { cutMiddle } from '../../../domain/text.js';
import { Egress } from '../../../platform/net/egress.js';
import { isPdf, showPdf } from '../../../platform/pdf/pdf.js';
import { type BuiltInCall, defineBuiltIn } from '../../shared/built-in.js';
import { type Download, download, statusError, webUrl } from '../download.js';
import { concernAbout } from '../known-urls.js';
import { PAGE_CHARS, pageOf } from '../paging.js';
import { convert } from './convert.js';

const MAX_ERROR_CHARS = 1000;
const PDF_TYPE = /^application\/(x-)?pdf$/;
/** Many servers send a PDF as a file of no particular type. */
const ANY_FILE_TYPE = /\/(octet-stream|(force-|x-)?download)$/;
const GARBLED_NOTE =
  '[Each \uFFFD below stands for bytes that are not in the encoding that the page declares, or UTF-8 if it declares none.]';

export const webFetch = defineBuiltIn({
  name: 'web_fetch',
  description: 'Get a URL’s text. No scripts run.',
  parameters: z.strictObject({
    url: z.string(),
    page: z.int().min(1).default(1),
  }),
  effect: 'read',
  concern: ({ url }, caller) => concernAbout(url, caller),
  async run({ url, page }, call) {
    const start = webUrl(url);
    const answer = await download(start, Egress.toTheWeb(call.environment.network), call, mayBeReadable);
    // Secrets are redacted before any cut, since half of a secret is not recognised.
    const read = async () => redactInSlices(call.redact, await textOf(answer, call));
    if (answer.status >= 300) {
      const reason = await read().catch(() => '');
      const message = `${answer.url.href} answered HTTP ${answer.status}.\n${cutMiddle(reason, MAX_ERROR_CHARS)}`;
      throw statusError(answer.status, message.trimEnd());
    }
    const redirect = answer.url.href === start.href ? '' : `[Redirected to ${answer.url.href}]\n\n`;
    const askFor = (next: number) => `call web_fetch with the same url and page: ${next}`;
    if (PDF_TYPE.test(answer.type.essence ?? '') || isPdf(answer.body, /\.pdf$/i.test(answer.url.pathname))) {
      const request = { first: page, maxChars: PAGE_CHARS, askFor, signal: call.signal };
      return redirect + (await showPdf(answer.body, answer.url.href, request));
    }
    const text = (await read()) || '[There is no text here. The page may need a browser.]';
    return redirect + pageOf(text, page, askFor);
  },
});

function mayBeReadable(type: MediaType): boolean {
  return (
    formatOf(type) !== undefined || [PDF_TYPE, ANY_FILE_TYPE].some((kind) => kind.test(type.essence ?? ''))
  );
}

async function textOf({ url, type, body }: Download, { signal, redact }: BuiltInCall): Promise<string> {
  // Secrets are also redacted before the conversion, which escapes characters and joins lines.
  const toMarkdown = async (html: string) => convert(await redactInSlices(redact, html), url, signal);
  const format = formatOf(type);
  if (format === 'html') {
    const markdown = await toMarkdown(decodePage(body, type));
    return markdown.includes('\uFFFD') ? `${GARBLED_NOTE}\n\n${markdown}` : markdown;
  }
  if (!format || (format === 'unknown' && body.includes(0))) {
    throw new Error(
      `${url.href} is ${type.essence ?? 'binary'}, and web_fetch reads only HTML, text, JSON and PDF. Look for a version in one of those.`,
    );
  }
  const text = decodeDocument(body, type, url);
  return format === 'unknown' && /^\s*<(!doctype )?html/i.test(text) ? toMarkdown(text) : text;
}

/** How far in a document may declare its own charset. Other text can do so only by a byte order mark. */
const DECLARATION_BYTES = { html: 4096, xml: 128, other: 3 };

/** The charset is found in a browser's order: byte order mark, header, the document's declaration, UTF-8. */
const rulesFor = ({ charset }: MediaType, maxBytes: number) => ({
  transportLayerEncodingLabel: charset,
  defaultEncoding: 'utf-8',
  maxBytes,
});

/** As in a browser, a stray byte becomes U+FFFD and does not cost the page. */
function decodePage(body: Buffer, type: MediaType): string {
  return decodeBuffer(body, rulesFor(type, DECLARATION_BYTES.html));
}

/** Throws if any of it is not in its charset. */
function decodeDocument(body: Buffer, type: MediaType, url: URL): string {
  const kind = type.essence === undefined ? 'html' : type.essence.endsWith('xml') ? 'xml' : 'other';
  return decodeText(body, url.href, getEncoding(body, rulesFor(type, DECLARATION_BYTES[kind])));
}
