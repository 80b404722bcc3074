import type { AgentDefinition, ModelSpec } from '../../domain/definition.js';
import { Refusal } from '../../domain/refusal.js';
import type { Image } from '../../domain/transcript.js';
import { EMPTY_TREE, type Upload } from '../../domain/workspace.js';
import {
  type FittedImage,
  MAX_IMAGES,
  MAX_IMAGE_BYTES,
  fitImage,
  storeImages,
} from '../../platform/models/images.js';
import type { Store } from '../../platform/store/store.js';
import { WorkspaceError, WorkspaceTooLarge, limitCheck } from '../../platform/workspace/paths.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import { placeUploads, storeTexts } from '../../platform/workspace/uploads.js';
import { findThread, workspaceOfThread } from './find.js';

interface Delivery {
  tenant: string;
  threadId: string | undefined;
  uploads: Upload[];
}

export interface Placement {
  addedTo: string;
  tree: string;
}

/** Stores what came with a task. */
export async function prepareAttachments(
  store: Store,
  definition: AgentDefinition,
  { files, images, ...delivery }: Delivery & { files: Record<string, string>; images: string[] },
): Promise<{ uploads: Upload[]; placed: Placement; images: Image[] }> {
  try {
    limitCheck(definition.environment.limits)({
      size: 0,
      count: Object.keys(files).length + delivery.uploads.length,
    });
    const uploads = [...delivery.uploads, ...(await storeTexts(store.blobs, files))];
    const placed = await placeOnThread(store, definition, { ...delivery, uploads });
    const shown = [...images, ...uploads.filter(({ isImage }) => isImage).map(({ path }) => path)];
    if (shown.length > 0 && definition.refuses_images)
      throw Refusal.ofField('images', definition.refuses_images);
    return {
      uploads,
      placed,
      images: await takeImages(definition.model, new Snapshot(store.blobs, placed.tree), shown),
    };
  } catch (error) {
    return refuseFiles(error);
  }
}

/** Puts uploads on top of the thread's files as they are now. */
export async function placeOnThread(
  { db, blobs }: Store,
  { environment }: AgentDefinition,
  { tenant, threadId, uploads }: Delivery,
): Promise<Placement> {
  const addedTo =
    threadId === undefined
      ? EMPTY_TREE
      : (await workspaceOfThread(db, await findThread(db, tenant, threadId))).tree;
  try {
    const snapshot = await placeUploads(new Snapshot(blobs, addedTo), uploads, environment.snapshot_exclude);
    limitCheck(environment.limits)(await snapshot.totals());
    return { addedTo, tree: snapshot.tree };
  } catch (error) {
    return refuseFiles(error);
  }
}

export function refuseFiles(error: unknown): never {
  if (!(error instanceof WorkspaceError)) throw error;
  throw Refusal.ofField(
    'files',
    error.message,
    error instanceof WorkspaceTooLarge ? 'request_too_large' : 'invalid_request',
  );
}

/** Each source is a `data:` URL or a path in `files`. */
async function takeImages(model: ModelSpec, files: Snapshot, sources: string[]): Promise<Image[]> {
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
