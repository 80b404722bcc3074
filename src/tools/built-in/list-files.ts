import { z } from 'zod';
import type { Blobs } from '../../store/blobs.js';
import { type DirEntry, readListing } from '../../workspace/tree.js';
import { defineBuiltIn } from '../built-in.js';
import { Path } from './text-file.js';

const MAX_LINES = 500;
const NOT_OPENED = ['.git', 'node_modules', '.venv', '__pycache__'];

export const listFiles = defineBuiltIn({
  name: 'list_files',
  description: 'Show the files under a folder as a tree, with their sizes in bytes.',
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
