// The samples were made by ReportLab (cjk, form), Ghostscript (scanned) and qpdf (password, restricted).
import { describe, expect, test } from '@jest/globals';
import { type PdfRequest, isPdf, showPdf } from '../../src/platform/pdf/pdf.js';
import { Perdure } from '../../src/sdk/client/index.js';
import { useOutside } from '../support/hooks.js';
import { answer, use } from '../support/outside.js';
import { PICTURE, pdfOf, samplePdf, writing } from '../support/pdfs.js';
import { useService } from '../support/service.js';

const BILL = pdfOf([writing('Total due: 417 EUR')]);
const numbered = (count: number) => pdfOf(Array.from({ length: count }, (_, n) => writing(`Sheet ${n + 1}`)));

describe('a PDF', () => {
  const { signal } = new AbortController();
  const shown = (bytes: Buffer, request: Partial<PdfRequest> = {}) =>
    showPdf(bytes, '"a.pdf"', { signal, maxChars: 20_000, askFor: (page) => `ask for ${page}`, ...request });

  test.each([
    ['Japanese in a font that it does not hold', 'cjk', '東京の会議は水曜日です'],
    ['what was filled into its form', 'form', 'Harbour Office'],
    ['its text if it is encrypted only against printing', 'restricted', 'Total due: 417 EUR'],
  ])('gives %s', async (_what, name, text) => {
    expect(await shown(samplePdf(name))).toContain(text);
  });

  test.each([
    [
      'is scanned',
      samplePdf('scanned'),
      '"a.pdf" has no text on page 1 of 1: it has only pictures, as in a scan',
    ],
    ['has a password', samplePdf('password'), 'it is encrypted, and needs a password.'],
    ['is cut short', BILL.subarray(0, 100), 'it is damaged, or is not a PDF.'],
    ['is empty', Buffer.alloc(0), 'it is damaged, or is not a PDF.'],
  ])('that %s says so', async (_what, bytes, message) => {
    await expect(shown(bytes)).rejects.toThrow(message);
  });

  test('names each page that has no text, among those that have', async () => {
    expect(await shown(pdfOf([writing('One', 'Two'), PICTURE, '']))).toBe(
      '[Page 1]\nOne\nTwo\n\n[Page 2 has no text, only pictures, as in a scan]\n\n[Page 3 is blank]\n\n[This was pages 1 to 3 of 3.]',
    );
  });

  test('says that a page is a scan though the scanner has put its name on it', async () => {
    expect(await shown(pdfOf([`${PICTURE} ${writing('Scanned with a phone')}`]))).toMatch(
      /^\[Page 1 is mostly a picture, as in a scan.*\]\nScanned with a phone\n/,
    );
  });

  test('stops before the page that would not fit, and says where to go on', async () => {
    expect(await shown(numbered(5), { first: 2, maxChars: 15 })).toBe(
      '[Page 2]\nSheet 2\n\n[Page 3]\nSheet 3\n\n[This was pages 2 to 3 of 5. For more, ask for 4.]',
    );
  });

  test('gives at most 100 pages at a time', async () => {
    expect(await shown(numbered(150))).toMatch(
      /Sheet 100\n\n\[This was pages 1 to 100 of 150\. For more, ask for 101/,
    );
  });

  test('has none of its scripts run', async () => {
    const pdf = pdfOf([writing('Safe')], '/OpenAction << /S /JavaScript /JS (while \\(true\\) {}) >>');
    expect(await shown(pdf)).toContain('Safe');
  });

  test('that swells past the limit on memory is refused, and the next is read', async () => {
    const swelling = pdfOf([Buffer.alloc(100 * 2 ** 20, ' ')]);
    await expect(shown(swelling, { memoryMb: 64 })).rejects.toThrow('more than the limit of 64 MB of memory');
    expect(await shown(BILL)).toContain('417 EUR');
  });

  test('is given up at the limit on time', async () => {
    await expect(shown(numbered(100), { timeMs: 1 })).rejects.toThrow('more than the limit of 0.001 s');
  });

  test('is told from text that mentions its header', () => {
    const late = Buffer.from('const HEADER = "%PDF-1.4";');
    expect(isPdf(late, false)).toBe(false);
    expect(isPdf(late, true)).toBe(true);
    expect(isPdf(BILL, false)).toBe(true);
  });
});

describe('a PDF that comes with a task', () => {
  const outside = useOutside();
  const service = useService(outside, ({ config }) => {
    config.agents.clerk.tools = ['read_file'];
  });

  test('is read by read_file, a range of pages at a time', async () => {
    const read = (args: object) => use('read_file', { path: 'REPORT.PDF', ...args });
    const ranges = [{}, { pages: 2 }, { pages: '2-9' }, { pages: '4-' }, { pages: '3-2' }, { start_line: 9 }];
    const task = outside.task(...ranges.map(read), answer('ok'));
    const client = new Perdure({ url: service.url, key: service.env.PERDURE_API_KEY! });
    const uploads = [{ path: 'REPORT.PDF', content: new Blob(['\uFEFF', numbered(3)]) }];
    await service.reach(await client.submit({ agent: 'clerk', input: task.input }, { uploads }), 'completed');
    expect(task.last.results).toEqual([
      '[Page 1]\nSheet 1\n\n[Page 2]\nSheet 2\n\n[Page 3]\nSheet 3\n\n[This was pages 1 to 3 of 3.]',
      '[Page 2]\nSheet 2\n\n[This was page 2 of 3.]',
      '[Page 2]\nSheet 2\n\n[Page 3]\nSheet 3\n\n[This was pages 2 to 3 of 3.]',
      'Error: There is no page 4: the last of "REPORT.PDF" is page 3.',
      expect.stringContaining('pages must be a page or a range'),
      expect.stringContaining('is a PDF, so give pages'),
    ]);
  });

  test('is read too when it is a part of a chat message', async () => {
    const task = outside.task(use('read_file', { path: 'bill.pdf' }), answer('ok'));
    const file = {
      filename: 'bill.pdf',
      file_data: `data:application/pdf;base64,${BILL.toString('base64')}`,
    };
    const content = [
      { type: 'text', text: task.input },
      { type: 'file', file },
    ];
    await service.post('/v1/chat/completions', { model: 'clerk', messages: [{ role: 'user', content }] });
    expect(task.last.results[0]).toContain('Total due: 417 EUR');
  });
});
