import { Refusal } from '../domain/refusal.js';
import type { Submission } from '../domain/run.js';
import { cutMiddle } from '../domain/text.js';
import { EMPTY_WORKSPACE } from '../domain/workspace.js';
import { pack } from '../store/stored.js';
import type { Upload } from '../workspace/uploads.js';
import { prepareAttachments } from './attachments.js';
import { createRun, findEarlierRun, idempotencyOf } from './create.js';
import { definitionOf } from './definitions.js';
import { MODE_NOTICES, addMessage } from './messages.js';
import type { Caller } from '../tenants/caller.js';
import type { Services } from './services.js';
import { lockThread, requireIdle, workspaceOfThread } from './threads.js';

const MAX_LISTED_CHARS = 2000;
const UNDONE = '[Perdure] The files of the workspace have been put back to how they were at an earlier step.';

/** Returns the run's id once the run is stored, whether or not Temporal can be reached. */
export async function submitRun(
  services: Services,
  { tenant, keyId }: Caller,
  submission: Submission & { uploads?: Upload[] },
  idempotencyKey?: string,
): Promise<string> {
  const { store, config } = services;
  const { agent, input, context = {}, metadata = {}, thread_id: threadId, mode, ...rest } = submission;
  const { files = {}, uploads = [], images = [], ...overrides } = rest;
  const idempotency = idempotencyOf(idempotencyKey, submission);

  // Files are written before the transaction, which on SQLite holds up every other.
  const hasAttachments = Object.keys(files).length + uploads.length + images.length > 0;
  const repeated = hasAttachments && (await store.transact((tx) => findEarlierRun(tx, tenant, idempotency)));
  if (repeated) return repeated;
  const attached = hasAttachments
    ? await prepareAttachments(store, config.freeze(agent, overrides, tenant).definition, {
        tenant,
        threadId,
        files,
        uploads,
        images,
      })
    : undefined;

  return store.transact(async (tx) => {
    const earlier = await findEarlierRun(tx, tenant, idempotency);
    if (earlier) return earlier;
    const { thread, latest } = threadId === undefined ? {} : await lockThread(tx, tenant, threadId);
    if (latest) requireIdle(latest.run);
    const found = thread && latest ? workspaceOfThread(thread, latest.run) : EMPTY_WORKSPACE;
    if (attached && attached.addedTo !== found.tree) {
      throw new Refusal(
        'thread_busy',
        'The thread’s files changed while these were being added. Send the request again.',
      );
    }
    const change = await createRun(tx, config, {
      ...{ tenant, agent, overrides, context, metadata, idempotency, threadId, mode },
      submitters: [keyId],
      threadMode: thread?.mode,
      previousRunId: latest?.run.id,
    });
    const workspace = pack(
      attached ? { ...found, tree: attached.tree, addedTo: found.addedTo ?? found.tree } : found,
    );
    change.update({ base_workspace: workspace, workspace });

    await addMessage(change, 'input', input, attached?.images);
    const added = attached?.paths.map((path) => JSON.stringify(path)).join(', ');
    const notices = [
      thread?.undone_to && UNDONE,
      change.run.mode !== (latest?.run.mode ?? 'build') && MODE_NOTICES[change.run.mode],
      added && `[Perdure] Added to the workspace: ${cutMiddle(added, MAX_LISTED_CHARS)}`,
    ].filter(Boolean);
    if (notices.length > 0 && (await definitionOf(tx.db, change.run)).tools.some((tool) => tool.workspace)) {
      await addMessage(change, 'notice', notices.join('\n'));
    }
    await change.tellWorkflow({ kind: 'start', step: 1 });
    return change.run.id;
  });
}
