import { assign } from '../agents/assign.js';
import { collect } from '../agents/collect.js';
import { callRemoteAgent } from '../agents/remote/call.js';
import { MAX_IMAGES, storeResultImages } from '../context/images.js';
import { remoteOf } from '../domain/definition.js';
import { lineByLine, redactInSlices } from '../domain/redaction.js';
import { Refusal } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import { Denied } from '../middleware/hooks.js';
import { SandboxLost } from '../sandbox/sandbox.js';
import { SandboxUnavailable } from '../sandbox/sandboxes.js';
import { StorageFault, storageFaultOf } from '../store/faults.js';
import { WorkspaceError } from '../workspace/paths.js';
import type { Lease } from '../workspace/workspaces.js';
import { hookRequestOfTool } from './hook-requests.js';
import { workspaceAt } from './read/files.js';
import { Suspended, answerScript } from './script-calls.js';
import type { Services } from './services.js';
import type { ClaimedToolStep } from './tool-claim.js';
import type { CallEnding, Pause } from './tool-commit.js';
import type { Effect } from '../domain/definition.js';
import { BlobMissing } from '../store/blobs.js';
import { ArgumentsChanged } from '../tools/arguments.js';
import { FailedInDoubt } from '../tools/tool.js';
import { ResultRoom, keepWhole } from './long-results.js';

/** Events are for watching. The result has the rest. */
const MAX_STREAMED_CHARS = 256 * 1024;

type Ended = Extract<CallEnding, { text: string }>;

interface Surroundings {
  controller: AbortController;
  lease: Lease | undefined;
  secrets: ReturnType<Services['config']['secrets']['with']>;
  /** Called just before anything can be sent or run. */
  onStart: () => void;
  /** Called when only Perdure's own work on a large reply is left. */
  onReceived: () => void;
}

type Around = Surroundings & { room: ResultRoom };

/** Makes a claimed call. Whatever the tool does, that is an ending; only a fault of the service's own throws. */
export async function makeCall(
  services: Services,
  claimed: ClaimedToolStep,
  around: Surroundings,
): Promise<Ended | Pause> {
  const { blobs } = services.store;
  const room = new ResultRoom(blobs, around.onReceived);
  const ending = await throughHooks(services, claimed, { ...around, room })
    .then(async (made) => ('text' in made ? { ...made, ...(await keepWhole(blobs, made.text)) } : made))
    .finally(() => room.release());
  const isSettled = ending.kind === 'returned' || ending.kind === 'failed' || ending.kind === 'denied';
  return around.lease && isSettled ? withWorkspace(ending, claimed.effect, around.lease) : ending;
}

async function throughHooks(
  services: Services,
  claimed: ClaimedToolStep,
  around: Around,
): Promise<Ended | Pause> {
  const { redact } = around.secrets;
  const request = hookRequestOfTool(claimed);
  let ending: Ended | undefined;
  try {
    const { hooks } = services.config;
    const { answer, after } =
      claimed.child?.isDone || claimed.remoteTask
        ? hooks.resumeTool(request)
        : await hooks.beforeTool(request);
    // A hook may have taken long enough for the attempt to be given up.
    around.controller.signal.throwIfAborted();
    const made =
      answer === undefined
        ? await callBySource(services, claimed, around)
        : { kind: 'returned' as const, text: answer };
    if (!('text' in made)) return made;
    ending = made;
    const text = await after({
      text: ending.text,
      isError: ending.kind !== 'returned',
      hasImages: Boolean(ending.images?.length),
    });
    return answer === undefined && text === ending.text
      ? ending
      : { ...ending, text: redact(text), report: undefined };
  } catch (error) {
    if (!(error instanceof Denied)) throw error;
    if (!ending) return { kind: 'denied', text: `Not run: ${redact(error.message)}` };
    // The call has been made. A hook can withhold what it returned, but must not make it look undone.
    const text = `The call ${ending.kind === 'returned' ? 'succeeded' : 'was made'}, but its result was withheld: ${redact(error.message)}`;
    return { kind: ending.kind, text, isWithheld: true };
  }
}

async function callBySource(
  services: Services,
  claimed: ClaimedToolStep,
  around: Around,
): Promise<Ended | Pause> {
  const { tool, child, arguments: args } = claimed;
  const workspace = around.lease?.workspace;
  try {
    // Putting the files in place can fail, and must not leave code that never ran in doubt.
    if (claimed.effect === 'external' && tool.workspace === 'runs_code' && tool.source.type === 'code')
      await workspace?.sandbox();
    around.controller.signal.throwIfAborted();
    around.onStart();
    if (child?.isDone)
      return await collect(services.store, child.run, { workspace, redact: around.secrets.redact });
    const remote = claimed.remoteTask?.agent ?? remoteOf(tool, args);
    if (remote)
      return await callRemoteAgent(services, claimed, remote, {
        secrets: around.secrets,
        signal: around.controller.signal,
      });
    if (tool.source.type === 'agent')
      return { kind: 'delegated', assignment: await assign(services, claimed, tool.source) };
    if (tool.source.type === 'confirm')
      return {
        kind: 'returned',
        text: 'Approved.',
        report: { output: args.value ?? null, changed: [], conflicts: [] },
      };
    if (tool.source.type === 'cli' && workspace) {
      const { Session, runSession } = await import('../strategies/cli/run-session.js');
      const session = new Session(
        services,
        claimed,
        workspace,
        around.secrets.redact,
        around.controller.signal,
      );
      return await runSession(session, (call) => makeCall(services, call, around));
    }
    if (tool.source.type === 'restore' && workspace) {
      const { tree } = await workspaceAt(services.store.db, claimed.run, Number(args.after_step));
      await workspace.replace(() => Promise.resolve(tree));
      return { kind: 'returned', text: 'The files are as they were.' };
    }
    return await callTool(services, claimed, around);
  } catch (error) {
    if (error instanceof Suspended) return { kind: 'suspended' };
    if (error instanceof ArgumentsChanged) return { kind: 'changed' };
    if (error instanceof SandboxLost) return endingOfError(error, claimed.effect);
    if (
      error instanceof Refusal ||
      error instanceof WorkspaceError ||
      error instanceof SandboxUnavailable ||
      error instanceof BlobMissing
    )
      return { kind: 'failed', text: error.message };
    throw error;
  }
}

async function callTool(
  services: Services,
  claimed: ClaimedToolStep,
  { controller, lease, secrets, room }: Around,
): Promise<Ended> {
  const { config, deltas, store } = services;
  const { claim, tool, idempotencyKey, context, environment } = claimed;
  const shown: Buffer[] = [];
  const call = {
    ...{
      runId: claim.runId,
      step: claim.step,
      idempotencyKey,
      context,
      signal: controller.signal,
      secret: secrets.get,
      redact: secrets.redact,
      receive: room.receive,
    },
    showImage(image: Uint8Array) {
      // One more than may be shown is enough for the model to be told.
      if (shown.length <= MAX_IMAGES) shown.push(Buffer.from(image));
    },
  };

  const redactLines = lineByLine(secrets.redact);
  // Output that a hook may yet withhold must not be seen first.
  let streamed = config.hooks.vetsResults ? Infinity : 0;
  const onOutput = (chunk: string, isLast = false) => {
    if (streamed < MAX_STREAMED_CHARS)
      deltas.write(claim, { type: 'tool.delta', text: redactLines(chunk, isLast) }, () => controller.abort());
    streamed += chunk.length;
  };

  // The code that was judged, whatever has been loaded since.
  const { text, ...ending } = await claimed.toolbox
    .run(tool, claimed, call, {
      environment,
      workspace: lease?.workspace,
      onOutput,
      services,
      origin: claimed,
      answerScript: answerScript(services, claimed),
    })
    .then(
      (text): Ended => ({ kind: 'returned', text }),
      (error: unknown) => {
        // A user's tool that finds some disk full has simply failed.
        if (tool.workspace ? storageFaultOf(error) : error instanceof StorageFault) throw error;
        return endingOfError(error, claimed.effect);
      },
    )
    .then(({ text: made, ...rest }) => ({ ...rest, text: room.admit(made) }));
  onOutput('', true);
  const redacted = await redactInSlices(secrets.redact, await text);
  const { images, notes } = await storeResultImages(store.blobs, shown);
  return { ...ending, text: redacted + notes, images };
}

function endingOfError(error: unknown, effect: Effect): Ended {
  if (error instanceof Suspended || error instanceof ArgumentsChanged) throw error;
  if (error instanceof FailedInDoubt) return { kind: 'failed', text: error.message, doubt: effect };
  // By name: a user's module may have its own copy of the class.
  const name = error instanceof Error ? error.name : '';
  const isUnknown = name === 'OutcomeUnknown' || error instanceof SandboxLost;
  return {
    kind: isUnknown ? 'unknown' : name === 'NotCarriedOut' ? 'not_carried_out' : 'failed',
    text: messageOf(error),
  };
}

/** A command that fails has changed files all the same, so they are saved either way. */
async function withWorkspace(ending: Ended, effect: Effect, { workspace, lost }: Lease): Promise<Ended> {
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
