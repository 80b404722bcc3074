import type { Image, TranscriptEntry } from '../domain/transcript.js';
import type { Blobs } from '../store/blobs.js';
import { imagesOf } from './size.js';

/** In base64 this is 5 MB, the lowest limit among the providers. */
export const MAX_IMAGE_BYTES = 3_750_000;
export const MAX_IMAGES = 20;

const SIGNATURES: [Image['media_type'], RegExp][] = [
  ['image/png', /^89504e470d0a1a0a/],
  ['image/jpeg', /^ffd8ff/],
  ['image/gif', /^474946383[79]61/],
  ['image/webp', /^52494646.{8}57454250/],
];

/** By its first bytes: providers refuse an image whose stated type is not its real one. */
export function imageTypeOf(bytes: Buffer): Image['media_type'] | undefined {
  const start = bytes.toString('hex', 0, 12);
  return SIGNATURES.find(([, signature]) => signature.test(start))?.[0];
}

/** Why no model can be shown these bytes, if that is so. */
export function faultOfImage(bytes: Buffer): string | undefined {
  if (!imageTypeOf(bytes)) return 'it is not a PNG, JPEG, GIF or WebP image';
  return bytes.length > MAX_IMAGE_BYTES
    ? `it has ${bytes.length} bytes, and an image may have ${MAX_IMAGE_BYTES}`
    : undefined;
}

/** Takes only images that have no fault. */
export function storeImages(blobs: Blobs, images: Buffer[]): Promise<Image[]> {
  return blobs.write((batch) =>
    Promise.all(
      images.map(async (bytes) => ({
        media_type: imageTypeOf(bytes) ?? 'image/png',
        hash: (await batch.add(bytes)).hash,
      })),
    ),
  );
}

export async function loadImages(
  blobs: Blobs,
  transcript: TranscriptEntry[],
): Promise<(image: Image) => string> {
  const hashes = new Set(transcript.flatMap(imagesOf).map(({ hash }) => hash));
  const data = new Map(
    await Promise.all(
      [...hashes].map(async (hash) => [hash, (await blobs.read(hash)).toString('base64')] as const),
    ),
  );
  return ({ hash }) => data.get(hash) ?? '';
}

/** For a model that takes none. It is told that there was one, so that it does not describe what it never saw. */
export function withoutImages(entry: TranscriptEntry): TranscriptEntry {
  if (imagesOf(entry).length === 0) return entry;
  const noted = <Part extends { text: string; images?: Image[] }>(part: Part): Part =>
    part.images?.length
      ? {
          ...part,
          images: undefined,
          text: `${part.text}\n[${part.images.length} image(s) here cannot be shown to this model.]`,
        }
      : part;
  return entry.role === 'user' ? noted(entry) : { ...entry, results: entry.results.map(noted) };
}
