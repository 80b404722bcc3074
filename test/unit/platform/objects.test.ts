import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { describe, expect, test } from '@jest/globals';
import { BlobMissing, Blobs, keyOf } from '../../../src/platform/store/blobs.js';
import { MemoryObjects } from '../../../src/platform/store/objects/memory.js';
import { FolderObjects } from '../../../src/platform/store/objects/objects.js';
import { useCleanup } from '../../support/hooks.js';
import { scratchDir } from '../../support/scratch.js';

const defer = useCleanup();

describe.each([
  ['a folder', FolderObjects],
  ['memory', MemoryObjects],
])('blobs in %s', (_where, Kind) => {
  const open = () => new Blobs(new Kind(scratchDir(defer)));

  test.each(['some text', ''])('read and stream as they were written: "%s"', async (text) => {
    const blobs = open();
    const { hash } = await blobs.write((batch) => batch.addStream(Readable.from([Buffer.from(text)])));
    expect((await blobs.read(hash)).toString()).toBe(text);
    expect((await buffer(blobs.stream(hash))).toString()).toBe(text);
  });

  test('do not change with the bytes that were written or read', async () => {
    const blobs = open();
    const bytes = Buffer.from('kept');
    const { hash } = await blobs.write((batch) => batch.add(bytes));
    bytes.fill(0);
    (await blobs.read(hash)).fill(0);
    expect((await blobs.read(hash)).toString()).toBe('kept');
  });

  test('are listed where they were moved to, and missing once removed', async () => {
    const blobs = open();
    const { hash } = await blobs.write((batch) => batch.add(Buffer.from('four')));
    const key = `trash/${keyOf(hash)}`;
    await blobs.objects.move(keyOf(hash), key);
    expect(await Readable.from(blobs.objects.list()).toArray()).toMatchObject([{ key, size: 4 }]);
    await blobs.objects.remove(key);
    expect(await blobs.objects.has(key)).toBe(false);
    await expect(blobs.read(hash)).rejects.toThrow(BlobMissing);
  });
});
