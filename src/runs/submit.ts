import { Refusal } from '../domain/refusal.js';
import type { Submission } from '../domain/run.js';
import { cutMiddle } from '../domain/text.js';
import { EMPTY_WORKSPACE, type WorkspaceState } from '../domain/workspace.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { Db } from '../store/tables.js';
import { WorkspaceTooLarge, limitCheck } from '../workspace/limits.js';
import { WorkspaceError } from '../workspace/paths.js';
import { Snapshot } from '../workspace/snapshot.js';
import { type Upload, placeUploads, storeTexts } from '../workspace/uploads.js';
import { createRun, findEarlierRun, idempotencyOf } from './create.js';
import { definitionOf } from './definitions.js';
import { MODE_NOTICES, addMessage } from './messages.js';
import type { Caller, Services } from './services.js';
import { lockThread, requireIdle } from './threads.js';

const MAX_LISTED_CHARS = 2000;
const UNDONE = '[Perdure] The files of the workspace have been put back to how they were at an earlier step.';

/** Returns the run's id once the run is stored, whether or not Temporal can be reached. */
export async function submitRun(
  services: Services,
  { tenant }: Caller,
  submission: Submission & { uploads?: Upload[] },
  idempotencyKey?: string,
): Promise<string> {
  const { store, config } = services;
  const {
    agent,
    input,
    context = {},
    metadata = {},
    thread_id: threadId,
    mode,
    files = {},
    uploads = [],
    ...overrides
  } = submission;
  const idempotency = idempotencyOf(idempotencyKey, submission);
  const added = [...uploads, ...(await storeTexts(store.blobs, files).catch(refuseFiles))];

  return store.transact(async (tx) => {
    const earlier = await findEarlierRun(tx, tenant, idempotency);
    if (earlier) return earlier;
    const { thread, latest } = threadId === undefined ? {} : await lockThread(tx, tenant, threadId);
    if (latest) requireIdle(latest.run);
    const change = await createRun(tx, config, {
      ...{ tenant, agent, overrides, context, metadata, idempotency, threadId, mode },
      threadMode: thread?.mode,
      previousRunId: latest?.run.id,
    });

    const found = unpack(thread?.undone_to ?? latest?.run.workspace ?? null) ?? EMPTY_WORKSPACE;
    const workspace = pack(await addFiles(services, change, found, added).catch(refuseFiles));
    change.update({ base_workspace: workspace, workspace });

    await addMessage(change, 'input', input);
    if (await usesWorkspace(tx.db, change)) {
      const notices = [
        thread?.undone_to && UNDONE,
        change.run.mode !== (latest?.run.mode ?? 'build') && MODE_NOTICES[change.run.mode],
        added.length > 0 &&
          `[Perdure] Added to the workspace: ${cutMiddle(added.map(({ path }) => JSON.stringify(path)).join(', '), MAX_LISTED_CHARS)}`,
      ].filter(Boolean);
      if (notices.length > 0) await addMessage(change, 'notice', notices.join('\n'));
    }
    await change.tellWorkflow({ kind: 'start', step: 1 });
    return change.run.id;
  });
}

async function addFiles(
  { store }: Services,
  change: RunChange,
  state: WorkspaceState,
  uploads: Upload[],
): Promise<WorkspaceState> {
  if (uploads.length === 0) return state;
  const { limits, snapshot_exclude } = (await definitionOf(change.db, change.run)).environment;
  const snapshot = await placeUploads(new Snapshot(store.blobs, state.tree), uploads, snapshot_exclude);
  limitCheck(limits)(await snapshot.totals());
  return { ...state, tree: snapshot.tree };
}

async function usesWorkspace(db: Db, change: RunChange): Promise<boolean> {
  return (await definitionOf(db, change.run)).tools.some((tool) => tool.workspace);
}

export function refuseFiles(error: unknown): never {
  if (!(error instanceof WorkspaceError)) throw error;
  throw Refusal.ofField(
    'files',
    error.message,
    error instanceof WorkspaceTooLarge ? 'request_too_large' : 'invalid_request',
  );
}
