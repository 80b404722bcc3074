import { Readable, pipeline } from 'node:stream';
import { createGzip } from 'node:zlib';
import { Header, type HeaderData } from 'tar/header';
import { Pax } from 'tar/pax';
import type { Snapshot } from './snapshot.js';

const BLOCK_BYTES = 512;

/** A `.tar.gz` of all the files, made as it is read. */
export function archiveOf(files: Snapshot, mtime: Date): Readable {
  const tar = Readable.from(blocksOf(files, mtime), { objectMode: false });
  return pipeline(tar, createGzip(), () => undefined);
}

async function* blocksOf(files: Snapshot, mtime: Date): AsyncGenerator<Buffer> {
  for await (const { names, entry } of files.walk(await files.folder('.'))) {
    const path = names.join('/');
    if (entry.kind === 'file') {
      const { hash, mode, size } = entry;
      yield headerOf({ type: 'File', path, mtime, mode, size });
      yield* files.blobs.stream(hash) as AsyncIterable<Buffer>;
      if (size % BLOCK_BYTES > 0) yield Buffer.alloc(BLOCK_BYTES - (size % BLOCK_BYTES));
    } else if (entry.kind === 'dir') {
      yield headerOf({ type: 'Directory', path, mtime, mode: entry.mode });
    } else {
      yield headerOf({ type: 'SymbolicLink', path, mtime, mode: 0o644, linkpath: entry.target });
    }
  }
  // Two empty blocks end an archive.
  yield Buffer.alloc(2 * BLOCK_BYTES);
}

/** A name that is long or not ASCII, or a very large size, goes in an extended header before the plain one. */
function headerOf(entry: HeaderData): Buffer {
  const fields = { uid: 0, gid: 0, size: 0, ...entry };
  const plain = Buffer.alloc(BLOCK_BYTES);
  const needsExtension = new Header(fields).encode(plain);
  return needsExtension ? Buffer.concat([new Pax(fields).encode(), plain]) : plain;
}
