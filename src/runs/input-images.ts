import { type FittedImage, MAX_IMAGES, MAX_IMAGE_BYTES, fitImage, storeImages } from '../context/images.js';
import { Refusal } from '../domain/refusal.js';
import type { Image } from '../domain/transcript.js';
import { WorkspaceError } from '../workspace/paths.js';
import type { Snapshot } from '../workspace/snapshot.js';
import type { ModelSpec } from '../domain/definition.js';

/** Each source is a `data:` URL or a path in `files`. */
export async function takeImages(model: ModelSpec, files: Snapshot, sources: string[]): Promise<Image[]> {
  if (sources.length === 0) return [];
  if (!model.images)
    throw Refusal.ofField(
      'images',
      `"${model.name}" is not known to take images; if it does, set "images: true" on the model`,
    );
  const maxImages = Math.min(MAX_IMAGES, model.max_images ?? MAX_IMAGES);
  if (sources.length > maxImages) throw Refusal.ofField('images', `at most ${maxImages}`);

  const images: FittedImage[] = [];
  for (const [index, source] of sources.entries()) {
    const bytes = await readSource(files, source);
    const image = typeof bytes === 'string' ? bytes : await fitImage(bytes, sources.length);
    if (typeof image === 'string') throw Refusal.ofField(`images[${index}]`, image);
    images.push(image);
  }
  return storeImages(files.blobs, images);
}

/** The bytes, or why there are none. */
async function readSource(files: Snapshot, source: string): Promise<Buffer | string> {
  if (/^data:[^,]*;base64,/i.test(source))
    return Buffer.from(source.slice(source.indexOf(',') + 1), 'base64');
  if (/^(data|https?):/i.test(source))
    return 'give a data: URL in base64, or upload the file and give its path';
  try {
    const { entry } = await files.file(source);
    return entry.size > MAX_IMAGE_BYTES
      ? `an image may have ${MAX_IMAGE_BYTES} bytes`
      : await files.blobs.read(entry.hash);
  } catch (error) {
    if (error instanceof WorkspaceError) return error.message;
    throw error;
  }
}
