import type { AgentDefinition } from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import type { Image } from '../domain/transcript.js';
import { EMPTY_TREE, type Upload } from '../domain/workspace.js';
import type { Store } from '../store/store.js';
import { CLI_STRATEGY } from '../strategies/cli/strategy.js';
import { findThread, workspaceOfThread } from '../threads/find.js';
import { WorkspaceTooLarge, limitCheck } from '../workspace/limits.js';
import { WorkspaceError } from '../workspace/paths.js';
import { Snapshot } from '../workspace/snapshot.js';
import { placeUploads, storeTexts } from '../workspace/uploads.js';
import { takeImages } from './input-images.js';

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
    if (shown.length > 0 && definition.strategy === CLI_STRATEGY) {
      const message = `"${definition.name}" is a coding CLI, whose task can only be text. Send the image as a file, and name its path in the task`;
      throw Refusal.ofField('images', message);
    }
    return {
      uploads,
      placed,
      images: await takeImages(definition.model, new Snapshot(store.blobs, placed.tree), shown),
    };
  } catch (error) {
    return refuseFiles(error);
  }
}

/** On top of the thread's files as they are now. */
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
