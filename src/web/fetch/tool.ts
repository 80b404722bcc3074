import { z } from 'zod';
import { cutMiddle } from '../../domain/text.js';
import { Egress } from '../../net/egress.js';
import { defineBuiltIn } from '../../tools/built-in.js';
import { pageOf } from '../paging.js';
import { statusError } from '../responses.js';
import { webUrl } from '../web-url.js';
import { convert } from './convert.js';
import { decodeDocument, decodePage } from './decode.js';
import { type Download, download } from './download.js';
import { formatOf } from './media-type.js';

const MAX_ERROR_CHARS = 1000;
const GARBLED_NOTE =
  '[Each \uFFFD below stands for bytes that are not in the encoding that the page declares, or UTF-8 if it declares none.]';

export const webFetch = defineBuiltIn({
  name: 'web_fetch',
  description:
    'Fetch a web page as Markdown with its links, or a text or JSON file as it is. Scripts are not run. A long document comes in pages.',
  parameters: z.strictObject({
    url: z.string().describe('An http or https address'),
    page: z.int().min(1).default(1).describe('Which page of a long document'),
  }),
  effect: 'read',
  async run({ url, page }, { environment, signal }) {
    const start = webUrl(url);
    const answer = await download(start, Egress.toTheWeb(environment.network), signal);
    if (answer.status >= 300) {
      const reason = await textOf(answer, signal).catch(() => '');
      const message = `${answer.url.href} answered HTTP ${answer.status}.\n${cutMiddle(reason, MAX_ERROR_CHARS)}`;
      throw statusError(answer.status, message.trimEnd());
    }
    const text = (await textOf(answer, signal)) || '[There is no text here. The page may need a browser.]';
    const redirect = answer.url.href === start.href ? '' : `[Redirected to ${answer.url.href}]\n\n`;
    return redirect + pageOf(text, page, (next) => `call web_fetch with the same url and page: ${next}`);
  },
});

async function textOf({ url, type, body }: Download, signal: AbortSignal): Promise<string> {
  const format = formatOf(type);
  if (format === 'html') {
    const markdown = await convert(decodePage(body, type), url, signal);
    return markdown.includes('\uFFFD') ? `${GARBLED_NOTE}\n\n${markdown}` : markdown;
  }
  if (!format || (format === 'unknown' && body.includes(0))) {
    throw new Error(
      `${url.href} is ${type.essence ?? 'binary'}, and web_fetch reads only HTML, text and JSON. Look for a version in one of those.`,
    );
  }
  const text = decodeDocument(body, type, url);
  return format === 'unknown' && /^\s*<(!doctype )?html/i.test(text) ? convert(text, url, signal) : text;
}
