// PDFs written object by object, and those that real programs made.
import { readFileSync } from 'node:fs';
import { deflateSync } from 'node:zlib';

export const samplePdf = (name: string) => readFileSync(new URL(`pdfs/${name}.pdf`, import.meta.url));

/** The content of a page that has these lines of text. */
export const writing = (...lines: string[]) =>
  `BT /F1 10 Tf 12 TL 20 800 Td ${lines.map((line) => `(${line}) Tj T*`).join(' ')} ET`;

/** The content of a page that has one picture. */
export const PICTURE = 'q 500 0 0 800 0 0 cm BI /W 2 /H 1 /CS /G /BPC 8 /F /AHx ID 00ff> EI Q';

/** A PDF with a page for each content. `catalogue` is added to its root object. */
export function pdfOf(contents: (string | Buffer)[], catalogue = ''): Buffer {
  const kids = contents.map((_, at) => `${4 + at * 2} 0 R`).join(' ');
  const objects = [
    `<< /Type /Catalog /Pages 2 0 R ${catalogue} >>`,
    `<< /Type /Pages /Kids [${kids}] /Count ${contents.length} /MediaBox [0 0 595 842] /Resources << /Font << /F1 3 0 R >> >> >>`,
    '<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>',
    ...contents.flatMap((content, at) => {
      const stream = deflateSync(content).toString('latin1');
      return [
        `<< /Type /Page /Parent 2 0 R /Contents ${5 + at * 2} 0 R >>`,
        `<< /Length ${stream.length} /Filter /FlateDecode >>\nstream\n${stream}\nendstream`,
      ];
    }),
  ];
  let body = '%PDF-1.4\n';
  let table = `xref\n0 ${objects.length + 1}\n0000000000 65535 f \n`;
  for (const [at, object] of objects.entries()) {
    table += `${String(body.length).padStart(10, '0')} 00000 n \n`;
    body += `${at + 1} 0 obj\n${object}\nendobj\n`;
  }
  const trailer = `trailer\n<< /Size ${objects.length + 1} /Root 1 0 R >>\nstartxref\n${body.length}\n%%EOF\n`;
  return Buffer.from(body + table + trailer, 'latin1');
}
