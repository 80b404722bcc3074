// The tools that read, write, edit and list the workspace's files.
import { z } from 'zod';
import { decodeFile } from '../../../domain/decode.js';
import { REDACTED, type Redact } from '../../../domain/redaction.js';
import { cutMiddle } from '../../../domain/text.js';
import { imageTypeOf } from '../../../platform/models/images.js';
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

export const readFile = defineBuiltIn({
  name: 'read_file',
  description: 'Read text, a PDF or an image.',
  parameters: z.object({
    path: Path,
    start_line: z.int().min(1).default(1),
    end_line: z.int().min(1).optional(),
  }),
  effect: 'read',
  workspace: 'reads',
  async run({ path, start_line: start, end_line: end = Infinity }, call) {
    const bytes = await readBytes(await call.workspace.files(), path);
    if (imageTypeOf(bytes)) {
      call.showImage(bytes);
      return `${path} is an image of ${bytes.length} bytes.`;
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

const Edit = z.object({
  path: Path,
  old_text: z.string().min(1),
  new_text: z.string(),
  replace_all: z.boolean().optional(),
});

export const editFile = defineBuiltIn({
  name: 'edit_file',
  description: 'Replace exact, unique text in a file.',
  parameters: Edit,
  effect: 'workspace',
  workspace: 'writes',
  edit: (args) => ({ path: args.path, apply: (text) => applyEdit(text, args).edited }),
  async run(args, { workspace }) {
    const text = await readWholeText(await workspace.files(), args.path);
    if (args.old_text.includes(REDACTED) && !text.includes(REDACTED))
      throw new Error(
        `${REDACTED} stands for a secret, and is not in the file. Match only the text beside it.`,
      );
    const { edited, places } = applyEdit(text, args);
    await workspace.writeFile(args.path, Buffer.from(edited));
    return `Replaced ${places === 1 ? 'one place' : `${places} places`} in ${args.path}.`;
  },
});

function applyEdit(text: string, { path, old_text, new_text, replace_all }: z.infer<typeof Edit>) {
  const spans = findSpans(text, old_text);
  if (spans.length === 0)
    throw new Error(`old_text is not in "${path}". Read the file again, and mind its spaces and tabs.`);
  if (spans.length > 1 && !replace_all) {
    throw new Error(
      `old_text is in "${path}" ${spans.length} times. Give more of the text around it, or set replace_all.`,
    );
  }
  return { edited: replaceSpans(text, spans, new_text), places: spans.length };
}

type Span = [start: number, end: number];

const toLf = (text: string) => text.replaceAll('\r\n', '\n');

/** Where `passage` stands in `text`, whichever line endings either has. */
function findSpans(text: string, passage: string): Span[] {
  const [plain, wanted] = [toLf(text), toLf(passage)];
  let [inText, inPlain] = [0, 0];
  const advanceTo = (index: number) => {
    for (; inPlain < index; inPlain++) inText += text.startsWith('\r\n', inText) ? 2 : 1;
    return inText;
  };
  const spans: Span[] = [];
  for (let at = plain.indexOf(wanted); at >= 0; at = plain.indexOf(wanted, at + wanted.length)) {
    spans.push([advanceTo(at), advanceTo(at + wanted.length)]);
  }
  return spans;
}

/** New lines end as the line that they go into does. Every other byte stays as it was. */
function replaceSpans(text: string, spans: Span[], replacement: string): string {
  const withLf = toLf(replacement);
  const withCrLf = withLf.replaceAll('\n', '\r\n');
  const lastLineEnd = text.lastIndexOf('\n');
  let [edited, from, lineEnd] = ['', 0, -1];
  for (const [start, end] of spans) {
    if (lineEnd < start) lineEnd = start > lastLineEnd ? lastLineEnd : text.indexOf('\n', start);
    edited += text.slice(from, start) + (text[lineEnd - 1] === '\r' ? withCrLf : withLf);
    from = end;
  }
  return edited + text.slice(from);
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
