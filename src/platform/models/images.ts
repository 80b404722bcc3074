import type { Sharp } from 'sharp';
import { messageOf } from '../../domain/text.js';
import { type Image, type TranscriptEntry, imagesOf } from '../../domain/transcript.js';
import { BlobMissing, type Blobs } from '../store/blobs.js';

/** Limits on what we take in. */
export const MAX_IMAGE_BYTES = 20_000_000;
const MAX_IMAGE_PIXELS = 64_000_000;
export const MAX_IMAGES = 20;

// Limits on what we send, each the lowest among the providers.
/** This is Anthropic's limit once a request holds more than 20 images. */
const MAX_SIDE = 2000;
/** In base64 this is 5 MB. */
const MAX_SENT_BYTES = 3_750_000;
/** In base64 this leaves room for the text in a request of 20 MB. */
export const MAX_REQUEST_IMAGE_BYTES = 12_000_000;

const SIGNATURES: [Image['media_type'], RegExp][] = [
  ['image/png', /^89504e470d0a1a0a/],
  ['image/jpeg', /^ffd8ff/],
  ['image/gif', /^474946383[79]61/],
  ['image/webp', /^52494646.{8}57454250/],
];

/** Finds the type from the first bytes, since providers refuse an image whose stated type is wrong. */
export function imageTypeOf(bytes: Buffer): Image['media_type'] | undefined {
  const start = bytes.toString('hex', 0, 12);
  return SIGNATURES.find(([, signature]) => signature.test(start))?.[0];
}

/** An image that every provider takes: a whole, upright PNG or JPEG within their limits. */
export interface FittedImage {
  bytes: Buffer;
  width: number;
  height: number;
  /** The original size, such as `1280×9000`, if the image had to be scaled down. */
  scaledFrom?: string;
}

/**
 * Returns the image, converted if it must be, or why no model can be shown it.
 * `among` is how many images must fit one request together.
 */
export async function fitImage(bytes: Buffer, among = 1): Promise<FittedImage | string> {
  const type = imageTypeOf(bytes);
  if (!type) return 'it is not a PNG, JPEG, GIF or WebP image';
  if (bytes.length > MAX_IMAGE_BYTES)
    return `it has ${bytes.length} bytes, and an image may have ${MAX_IMAGE_BYTES}`;
  const maxBytes = Math.min(MAX_SENT_BYTES, MAX_REQUEST_IMAGE_BYTES / among);
  const { default: sharp } = await import('sharp');
  try {
    const source = sharp(bytes, { failOn: 'error', limitInputPixels: false, autoOrient: true });
    const { autoOrient: size, orientation = 1, space } = await source.metadata();
    if (size.width * size.height > MAX_IMAGE_PIXELS)
      return `it has ${size.width}×${size.height} pixels, and an image may have ${MAX_IMAGE_PIXELS / 1e6} million`;

    const isPlain = (type === 'image/png' || type === 'image/jpeg') && orientation === 1 && space !== 'cmyk';
    if (isPlain && Math.max(size.width, size.height) <= MAX_SIDE && bytes.length <= maxBytes) {
      // Only decoding it shows that it is whole.
      await source.raw().toBuffer();
      return { bytes, ...size };
    }
    const fitted = await convert(source, { isPhoto: type === 'image/jpeg', maxBytes });
    const isScaled = fitted.width < size.width || fitted.height < size.height;
    return isScaled ? { ...fitted, scaledFrom: `${size.width}×${size.height}` } : fitted;
  } catch (error) {
    return `it is damaged or cut short (${messageOf(error).split('\n')[0]})`;
  }
}

/** PNG keeps text sharp, so it comes first. After it, each try is a smaller JPEG. */
async function convert(
  source: Sharp,
  { isPhoto, maxBytes }: { isPhoto: boolean; maxBytes: number },
): Promise<FittedImage> {
  for (let side = MAX_SIDE, isLossy = isPhoto; ; isLossy = true) {
    const scaled = source.clone().resize(side, side, { fit: 'inside', withoutEnlargement: true });
    const encoded = isLossy ? scaled.flatten({ background: 'white' }).jpeg({ quality: 85 }) : scaled.png();
    const { data, info } = await encoded.toBuffer({ resolveWithObject: true });
    if (data.length <= maxBytes) return { bytes: data, width: info.width, height: info.height };
    if (isLossy) side = Math.floor(Math.max(info.width, info.height) * 0.7);
  }
}

export function storeImages(blobs: Blobs, images: FittedImage[]): Promise<Image[]> {
  return blobs.write((batch) =>
    Promise.all(
      images.map(async ({ bytes, width, height }) => ({
        media_type: imageTypeOf(bytes) ?? 'image/png',
        hash: (await batch.add(bytes)).hash,
        size: { width, height, bytes: bytes.length },
      })),
    ),
  );
}

/** Stores the images of a tool's result. `notes` tells the model of each that was changed or left out. */
export async function storeResultImages(
  blobs: Blobs,
  given: Buffer[],
): Promise<{ images: Image[]; notes: string }> {
  const taken = given.slice(0, MAX_IMAGES);
  const images: FittedImage[] = [];
  let notes = '';
  for (const bytes of taken) {
    const image = await fitImage(bytes, taken.length);
    if (typeof image === 'string') {
      notes += `\n[An image is not shown: ${image}.]`;
      continue;
    }
    images.push(image);
    if (image.scaledFrom)
      notes += `\n[An image of ${image.scaledFrom} pixels is shown at ${image.width}×${image.height}. Crop it to see more detail.]`;
  }
  if (given.length > taken.length) notes += `\n[An image is not shown: a result may have ${MAX_IMAGES}.]`;
  return { images: await storeImages(blobs, images), notes };
}

/** The images of a transcript in base64, and the hashes of any that are no longer stored. */
export async function loadImages(
  blobs: Blobs,
  transcript: TranscriptEntry[],
): Promise<{ imageData: (image: Image) => string; missing: string[] }> {
  const data = new Map<string, string>();
  const missing: string[] = [];
  const load = async (hash: string) => {
    try {
      data.set(hash, (await blobs.read(hash)).toString('base64'));
    } catch (error) {
      if (!(error instanceof BlobMissing)) throw error;
      missing.push(hash);
    }
  };
  await Promise.all([...new Set(transcript.flatMap(imagesOf).map(({ hash }) => hash))].map(load));
  return { imageData: ({ hash }) => data.get(hash) ?? '', missing };
}
