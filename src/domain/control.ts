// What passes through Temporal: ids and small verdicts, never content. Each workflow evaluates its
// imports anew, so this file imports only types.
import type { WaitKind } from './wait.js';

export const WORKFLOW_TYPE = 'agentRun';
export const DECIDE_SIGNAL = 'decide';
/** Tells a parked call to look at the store again. Its argument is the step, and with none it is for the run itself. */
export const WAKE_SIGNAL = 'wake';
/** The name of a run's wake-up in histories from version 0.1. */
export const OLD_WAKE_SIGNAL = 'budgetChanged';
/** Brings a signal for the run's `wait` tools. */
export const SIGNAL_SIGNAL = 'signal';
/** A script has made calls of its own. Its arguments are the two lists of `InnerCalls`. */
export const INNER_CALLS_SIGNAL = 'innerCalls';

/** Under `directed`, a program chooses the steps in place of a model: a planner, a pipeline, a user's own. */
export type Loop = 'react' | 'single' | 'directed';

export interface RunInput {
  runId: string;
  strategy: Loop;
  maxParallelCalls: number;
  /** The model step to start at. */
  step: number;
  /** For Temporal's UI. */
  agent?: string;
  pool?: string;
}

export const DEFAULT_POOL = 'default';

/** `queue` is any of this installation's. */
export function taskQueueOf(queue: string, pool = DEFAULT_POOL): string {
  const [base = queue] = queue.split('.');
  return pool === DEFAULT_POOL ? base : `${base}.${pool}`;
}

/** What a failed run's workflow fails with. */
export const RUN_FAILED = 'The run failed; its error is in the API';

/** The most reads that one worker runs at once as local activities. */
export const MAX_LOCAL_ATTEMPTS = 24;

export interface StepRef {
  runId: string;
  step: number;
}

/** An approval that a call waits for. */
export interface Gate {
  approvalId: string;
  expiresAt: number | null;
}

export interface OpenCall {
  step: number;
  gate: Gate | null;
  /** For Temporal's UI. Only ever the name of a tool that exists, and so no model's words. */
  tool?: string;
  /** It uses the workspace, so it waits for every such call before it. */
  isOrdered?: boolean;
  /** It is a sub-agent, which works on a copy of the files. Only its merge keeps a place in that order. */
  isFork?: boolean;
}

/** A script's calls. */
export interface InnerCalls {
  steps: number[];
  /** For Temporal's UI: the tool of each. */
  tools?: string[];
}

export interface CallRef extends StepRef {
  /** An earlier call that may change the files is still open. */
  isBehind?: boolean;
}

/** The run must end. Why it failed is in the store. */
export interface Stopped {
  kind: 'stopped';
  outcome: Outcome;
}

/** The run or the call holds nothing until it is woken, or until `retryAfterMs` has passed. */
export interface Parked {
  kind: 'parked';
  reason: WaitKind;
  retryAfterMs?: number;
}

export type ModelVerdict =
  | { kind: 'answer'; step: number }
  /** `calls` leaves out those that already have a result. With `onlyReads`, none waits for anything or changes anything. */
  | { kind: 'calls'; calls: OpenCall[]; nextStep: number; onlyReads?: boolean }
  /** No calls and no final answer: the model has a message to read. */
  | { kind: 'unfinished'; nextStep: number }
  | Parked
  | Stopped;

export type ToolVerdict =
  | { kind: 'done' }
  | { kind: 'wait'; gate: Gate }
  // After each of these, the call is made again: once the child has ended, once the earlier calls have, or once these steps have.
  | { kind: 'delegated'; child: RunInput }
  | { kind: 'behind' }
  | ({ kind: 'suspended' } & InnerCalls)
  | Parked
  | Stopped;

/** What a directed run does next. `calls` is all that its program waits for. */
export type Direction =
  Extract<ModelVerdict, { kind: 'answer' | 'parked' | 'stopped' }> | { kind: 'calls'; calls: OpenCall[] };

export interface RunError {
  code: string;
  message: string;
}

export type Outcome =
  { status: 'completed'; step: number } | { status: 'failed'; error?: RunError } | { status: 'cancelled' };

export type Settlement = { runId: string; approvalId: string } & ({ signal: unknown } | { expired: true });

export const DELIVERY_WORKFLOW = 'deliverWebhook';
export const SCHEDULE_WORKFLOW = 'scheduledRun';
export const RUN_ENDED_SIGNAL = 'runEnded';

export interface DeliveryRef {
  id: string;
  round: number;
}

export interface ScheduleRef {
  tenant: string;
  name: string;
}

/** One time that a schedule came due. */
export interface Fire extends ScheduleRef {
  id: string;
  workflowId: string;
  /** When Temporal started its workflow. An activity that an older version scheduled has none. */
  dueAt?: number;
}

export interface Activities {
  callModel(step: StepRef): Promise<ModelVerdict>;
  callTool(call: CallRef): Promise<ToolVerdict>;
  /** One try at a call, as a local activity. After `later`, it is for `callTool`. */
  readNow(call: StepRef): Promise<ToolVerdict | { kind: 'later'; afterMs: number }>;
  direct(run: { runId: string }): Promise<Direction>;
  /** Whether the approval has left `pending`. */
  settleApproval(settlement: Settlement): Promise<boolean>;
  finalize(ending: { runId: string; outcome: Outcome }): Promise<void>;
  /** Returns the wait before the next attempt, if there is to be one. */
  attemptDelivery(delivery: DeliveryRef & { attempt: number }): Promise<number | null>;
  /** Whether there is now a live run, whose end will be signalled. */
  startScheduledRun(fire: Fire): Promise<boolean>;
  cancelScheduledRun(fire: Fire): Promise<boolean>;
  /** `id` is the same each time that it is called for one signal. */
  takeSignal(sent: { runId: string; id: string; signal: unknown }): Promise<void>;
}
