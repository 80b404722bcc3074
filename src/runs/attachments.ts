import type { AgentDefinition } from '../domain/definition.js';
import { Refusal } from '../domain/refusal.js';
import type { Image } from '../domain/transcript.js';
import { EMPTY_TREE } from '../domain/workspace.js';
import type { Store } from '../store/store.js';
import type { Db } from '../store/tables.js';
import { WorkspaceTooLarge, limitCheck } from '../workspace/limits.js';
import { WorkspaceError } from '../workspace/paths.js';
import { Snapshot } from '../workspace/snapshot.js';
import { type Upload, placeUploads, storeTexts } from '../workspace/uploads.js';
import { takeImages } from './input-images.js';
import { findRun } from './read/runs.js';
import { findThread, workspaceOfThread } from './threads.js';

interface Request {
  tenant: string;
  threadId: string | undefined;
  files: Record<string, string>;
  uploads: Upload[];
  images: string[];
}

/** Stores what came with a task, on top of its thread's files as they are now. */
export async function prepareAttachments(
  { db, blobs }: Store,
  { environment, model }: AgentDefinition,
  { tenant, threadId, files, uploads, images }: Request,
): Promise<{ addedTo: string; tree: string; paths: string[]; images: Image[] }> {
  const addedTo = threadId === undefined ? EMPTY_TREE : await treeOfThread(db, tenant, threadId);
  const checkLimits = limitCheck(environment.limits);
  try {
    checkLimits({ size: 0, count: Object.keys(files).length + uploads.length });
    const added = [...uploads, ...(await storeTexts(blobs, files))];
    const snapshot = await placeUploads(new Snapshot(blobs, addedTo), added, environment.snapshot_exclude);
    checkLimits(await snapshot.totals());
    const shown = [...images, ...uploads.filter(({ isImage }) => isImage).map(({ path }) => path)];
    return {
      addedTo,
      tree: snapshot.tree,
      paths: added.map(({ path }) => path),
      images: await takeImages(model, snapshot, shown),
    };
  } catch (error) {
    return refuseFiles(error);
  }
}

async function treeOfThread(db: Db, tenant: string, threadId: string): Promise<string> {
  const thread = await findThread(db, tenant, threadId);
  return workspaceOfThread(thread, await findRun(db, tenant, thread.latest_run_id)).tree;
}

export function refuseFiles(error: unknown): never {
  if (!(error instanceof WorkspaceError)) throw error;
  throw Refusal.ofField(
    'files',
    error.message,
    error instanceof WorkspaceTooLarge ? 'request_too_large' : 'invalid_request',
  );
}
