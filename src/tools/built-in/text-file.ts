import { isUtf8 } from 'node:buffer';
import { z } from 'zod';
import type { Snapshot } from '../../workspace/snapshot.js';

const MAX_TEXT_BYTES = 32 * 1024 * 1024;

export const Path = z.string().min(1).describe('Relative to the workspace');

export async function readBytes(files: Snapshot, path: string): Promise<Buffer> {
  const { entry } = await files.file(path);
  if (entry.size > MAX_TEXT_BYTES)
    throw new Error(
      `"${path}" has ${entry.size} bytes, and the file tools take at most 32 MiB. Use a command.`,
    );
  return files.blobs.read(entry.hash);
}

/** For text that is to be written back, which must therefore decode with no loss. A BOM is kept. */
export async function readWholeText(files: Snapshot, path: string): Promise<string> {
  const bytes = await readBytes(files, path);
  if (!isUtf8(bytes)) throw new Error(`"${path}" is not UTF-8, so an edit could damage it. Use a command.`);
  return bytes.toString();
}
