// Makes a claimed call: through the middleware, to its executor, and back with its files.
import type { Effect } from '../../domain/definition.js';
import type { ToolRequest } from '../../domain/middleware.js';
import { lineByLine, redactInSlices } from '../../domain/redaction.js';
import { Refusal } from '../../domain/refusal.js';
import { messageOf } from '../../domain/text.js';
import { FailedInDoubt, NotCarriedOut, OutcomeUnknown, ToolUnavailable } from '../../domain/tool.js';
import { ArgumentsChanged } from '../../domain/tool-schema.js';
import { MAX_IMAGES, storeResultImages } from '../../platform/models/images.js';
import { SandboxLost } from '../../platform/sandbox/sandbox.js';
import { SandboxUnavailable } from '../../platform/sandbox/sandboxes.js';
import type { TenantSecrets } from '../../platform/secrets/secrets.js';
import { BlobMissing, type Blobs } from '../../platform/store/blobs.js';
import { StorageFault, storageFaultOf } from '../../platform/store/faults.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import type { Lease } from '../../platform/workspace/workspaces.js';
import { Denied, describeWithheld, originOf } from '../config/hooks.js';
import type { DeltaWriter } from '../journal/deltas.js';
import { Suspended } from '../journal/keyed-calls.js';
import { ResultRoom, keepWhole } from '../journal/long-results.js';
import type { Meter } from '../money/meter.js';
import {
  type CallEnding,
  type CallPlugin,
  type ClaimedToolStep,
  type Execution,
  type ExecutorResult,
  type ToolContext,
  executorOf,
} from './executor.js';

/** Events are for watching. The result has the rest. */
const MAX_STREAMED_CHARS = 256 * 1024;

/** What an attempt has made ready for its call. */
export interface Surroundings {
  blobs: Blobs;
  deltas: DeltaWriter;
  plugins: readonly CallPlugin[];
  meter: Meter;
  controller: AbortController;
  lease: Lease | undefined;
  secrets: TenantSecrets;
  /** Called just before anything can be sent or run. */
  onStart: () => void;
  /** Called when only Perdure's own work on a large reply is left. */
  onReceived: () => void;
}

type Around = Surroundings & { room: ResultRoom };

/** Whatever the tool does, that is an ending. Only a fault of the service's own throws. */
export async function makeCall(claimed: ClaimedToolStep, around: Surroundings): Promise<CallEnding> {
  const { blobs, lease } = around;
  const room = new ResultRoom(blobs, around.onReceived);
  const ending = await throughHooks(claimed, { ...around, room })
    .then(async (made) => ('text' in made ? { ...made, ...(await keepWhole(blobs, made)) } : made))
    .finally(() => room.release());
  const isSettled = ending.kind === 'returned' || ending.kind === 'failed' || ending.kind === 'denied';
  return lease && isSettled ? withWorkspace(ending, claimed.effect, lease) : ending;
}

/** What middleware is shown of a claimed step. */
export function hookRequestOfTool(claimed: ClaimedToolStep): ToolRequest {
  const { claim, tool, effect } = claimed;
  const origin = originOf({ ...claimed, step: claim.step });
  return { ...origin, tool: tool.name, effect, arguments: claimed.arguments };
}

async function throughHooks(claimed: ClaimedToolStep, around: Around): Promise<CallEnding> {
  const { redact } = around.secrets;
  const { hooks } = claimed.config;
  const request = hookRequestOfTool(claimed);
  let result: ExecutorResult | undefined;
  try {
    const { answer, after } = claimed.isResumed ? hooks.resumeTool(request) : await hooks.beforeTool(request);
    // A hook may have taken long enough for the attempt to be given up.
    around.controller.signal.throwIfAborted();
    const made: CallEnding =
      answer === undefined ? await execute(claimed, around) : { kind: 'returned', text: answer };
    // An outage is no result, so no hook sees it.
    if (!('text' in made) || made.kind === 'unavailable') return made;
    result = made;
    const text = await after({
      text: made.text,
      isError: made.kind !== 'returned',
      hasImages: Boolean(made.images?.length),
    });
    return answer === undefined && text === made.text
      ? made
      : { ...made, text: redact(text), report: undefined, isRewritten: true };
  } catch (error) {
    if (!(error instanceof Denied)) throw error;
    if (!result) return { kind: 'denied', text: `Not run: ${redact(error.message)}` };
    const text = describeWithheld(result.kind === 'returned', redact(error.message));
    return { kind: result.kind, text, isWithheld: true };
  }
}

async function execute(step: ClaimedToolStep, around: Around): Promise<CallEnding> {
  const executor = executorOf(around.plugins, step.tool);
  if (!executor) return { kind: 'failed', text: `This service cannot run the tool "${step.tool.name}".` };
  const execution: Execution = {
    step,
    signal: around.controller.signal,
    workspace: around.lease?.workspace,
    secrets: around.secrets,
    perform: (work) => perform(step, around, work),
    makeInner: (inner) => makeCall(inner, around),
  };
  try {
    await executor.setUp?.(execution);
    execution.signal.throwIfAborted();
    around.onStart();
    return await executor.run(execution);
  } catch (error) {
    if (error instanceof Suspended) return { kind: 'parked', reason: 'inner_calls' };
    if (error instanceof ArgumentsChanged) return { kind: 'changed' };
    const known = [SandboxLost, Refusal, WorkspaceError, SandboxUnavailable, BlobMissing];
    if (known.some((kind) => error instanceof kind)) return endingOfError(error, step.effect);
    throw error;
  }
}

async function perform(
  { claim, tenant, tool, effect, idempotencyKey, context, config }: ClaimedToolStep,
  { blobs, deltas, meter, controller, secrets, room }: Around,
  work: (context: ToolContext) => Promise<string>,
): Promise<ExecutorResult> {
  const shown: Buffer[] = [];
  let fold: string | undefined;
  const redactLines = lineByLine(secrets.redact);
  // Output that a hook may yet withhold must not be seen first.
  let streamed = config.hooks.vetsResults ? Infinity : 0;
  const onOutput = (chunk: string, isLast = false) => {
    if (streamed < MAX_STREAMED_CHARS)
      deltas.write(claim, { type: 'tool.delta', text: redactLines(chunk, isLast) }, () => controller.abort());
    streamed += chunk.length;
  };

  const { text, ...result } = await work({
    tenant,
    runId: claim.runId,
    step: claim.step,
    idempotencyKey,
    context,
    signal: controller.signal,
    secret: secrets.get,
    redact: secrets.redact,
    receive: room.receive,
    meter,
    onOutput,
    foldAt: (mark) => (fold = mark),
    showImage(image) {
      // One more than may be shown is enough for the model to be told.
      if (shown.length <= MAX_IMAGES) shown.push(Buffer.from(image));
    },
  })
    .then(
      (text): ExecutorResult => ({ kind: 'returned', text }),
      (error: unknown) => {
        // A user's tool that finds some disk full has simply failed.
        if (tool.workspace ? storageFaultOf(error) : error instanceof StorageFault) throw error;
        return endingOfError(error, effect);
      },
    )
    .then(({ text: made, ...rest }) => ({ ...rest, text: room.admit(made) }));
  onOutput('', true);
  const redacted = await redactInSlices(secrets.redact, await text);
  const { images, notes } = await storeResultImages(blobs, shown);
  return { ...result, text: redacted + notes, images, fold };
}

function endingOfError(error: unknown, effect: Effect): ExecutorResult {
  if (error instanceof Suspended || error instanceof ArgumentsChanged) throw error;
  if (error instanceof FailedInDoubt) return { kind: 'failed', text: error.message, doubt: effect };
  if (error instanceof ToolUnavailable) {
    const { message: text, retryAfterMs, mayHaveArrived } = error;
    if (mayHaveArrived && effect === 'external') return { kind: 'unknown', text };
    return { kind: 'unavailable', text, retryAfterMs, ...(mayHaveArrived && { doubt: effect }) };
  }
  const isUnknown = error instanceof OutcomeUnknown || error instanceof SandboxLost;
  return {
    kind: isUnknown ? 'unknown' : error instanceof NotCarriedOut ? 'not_carried_out' : 'failed',
    text: messageOf(error),
  };
}

/** A command that fails has changed files all the same, so they are saved either way. */
async function withWorkspace(
  ending: ExecutorResult,
  effect: Effect,
  { workspace, lost }: Lease,
): Promise<ExecutorResult> {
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
      doubt: effect,
      text: `${error.message} This call's changes to the files were undone.\n${ending.text}`.trimEnd(),
    };
  }
}
