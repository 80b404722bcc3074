import { readFile, readdir, realpath, stat } from 'node:fs/promises';
import { extname, join, sep } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { UndecodableText, decodeFile } from '../../domain/decode.js';

const TEXT_FORMATS = '.md .markdown .mdx .txt .text .rst .adoc .org .csv .tsv .json .yaml .yml'.split(' ');
const MAX_FILE_BYTES = 2 * 2 ** 20;
const JSON_ESCAPE = /\\(?:u[\da-fA-F]{4}|["\\/bfnrt])/g;

export interface FolderFile {
  /** Within the folder, with `/` between its parts. */
  name: string;
  path: string;
  size: number;
  /** Changes whenever the content may have. */
  stamp: string;
}

/** Leaves out what is hidden, and links to a folder or to anything outside. Throws if a folder cannot be read. */
export async function listFolder(folder: string): Promise<FolderFile[]> {
  const root = await realpath(folder);
  const files: FolderFile[] = [];
  const visit = async (prefix: string) => {
    for (const entry of await readdir(join(root, prefix), { withFileTypes: true })) {
      const name = prefix + entry.name;
      if (entry.name.startsWith('.')) continue;
      if (entry.isDirectory()) {
        await visit(`${name}/`);
        continue;
      }
      // It may dangle, or have gone since the listing.
      const path = await realpath(join(root, name)).catch(() => '');
      const stats = path.startsWith(root + sep) ? await stat(path).catch(() => undefined) : undefined;
      if (stats?.isFile())
        files.push({
          name,
          path,
          size: stats.size,
          stamp: [stats.size, stats.ino, stats.mtimeMs, stats.ctimeMs].join(),
        });
    }
  };
  await visit('');
  return files;
}

/** Its text, or why it is not a document. */
export async function readDocument({
  name,
  path,
  size,
}: FolderFile): Promise<{ text: string } | { skipped: string }> {
  const format = extname(name).toLowerCase();
  if (!TEXT_FORMATS.includes(format)) return { skipped: `only these are read: ${TEXT_FORMATS.join(' ')}` };
  if (size > MAX_FILE_BYTES) return { skipped: `it has more than ${MAX_FILE_BYTES} bytes; split it` };
  try {
    const text = decodeFile(await readFile(path), 'it');
    return { text: stripVTControlCharacters(format === '.json' ? withoutEscapes(text) : text) };
  } catch (error) {
    if (error instanceof UndecodableText) return { skipped: error.message };
    throw error;
  }
}

/** Many programs write every letter beyond ASCII as an escape, which no search would match. */
function withoutEscapes(json: string): string {
  return json.replace(JSON_ESCAPE, (escape) => String(JSON.parse(`"${escape}"`)));
}
