// Takes the text out of a PDF with PDFium. This build of it is WebAssembly, has no engine for a PDF's scripts, and
// reaches neither the disk nor the network. It blocks, so call it through `readPdf`.
import { readFile } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { type WrappedPdfiumModule, init } from '@embedpdf/pdfium';

export interface Extraction {
  bytes: Uint8Array;
  /** Pages count from 1. */
  first: number;
  last: number;
  /** It stops before the page that would pass this, unless that is the first. */
  maxChars: number;
  memoryMb: number;
}

export interface PdfPage {
  number: number;
  text: string;
  /**
   * `pictures` is a page that has something on it, but no text. A `stamped` one is a picture with a few words, such as
   * those that a scanner adds. The text of a `garbled` one may be wrong.
   */
  kind: 'text' | 'garbled' | 'stamped' | 'pictures' | 'blank' | 'damaged';
}

export interface PdfText {
  pageCount: number;
  pages: PdfPage[];
}

/** The part of a `WebAssembly.Memory` that is used here. */
interface Memory {
  buffer: ArrayBuffer;
  grow: (pages: number) => number;
}

interface Engine {
  pdfium: WrappedPdfiumModule;
  memory: Memory;
}

const WASM_PAGE_BYTES = 65_536;
const IMAGE_OBJECT = 3;
const MAX_STAMP_CHARS = 200;
const DAMAGED = 'it is damaged, or is not a PDF';
/** By the codes of `FPDF_GetLastError`. */
const REFUSALS: Record<number, string> = {
  4: 'it is encrypted, and needs a password',
  5: 'it is encrypted, in a way that needs a certificate or a plug-in',
};

/** Each document gets an engine of its own, so nothing of one is left for the next. */
export async function extract(request: Extraction): Promise<PdfText> {
  const wasmBinary = await readFile(createRequire(import.meta.url).resolve('@embedpdf/pdfium/pdfium.wasm'));
  const ignore = () => undefined;
  const settings = { wasmBinary, print: ignore, printErr: ignore };
  const pdfium = await init(settings);
  const { memory } = pdfium.pdfium.wasmExports as unknown as { memory: Memory };
  const wasRefusedMemory = limitGrowth(memory, request.memoryMb * 2 ** 20);
  let text: PdfText | undefined;
  try {
    text = readPages({ pdfium, memory }, request);
  } catch (error) {
    if (!wasRefusedMemory()) throw (error as Error).name === 'RuntimeError' ? new Error(DAMAGED) : error;
  }
  // PDFium may also go on without what it had no memory for, and text would then be missing.
  if (!text || wasRefusedMemory())
    throw new Error(`it needs more than the limit of ${request.memoryMb} MB of memory`);
  return text;
}

/** A thread's limits do not cover WebAssembly's memory. Returns a function that says whether the limit was met. */
function limitGrowth(memory: Memory, maxBytes: number): () => boolean {
  const grow = memory.grow.bind(memory);
  let wasRefused = false;
  memory.grow = (pages) => {
    if (memory.buffer.byteLength + pages * WASM_PAGE_BYTES <= maxBytes) return grow(pages);
    wasRefused = true;
    throw new RangeError('The limit on memory is reached.');
  };
  return () => wasRefused;
}

function readPages(engine: Engine, { bytes, first, last, maxChars }: Extraction): PdfText {
  const { pdfium, memory } = engine;
  pdfium.PDFiumExt_Init();
  const address = pdfium.pdfium.wasmExports.malloc(bytes.length);
  new Uint8Array(memory.buffer).set(bytes, address);
  const document = pdfium.FPDF_LoadMemDocument(address, bytes.length, '');
  if (!document) throw new Error(REFUSALS[pdfium.FPDF_GetLastError()] ?? DAMAGED);
  const pageCount = pdfium.FPDF_GetPageCount(document);
  if (pageCount === 0) throw new Error('it has no pages');

  const pages: PdfPage[] = [];
  let chars = 0;
  for (let number = first; number <= Math.min(last, pageCount); number++) {
    const page = readPage(engine, document, number);
    chars += page.text.length;
    if (chars > maxChars && pages.length > 0) break;
    pages.push(page);
  }
  return { pageCount, pages };
}

function readPage(engine: Engine, document: number, number: number): PdfPage {
  const { pdfium, memory } = engine;
  let page = pdfium.FPDF_LoadPage(document, number - 1);
  // What was filled into a form is no part of the page until it is flattened into it.
  if (page && pdfium.FPDFPage_GetAnnotCount(page) > 0 && pdfium.FPDFPage_Flatten(page, 0) === 1) {
    pdfium.FPDF_ClosePage(page);
    page = pdfium.FPDF_LoadPage(document, number - 1);
  }
  if (!page) return { number, text: '', kind: 'damaged' };

  const { malloc, free } = pdfium.pdfium.wasmExports;
  const layer = pdfium.FPDFText_LoadPage(page);
  const count = Math.max(0, pdfium.FPDFText_CountChars(layer));
  // A character may take two units of UTF-16, and a zero ends them.
  const address = malloc(count * 4 + 2);
  const units = Math.max(0, pdfium.FPDFText_GetText(layer, 0, count, address) - 1);
  const text = tidy(Buffer.from(memory.buffer, address, units * 2).toString('utf16le'));
  let unmapped = 0;
  for (let at = 0; at < count; at++) if (pdfium.FPDFText_HasUnicodeMapError(layer, at) === 1) unmapped += 1;
  const isBlank = pdfium.FPDFPage_CountObjects(page) === 0;
  const isStamped = text !== '' && text.length <= MAX_STAMP_CHARS && hasPageSizedImage(engine, page);
  free(address);
  pdfium.FPDFText_ClosePage(layer);
  pdfium.FPDF_ClosePage(page);

  if (isStamped) return { number, text, kind: 'stamped' };
  if (unmapped > count / 2) return { number, text, kind: 'garbled' };
  return { number, text, kind: text ? 'text' : isBlank ? 'blank' : 'pictures' };
}

/** Whether one image covers more than half of the page. */
function hasPageSizedImage({ pdfium, memory }: Engine, page: number): boolean {
  const { malloc, free } = pdfium.pdfium.wasmExports;
  const pageArea = pdfium.FPDF_GetPageWidthF(page) * pdfium.FPDF_GetPageHeightF(page);
  const address = malloc(16);
  let isFound = false;
  for (let at = pdfium.FPDFPage_CountObjects(page) - 1; at >= 0 && !isFound; at--) {
    const object = pdfium.FPDFPage_GetObject(page, at);
    if (pdfium.FPDFPageObj_GetType(object) !== IMAGE_OBJECT) continue;
    if (!pdfium.FPDFPageObj_GetBounds(object, address, address + 4, address + 8, address + 12)) continue;
    const [left = 0, bottom = 0, right = 0, top = 0] = new Float32Array(memory.buffer, address, 4);
    isFound = (right - left) * (top - bottom) > pageArea / 2;
  }
  free(address);
  return isFound;
}

/** PDFium writes U+FFFE for a hyphen at the end of a line. */
function tidy(text: string): string {
  return text
    .replaceAll('\uFFFE', '-\n')
    .replace(/[^\P{Cc}\n\t]/gu, '')
    .toWellFormed()
    .trim();
}
