// The seam between a tool step and whatever makes its call. The kernel never asks which source a tool has.
import type { RunInput } from '../../domain/control.js';
import type { Effect, SourceType, ToolFrom, ToolSpec } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import type { JsonObject } from '../../domain/json.js';
import type { SubAgentReport } from '../../domain/strategy.js';
import type { OwnCall } from '../../domain/tool.js';
import type { Accepted } from '../../domain/tool-schema.js';
import type { Image } from '../../domain/transcript.js';
import type { Wait } from '../../domain/wait.js';
import type { WorkspaceState } from '../../domain/workspace.js';
import type { TenantSecrets } from '../../platform/secrets/secrets.js';
import type { Blob } from '../../platform/store/blobs.js';
import type { StorageFault } from '../../platform/store/faults.js';
import type { RunChange } from '../../platform/store/store.js';
import type { RunRow, StepRow } from '../../platform/store/tables.js';
import type { Workspace } from '../../platform/workspace/workspaces.js';
import type { Config } from '../config/config.js';
import type { Claim } from '../journal/steps.js';
import type { Meter } from '../money/meter.js';
import type { RunAuthority } from '../policy/authority.js';
import type { Made } from '../policy/repeats.js';
import type { Endpoint } from '../tools/toolbox.js';

/** A call that may be sent now, on exactly these arguments. */
export interface ClaimedToolStep extends Accepted {
  kind: 'claimed';
  claim: Claim;
  run: RunRow;
  tenant: string;
  threadId: string;
  definition: RunAuthority;
  /** The config under which the call was judged, whatever has been loaded since. */
  config: Config;
  tool: ToolSpec;
  /** The effect of this call, in this environment. */
  effect: Effect;
  environment: Environment;
  /** The files as they were recorded before this step. */
  workspace: WorkspaceState;
  usesWorkspace: boolean;
  /** For an approval about its outcome: who may decide, and what they should know. */
  approvers?: string[];
  alreadyMade?: Made;
  idempotencyKey: string;
  context: JsonObject;
  /** What an earlier attempt may have done. */
  earlierDoubt: Effect | null;
  /** Counts from 1. A claim that ended in a park is no attempt. */
  attempt: number;
  /** What the step is known by in this run and its replays. */
  key: string;
  /** A strategy made the call, so its result is read by code and not by a model. */
  isByStrategy: boolean;
  /** The run that the step has started, or that it takes over from the replayed run. */
  childRunId: string | null;
  /** The call was sent in an earlier claim, and this one only fetches its result. */
  isResumed?: boolean;
  /** What its executor has kept from an earlier claim. */
  memo: JsonObject | null;
  /** Where it goes. With `isSuspect`, other calls have lately found that unavailable. */
  endpoint?: Endpoint & { isSuspect: boolean };
}

/**
 * What came of a call. After `not_carried_out` it certainly had no effect, and after `unknown` it may have had one.
 * After `unavailable` it had none unless `doubt` says so, and it waits for its endpoint.
 */
export interface ExecutorResult {
  kind: 'returned' | 'failed' | 'denied' | 'not_carried_out' | 'unavailable' | 'unknown';
  text: string;
  /** After `unavailable`: how long the endpoint has asked to be left alone. */
  retryAfterMs?: number;
  workspace?: WorkspaceState;
  images?: Image[];
  /** Middleware has kept the real result from the model. */
  isWithheld?: boolean;
  /** Middleware has given or changed the text. */
  isRewritten?: boolean;
  /** See `ToolContext.foldAt`. */
  fold?: string;
  whole?: Blob;
  /** It failed, and may have had this effect all the same. */
  doubt?: Effect;
  /** What the code that made the call is given beside the text. */
  report?: SubAgentReport;
  warning?: { code: string; message: string };
}

/** The call goes on in a later claim. Until then its step holds nothing. */
export type Park = { kind: 'parked' } & (
  | {
      reason: 'child_run';
      /** Stores the run, in the commit that parks the step. */
      start: (change: RunChange, row: StepRow) => Promise<RunInput>;
    }
  /**
   * It waits for as long as its executor's `resume` says, which finds `memo` on the step. A rehearsal never waits: it
   * gets `inRehearsal`, or else is told that nothing will come.
   */
  | { reason: 'wait'; memo: JsonObject; inRehearsal?: ExecutorResult }
  /** Calls that it has made as steps of their own have no result yet. */
  | { reason: 'inner_calls' }
  /** It is known to have arrived, and is asked after again later. `cause` shows in Temporal. */
  | { reason: 'poll'; afterMs: number; cause: string }
);

/** How an attempt at a call ended. Executors give the first two. */
export type CallEnding =
  | ExecutorResult
  | Park
  /** The tool was edited, and would not get the arguments that were judged. Nothing was run. */
  | { kind: 'changed' }
  /** A cancel or a shutdown came after it had started. */
  | { kind: 'interrupted' }
  /** Nothing was sent. With `hasFailed`, the cause was a fault of the service's own, which may pass. */
  | { kind: 'not_started'; hasFailed?: boolean }
  /** There is nowhere to keep its files. It is tried for as long as that lasts. */
  | { kind: 'stalled'; fault: StorageFault; hasStarted: boolean };

/** What the code of a tool is given. */
export interface ToolContext extends OwnCall {
  /** Streams text to whoever is watching the run. */
  onOutput: (text: string) => void;
  /** Shows the model the result only up to `mark`. The rest is kept, like that of a result that is too long. */
  foldAt: (mark: string) => void;
  /** Charges the run for a model call that the tool makes. */
  meter: Meter;
}

/** One attempt at a claimed call. */
export interface Execution<Spec extends ToolSpec = ToolSpec> {
  step: ClaimedToolStep & { tool: Spec };
  /** Aborts on a timeout, a cancel or a shutdown. */
  signal: AbortSignal;
  /** Only if the step uses it. */
  workspace: Workspace | undefined;
  secrets: TenantSecrets;
  /** Runs code that returns text or throws, and makes a redacted result of that. */
  perform: (work: (context: ToolContext) => Promise<string>) => Promise<ExecutorResult>;
  /** Makes an inner call of this step, on the same files. */
  makeInner: (inner: ClaimedToolStep) => Promise<CallEnding>;
}

/** What has become of a step's earlier work. */
export type Resumption =
  /** Its child run is still live. */
  | { kind: 'delegated'; child: RunInput }
  | { kind: 'waiting'; wait: Wait }
  /** It is under way or done, so it is claimed without being judged again. */
  | { kind: 'resumed'; usesWorkspace?: boolean; memo?: JsonObject }
  /** Nothing is left to say what it did, so a person is asked. */
  | { kind: 'lost'; detail: string };

/** Makes the calls of one source of tools. A `Refusal` that it throws is the call's error result. */
export interface Executor<Spec extends ToolSpec = ToolSpec> {
  /**
   * Called in each claim, before the call is judged, and in a commit that leaves the call open. It returns nothing if
   * the call is yet to be made.
   */
  resume?(change: RunChange, row: StepRow, tool: Spec): Promise<Resumption | undefined>;
  /** Work that may fail without leaving the call in doubt. */
  setUp?(execution: Execution<Spec>): Promise<unknown> | undefined;
  run(execution: Execution<Spec>): Promise<ExecutorResult | Park>;
}

export type Executors = { [Type in SourceType]?: Executor<ToolFrom<Type>> };

/** How a feature takes part in tool steps. */
export interface CallPlugin {
  executors?: Executors;
  /** Watches a call. It must make it exactly once, and return its ending. */
  aroundToolCall?(claimed: ClaimedToolStep, call: () => Promise<CallEnding>): Promise<CallEnding>;
}

export function executorOf(plugins: readonly CallPlugin[], { source }: ToolSpec): Executor | undefined {
  return plugins.flatMap(({ executors }) => executors?.[source.type] ?? [])[0];
}
