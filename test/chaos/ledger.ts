// What the world outside the product saw and did. Nothing here is read from the product's journal.
// Times are from this process's one clock. Nothing is ever judged to be late, so a slow machine breaks no check.

/** A tool call that a model's reply, a script or a pipeline asks for. `ref` goes into its arguments. */
export interface Ask {
  ref: string;
  kind:
    | ('look' | 'save' | 'pay' | 'append' | 'audit' | 'delegate' | 'read' | 'write' | 'leak')
    | ('sleep' | 'wait' | 'render' | 'refund' | 'stock');
  /** How long a sleep is to last. */
  seconds?: number;
  /** Which of its conversation's results answers it. A script's calls share one. */
  position: number;
}

interface Received {
  at: number;
  /** The worker, by the credential that it sent. One that is started again has a new name. */
  process: string;
  /** Whether the mock itself failed the call. */
  isSpoiled: boolean;
  /** When the mock began its answer. */
  answeredAt?: number;
}

export interface ModelCall extends Received {
  /** Like `r12`. It is in the reply's text and in each `ref`, so whatever follows from the reply names it. */
  id: string;
  /** A run's name, or for a sub-agent its parent's conversation, a slash and the `ref` that started it. */
  conversation: string;
  /** The ids of the replies in the request's transcript. */
  history: string[];
  results: string[];
  /** The reply whose summary stood in for the start of that transcript. */
  summary?: string;
  asks: Ask[];
  billedUsd: number;
}

export interface ToolCall extends Received {
  id: string;
  tool: string;
  ref: string;
  amount?: number;
  /** All its arguments. */
  sent: object;
  key: string;
  tookEffect: boolean;
  /** The status with which the mock turned it away: 402 is final, and 503 asks for it again later. */
  refusal?: 402 | 503;
}

/** Signals of one key are sent one after another. The key is the id of the reply whose calls wait for them. */
export interface Signal {
  /** Like `s12`. */
  id: string;
  key: string;
  at: number;
}

/** One request to a callback URL. */
export interface Callback {
  /** The idempotency key of the call that it is to end. */
  key: string;
  text: string;
  at: number;
  /** `run_ended` is the refusal that holds only until the run is replayed. */
  reply: 'accepted' | 'refused' | 'run_ended' | 'unknown';
}

/** With no `agent`, `tool` or `run`, it covers the whole tenant. */
export interface Pause {
  agent?: string;
  tool?: string;
  /** An order's name. */
  run?: string;
  /** When its reply came. */
  from: number;
  /** When the first request to lift it was sent. */
  to: number;
}

/** A run was told to stop, or stopped by itself, at some time between `from` and `to`. */
export interface Stop {
  from: number;
  to: number;
  /** The tool that its error blames, if it failed with `tool_unavailable`. Otherwise it was cancelled. */
  unavailable?: string;
}

/** The limits that the config states. */
export interface Limits {
  refundsPerRun: number;
  refundsPerDay: number;
  /** By tool, where it is not the default, which no trial outlasts. */
  retryForMs: Record<string, number>;
}

export interface Decision {
  at: number;
  run: string;
  approvalId: string;
  ref: string;
  decision: 'approve' | 'deny' | 'done' | 'retry' | 'abandon';
  /** What an approval allows: the arguments that were shown, or the edited ones. */
  allowed: object;
  /** The approval said that the call had been made before. */
  wasWarned: boolean;
  reply: 'accepted' | 'refused' | 'unknown';
}

/** What sets a rehearsal's order apart from a real one. */
export interface Rehearsal {
  /**
   * The order that it does again. Its requests look like that order's, so the two are never at work together, and
   * whatever comes in that order's name from the rehearsal's start until `until` is the rehearsal's.
   */
  of?: string;
  until?: number;
  /** The name of the backtest that it is part of. */
  backtest?: string;
  isControl?: boolean;
  /** Its run and those that went on after a stop, and how many approvals the API lists for them. */
  runIds: string[];
  approvals: number;
  /** What the API said, before and after it, of the real run that it started from and of that run's thread. */
  before?: Record<string, unknown>;
  after?: Record<string, unknown>;
}

export interface Backtest {
  name: string;
  at: number;
  capUsd: number;
  /** Its cap is meant to run out. */
  isTight: boolean;
  /** It tries each run's own agent, as it is. */
  isUnchanged: boolean;
  /** What each submission under its idempotency key returned. */
  ids: string[];
  /** The runs that it was given, each with its order's name and the status that it had ended with. */
  runs: { runId: string; order: string; status: string }[];
  /** A request to cancel it was accepted. */
  isCancelled: boolean;
  end?: {
    at: number;
    status: string;
    costUsd: number;
    summary: Record<string, number>;
    runs: { runId: string; verdict: string | null; reason: string | null }[];
  };
}

/** A root run, as its submitter knows it. */
export interface Order {
  name: string;
  at: number;
  /** Its agent, and the one that this gives tasks to, if any. */
  agents: [root: string, below?: string];
  /** Its `start_at`. */
  startsAt?: number;
  /** When each message was sent to it. The `input` of a replay is one. */
  messages: number[];
  /** What each submission under its idempotency key returned. */
  ids: string[];
  caps: { at: number; usd: number }[];
  /** A pipeline's or a planner's, which no reply asks for as calls. */
  asks?: Ask[];
  /** How much of the original's transcript lies before the step. */
  replay?: { of: string; replies: number; results: number };
  /** Where one of these ended it, a replay went on in its place, and counts as the same run. */
  stops: Stop[];
  /** What the product said in the end that it and its replays had used of the allowance for refunds. */
  refunded?: number;
  rehearsal?: Rehearsal;
  end?: { at: number; runId: string; status: string; output: string; costUsd: number };
}

export interface Outage {
  kind: 'ended' | 'frozen' | 'down' | 'reloading';
  /** A process's name, `temporal`, `database` or `refund`. */
  of: string;
  from: number;
  to: number;
}

/** A webhook's request that was answered with a 2xx. */
export interface Notice {
  runId: string;
  type: string;
  webhookId: string;
}

export class Ledger {
  orders: Order[] = [];
  backtests: Backtest[] = [];
  modelCalls: ModelCall[] = [];
  toolCalls: ToolCall[] = [];
  decisions: Decision[] = [];
  outages: Outage[] = [];
  notices: Notice[] = [];
  signals: Signal[] = [];
  callbacks: Callback[] = [];
  pauses: Pause[] = [];
  /** What the product said in the end that the day's refunds came to. It is not asked if the day has changed. */
  refundedToday?: number;
  /** While the config gave no agent the tool `look`. Every worker had loaded that before the reply `replyId` came. */
  withdrawals: { replyId: string; from: number; to: number }[] = [];
  /** The runs whose attached file was damaged in the blob store, and what a download of it gave at the end. */
  damaged: string[] = [];
  downloads: { run: string; text: string }[] = [];
  /** What should never happen whatever the fault: a process that exits by itself, a malformed request. */
  mishaps: string[] = [];

  constructor(readonly limits: Limits) {}
}

export const now = () => performance.now();
/** The reply that has this id, or that made this `ref`. Its number is its place in the ledger. */
export const replyOf = ({ modelCalls }: Ledger, ref: string): ModelCall | undefined =>
  modelCalls[Number(/^r(\d+)/.exec(ref)?.[1])];
export const receiptOf = ({ ref, id }: ToolCall) => `did ${ref} as ${id};`;
/** What the sender of a callback says of a deferred call that it has not carried out. */
export const failureOf = ({ ref, id }: ToolCall) => `failed ${ref} in ${id};`;
export const answerOf = ({ id }: ModelCall) => `this is ${id};`;
export const dataOf = ({ id }: Signal) => `signal ${id};`;
export const centsOf = (amount: number) => Math.round(amount * 100);
/** Whether the tool is declared `external`. */
export const isExternal = (tool: string) => ['pay', 'render', 'refund'].includes(tool);
/** Whether the tool is declared `external` or `idempotent`. */
export const hasOutsideEffect = (tool: string) => isExternal(tool) || tool === 'save';
export const termsOf = (run: string) => `The terms of ${run.split('-')[0]} are 1000.`;
export const signalsIn = (text: string | undefined): string[] => text?.match(/(?<=signal )s\d+(?=;)/g) ?? [];
export const replyIdsIn = (text: string): string[] => text.match(/\br\d+\b/g) ?? [];
