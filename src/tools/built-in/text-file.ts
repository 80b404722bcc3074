import { z } from 'zod';
import { decodeFile } from '../../domain/decode.js';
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

export function textOfFile(bytes: Buffer, path: string): string {
  return decodeFile(bytes, `"${path}"`, 'Use a command to look into it, or to convert it, as `iconv` does.');
}

/** For text that is to be written back, so a byte order mark is kept. */
export async function readWholeText(files: Snapshot, path: string): Promise<string> {
  const bytes = await readBytes(files, path);
  const text = textOfFile(bytes, path);
  return Buffer.byteLength(text) < bytes.length ? `\uFEFF${text}` : text;
}
