// The tools that read, write and list the workspace's files.
import { z } from 'zod';
import { decodeFile } from '../../../domain/decode.js';
import { REDACTED, type Redact } from '../../../domain/redaction.js';
import { cutMiddle } from '../../../domain/text.js';
import { imageTypeOf } from '../../../platform/models/images.js';
import { isPdf, showPdf } from '../../../platform/pdf/pdf.js';
import type { Blobs } from '../../../platform/store/blobs.js';
import type { Snapshot } from '../../../platform/workspace/snapshot.js';
import { type DirEntry, readListing } from '../../../platform/workspace/tree.js';
import { defineBuiltIn } from '../../shared/built-in.js';

const MAX_TEXT_BYTES = 32 * 1024 * 1024;

export const Path = z.string().min(1);

export async function readBytes(files: Snapshot, path: string): Promise<Buffer> {
  const { entry } = await files.file(path);
  if (entry.size > MAX_TEXT_BYTES)
    throw new Error(
      `"${path}" has ${entry.size} bytes, and the file tools take at most 32 MiB. Use a command.`,
    );
  return files.blobs.read(entry.hash);
}

export function textOfFile(bytes: Buffer, path: string): string {
  return decodeFile(bytes, `"${path}"`, 'Use a command to look into it, or to convert it, as `iconv` does.');
}

/** Reads text that is to be written back, so a byte order mark is kept. */
export async function readWholeText(files: Snapshot, path: string): Promise<string> {
  const bytes = await readBytes(files, path);
  const text = textOfFile(bytes, path);
  return Buffer.byteLength(text) < bytes.length ? `\uFEFF${text}` : text;
}

/** This is below the length at which results are cut, so that a page has no hole in it. */
const PAGE_CHARS = 50_000;
/** A model that names no last page has yet to see how much of a PDF it needs. */
const OPEN_RANGE_CHARS = 20_000;

export const readFile = defineBuiltIn({
  name: 'read_file',
  description: 'Read text, a PDF or an image.',
  parameters: z.object({
    path: Path,
    start_line: z.int().min(1).default(1),
    end_line: z.int().min(1).optional(),
    // Models send a single page as a number.
    pages: z.coerce.string().optional(),
  }),
  effect: 'read',
  workspace: 'reads',
  async run({ path, start_line: start, end_line: end = Infinity, pages }, call) {
    const bytes = await readBytes(await call.workspace.files(), path);
    if (imageTypeOf(bytes)) {
      call.showImage(bytes);
      return `${path} is an image of ${bytes.length} bytes.`;
    }
    if (isPdf(bytes, /\.pdf$/i.test(path))) {
      if (start > 1 && !pages)
        throw new Error(`"${path}" is a PDF, so give pages, such as "3-7", and not lines.`);
      const { first, last } = parsePages(pages?.trim() || '1-');
      const maxChars = last === undefined ? OPEN_RANGE_CHARS : PAGE_CHARS;
      const askFor = (next: number) => `give pages "${next}-${last ?? ''}"`;
      return showPdf(bytes, `"${path}"`, { first, last, maxChars, askFor, signal: call.signal });
    }
    const text = call.redact(textOfFile(bytes, path), { keepsLines: true });
    if (text === '') return '(The file is empty.)';
    if (end < start) throw new Error('end_line is before start_line.');

    let page = '';
    let last = start - 1;
    let count = 0;
    for (let from = 0, to; from < text.length; from = to) {
      to = text.indexOf('\n', from) + 1 || text.length;
      count += 1;
      if (count !== last + 1 || count > end || (page !== '' && page.length + to - from > PAGE_CHARS))
        continue;
      page += cutMiddle(text.slice(from, to), PAGE_CHARS);
      last = count;
    }
    if (start > count) throw new Error(`"${path}" has only ${count} lines.`);
    if (start === 1 && last === count) return page;
    const more = last < Math.min(end, count) ? `; go on with start_line ${last + 1}` : '';
    return `${page.replace(/\r?\n$/, '')}\n[Lines ${start} to ${last} of ${count}${more}]`;
  },
});

function parsePages(range: string): { first: number; last?: number } {
  const [, from, dash, to] = /^(\d{1,9}) ?(?:([-–]) ?(\d{1,9})?)?$/.exec(range) ?? [];
  const first = Number(from ?? 0);
  const last = dash && !to ? undefined : Number(to ?? from);
  if (first < 1 || (last ?? first) < first)
    throw new Error('pages must be a page or a range, counting from 1, such as "3", "3-7" or "3-".');
  return { first, last };
}

export const writeFile = defineBuiltIn({
  name: 'write_file',
  description: 'Create or replace a text file.',
  parameters: z.object({ path: Path, content: z.string() }),
  effect: 'workspace',
  workspace: 'writes',
  edit: ({ path, content }) => ({ path, apply: () => content }),
  async run({ path, content }, { workspace, redact }) {
    if (content.includes(REDACTED)) await requireNoSecretLost(await workspace.files(), path, redact);
    const bytes = Buffer.from(content);
    await workspace.writeFile(path, bytes);
    return `Wrote ${bytes.length} bytes to ${path}.`;
  },
});

/** A model that reads a file and writes it back has only seen the marks where its secrets were. */
async function requireNoSecretLost(files: Snapshot, path: string, redact: Redact): Promise<void> {
  if ((await files.resolve(path.toWellFormed())).entry?.kind !== 'file') return;
  const text = (await readBytes(files, path)).toString();
  if (redact(text) !== text)
    throw new Error(
      `Not written: ${REDACTED} would take the place of a secret in "${path}". Change only the lines that need it, with edit_file or a command.`,
    );
}

const MAX_LINES = 500;
const NOT_OPENED = ['.git', 'node_modules', '.venv', '__pycache__'];

export const listFiles = defineBuiltIn({
  name: 'list_files',
  description: 'Show a folder’s tree.',
  parameters: z.object({ path: Path.default('.'), depth: z.int().min(1).max(20).default(3) }),
  effect: 'read',
  workspace: 'reads',
  async run({ path, depth }, { workspace }) {
    const files = await workspace.files();
    const { entry } = await files.folder(path);
    // A shallower tree that is whole says more than the start of a deep one.
    for (let levels = depth; ; levels--) {
      const lines = [];
      for await (const line of linesOf(files.blobs, entry, levels, ''))
        if (lines.push(line) > MAX_LINES) break;
      if (lines.length <= MAX_LINES) return lines.join('\n') || '(The folder is empty.)';
      if (levels === 1)
        return `${lines.slice(0, MAX_LINES).join('\n')}\n[Only the first ${MAX_LINES} are shown.]`;
    }
  },
});

async function* linesOf(blobs: Blobs, dir: DirEntry, levels: number, indent: string): AsyncGenerator<string> {
  for (const [name, entry] of await readListing(blobs, dir.hash)) {
    const shown = indent + (/\p{C}/u.test(name) ? JSON.stringify(name) : name);
    if (entry.kind === 'file') yield `${shown} (${entry.size})`;
    else if (entry.kind === 'link') yield `${shown} -> ${entry.target}`;
    else if (levels === 1 || NOT_OPENED.includes(name)) yield `${shown}/ (${entry.count} entries)`;
    else {
      yield `${shown}/`;
      yield* linesOf(blobs, entry, levels - 1, `${indent}  `);
    }
  }
}
