// Reads the text of PDFs, off the event loop and under limits, and words it for a model.
import { messageOf } from '../../domain/text.js';
import { ParserThreads } from '../programs/threads.js';
import type { Extraction, PdfPage, PdfText } from './extract.js';

export const MAX_PDF_BYTES = 32 * 2 ** 20;
const LIMITS = { timeMs: 30_000, memoryMb: 512 };
const MAX_PAGES_SHOWN = 100;
/** Readers accept a header that starts this far in. */
const HEADER_BYTES = 1024;

const threads = new ParserThreads<Extraction, PdfText>({
  file: 'dist/src/platform/pdf/extract.js',
  name: 'extract',
  maxThreads: 2,
  heapMb: 128,
});

/** Its message says why, as in "it is encrypted, and needs a password". */
export class UnreadablePdf extends Error {}

/** Text that only mentions a PDF's header is no PDF, so a late header counts only if the name or type agrees. */
export function isPdf(bytes: Buffer, isCalledPdf: boolean): boolean {
  const at = bytes.subarray(0, HEADER_BYTES).indexOf('%PDF-');
  return at === 0 || (at > 0 && isCalledPdf);
}

export interface PdfRequest extends Partial<typeof LIMITS> {
  /** Pages count from 1. Default: all of them. */
  first?: number;
  last?: number;
  /** Fewer pages are read if they have more text than this, but never none. */
  maxChars: number;
  signal: AbortSignal;
}

/** Throws `UnreadablePdf`. */
export async function readPdf(bytes: Buffer, request: PdfRequest): Promise<PdfText> {
  const { first = 1, last = Infinity, maxChars, signal, timeMs, memoryMb } = { ...LIMITS, ...request };
  try {
    return await threads.run({ bytes, first, last, maxChars, memoryMb }, signal, timeMs);
  } catch (error) {
    signal.throwIfAborted();
    throw new UnreadablePdf(messageOf(error));
  }
}

export const NO_TEXT = 'only pictures, as in a scan, and no text is recognised in those (OCR)';

const PAGE_NOTES: Record<PdfPage['kind'], string> = {
  text: '',
  garbled: ': its fonts do not say which letters they draw, so this text may be wrong',
  stamped: ' is mostly a picture, as in a scan, and any text in that is not read',
  pictures: ' has no text, only pictures, as in a scan',
  blank: ' is blank',
  damaged: ' is damaged, and cannot be read',
};

/** A range of pages as a tool's result. `subject` names the file, and `askFor` words the call that goes on from a page. */
export async function showPdf(
  bytes: Buffer,
  subject: string,
  { askFor, first = 1, last = Infinity, ...request }: PdfRequest & { askFor: (page: number) => string },
): Promise<string> {
  const range = { first, last: Math.min(last, first + MAX_PAGES_SHOWN - 1) };
  const { pageCount, pages } = await readPdf(bytes, { ...request, ...range }).catch((error: unknown) => {
    throw error instanceof UnreadablePdf
      ? new Error(`${subject} cannot be read as a PDF: ${error.message}.`)
      : error;
  });
  const end = pages.at(-1)?.number;
  if (end === undefined)
    throw new Error(`There is no page ${first}: the last of ${subject} is page ${pageCount}.`);

  const which = `${first === end ? `page ${first}` : `pages ${first} to ${end}`} of ${pageCount}`;
  const next = end < Math.min(last, pageCount) ? ` For more, ${askFor(end + 1)}.` : '';
  if (pages.every(({ text }) => !text) && pages.some(({ kind }) => kind === 'pictures'))
    throw new Error(`${subject} has no text on ${which}: it has ${NO_TEXT}.${next}`);
  const shown = pages.map(({ number, text, kind }) =>
    `[Page ${number}${PAGE_NOTES[kind]}]\n${text}`.trimEnd(),
  );
  return [...shown, `[This was ${which}.${next}]`].join('\n\n');
}
