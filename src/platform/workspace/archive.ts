import { type Readable, pipeline as pipe } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createGzip } from 'node:zlib';
import { type Pack, pack } from 'tar-stream';
import type { Snapshot } from './snapshot.js';

/** A `.tar.gz` of all the files, made as it is read. */
export function archiveOf(files: Snapshot, mtime: Date): Readable {
  const tar = pack();
  fill(tar, files, mtime).then(
    () => tar.finalize(),
    (error: Error) => tar.destroy(error),
  );
  return pipe(tar, createGzip(), () => undefined);
}

async function fill(tar: Pack, files: Snapshot, mtime: Date): Promise<void> {
  for await (const { names, entry } of files.walk(await files.folder('.'))) {
    const name = names.join('/');
    if (entry.kind === 'file') {
      const { hash, mode, size } = entry;
      await pipeline(files.blobs.stream(hash), tar.entry({ name, mtime, mode, size }));
    } else {
      const header =
        entry.kind === 'dir'
          ? { type: 'directory' as const, mode: entry.mode }
          : { type: 'symlink' as const, linkname: entry.target };
      await new Promise<void>(
        (resolve, reject) =>
          void tar.entry({ name, mtime, ...header }, (error) => (error ? reject(error) : resolve())),
      );
    }
  }
}
