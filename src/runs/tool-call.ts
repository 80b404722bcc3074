import { messageOf } from '../domain/text.js';
import { SandboxLost } from '../sandbox/sandbox.js';
import { WorkspaceError } from '../workspace/paths.js';
import type { Lease } from '../workspace/workspaces.js';
import type { Services } from './services.js';
import type { ClaimedToolStep } from './tool-claim.js';
import type { CallEnding } from './tool-commit.js';
import { MAX_IMAGES, faultOfImage, storeImages } from '../context/images.js';
import { findWholeResult } from './read/steps.js';

/** Events are for watching. The result has the rest. */
const MAX_STREAMED_CHARS = 256 * 1024;

type Ended = Extract<CallEnding, { text: string }>;

/** Makes a claimed call. Whatever the tool does, that is an ending; only a fault of the service's own throws. */
export async function makeCall(
  services: Services,
  claimed: ClaimedToolStep,
  controller: AbortController,
  lease: Lease | undefined,
): Promise<Ended> {
  const ending = await callTool(services, claimed, controller, lease);
  return lease && (ending.kind === 'returned' || ending.kind === 'failed')
    ? withWorkspace(ending, lease)
    : ending;
}

async function callTool(
  { config, deltas, store }: Services,
  claimed: ClaimedToolStep,
  controller: AbortController,
  lease: Lease | undefined,
): Promise<Ended> {
  const { claim, tool, idempotencyKey, context, environment } = claimed;
  const { secrets } = config;
  const images: Buffer[] = [];
  const notes: string[] = [];
  const call = {
    showImage(image: Uint8Array) {
      const bytes = Buffer.from(image);
      const fault =
        faultOfImage(bytes) ?? (images.length < MAX_IMAGES ? undefined : `a result may have ${MAX_IMAGES}`);
      if (fault) notes.push(`\n[An image is not shown: ${fault}.]`);
      else images.push(bytes);
    },
    ...{ runId: claim.runId, step: claim.step, idempotencyKey, context },
    signal: controller.signal,
    secret: (name: string) => secrets.get(name),
  };
  let streamed = 0;
  const onOutput = (text: string) => {
    if (streamed < MAX_STREAMED_CHARS)
      deltas.write(claim, { type: 'tool.delta', text: secrets.redact(text) }, () => controller.abort());
    streamed += text.length;
  };
  const facilities = {
    environment,
    workspace: lease?.workspace,
    onOutput,
    wholeResult: (id: string) => findWholeResult(store.db, claim.runId, id),
  };
  const { kind, text } = await config.tools
    .run(tool, claimed.arguments, call, facilities)
    .then((text) => ({ kind: 'returned' as const, text }), endingOfError);
  return {
    kind,
    text: secrets.redact(text) + notes.join(''),
    images: await storeImages(store.blobs, images),
  };
}

function endingOfError(error: unknown): Ended {
  // By name: a user's module may have its own copy of the class.
  const name = error instanceof Error ? error.name : '';
  const isUnknown = name === 'OutcomeUnknown' || error instanceof SandboxLost;
  return {
    kind: isUnknown ? 'unknown' : name === 'NotCarriedOut' ? 'not_carried_out' : 'failed',
    text: messageOf(error),
  };
}

/** A command that fails has changed files all the same, so they are saved either way. */
async function withWorkspace(ending: Ended, { workspace, lost }: Lease): Promise<Ended> {
  const notice =
    lost.length > 0
      ? `[Lost since the last call, as the sandbox was restarted: ${lost.join('; ')}. The saved files are intact.]\n`
      : '';
  try {
    return { ...ending, text: notice + ending.text, workspace: await workspace.save() };
  } catch (error) {
    if (!(error instanceof WorkspaceError)) throw error;
    return {
      kind: 'failed',
      text: `${error.message} This call's changes to the files were undone.\n${ending.text}`.trimEnd(),
    };
  }
}
