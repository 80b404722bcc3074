// What passes through Temporal: ids and small verdicts, never content. Each workflow evaluates its
// imports anew, so this file has none.

export const WORKFLOW_TYPE = 'agentRun';
export const DECIDE_SIGNAL = 'decide';
export const BUDGET_SIGNAL = 'budgetChanged';

export const STRATEGY_NAMES = ['react', 'single'] as const;
export type StrategyName = (typeof STRATEGY_NAMES)[number];

export interface RunInput {
  runId: string;
  strategy: StrategyName;
  maxParallelCalls: number;
  /** The model step to start at. */
  step: number;
}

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
  /** It uses the workspace, so it waits for every such call before it. */
  isOrdered?: boolean;
}

/** The run must end. Why it failed is in the store. */
export interface Stopped {
  kind: 'stopped';
  outcome: Outcome;
}

export type ModelVerdict =
  | { kind: 'answer'; step: number }
  /** `calls` leaves out those that already have a result. */
  | { kind: 'calls'; calls: OpenCall[]; nextStep: number }
  /** No calls and no final answer: the model has a message to read. */
  | { kind: 'unfinished'; nextStep: number }
  /** With `retryAfterMs` it is the tenant's quota, which frees itself with time. */
  | { kind: 'out_of_budget'; retryAfterMs?: number }
  | Stopped;

export type ToolVerdict = { kind: 'done' } | { kind: 'wait'; gate: Gate } | Stopped;

export interface RunError {
  code: string;
  message: string;
}

export type Outcome =
  { status: 'completed'; step: number } | { status: 'failed'; error?: RunError } | { status: 'cancelled' };

export type Settlement = { runId: string; approvalId: string } & ({ signal: unknown } | { expired: true });

export interface Activities {
  callModel(step: StepRef): Promise<ModelVerdict>;
  callTool(step: StepRef): Promise<ToolVerdict>;
  /** Whether the approval has left `pending`. */
  settleApproval(settlement: Settlement): Promise<boolean>;
  finalize(ending: { runId: string; outcome: Outcome }): Promise<void>;
}
