// What the world outside the product saw and did. Nothing here is read from the product's journal.
// Times are from this process's one clock, and are only ever compared for their order.

/** A tool call that a model's reply, a script or a pipeline asks for. `ref` goes into its arguments. */
export interface Ask {
  ref: string;
  kind: 'look' | 'save' | 'pay' | 'append' | 'audit' | 'delegate' | 'read' | 'write' | 'leak';
  /** Which of its conversation's results answers it. A script's calls share one. */
  position: number;
}

interface Received {
  at: number;
  /** The worker, by the credential that it sent. One that is started again has a new name. */
  process: string;
  /** Whether the mock itself failed the call. */
  isSpoiled: boolean;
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

/** A root run, as its submitter knows it. */
export interface Order {
  name: string;
  at: number;
  /** What each submission under its idempotency key returned. */
  ids: string[];
  caps: { at: number; usd: number }[];
  /** A pipeline's or a planner's, which no reply asks for as calls. */
  asks?: Ask[];
  /** How much of the original's transcript lies before the step. */
  replay?: { of: string; replies: number; results: number };
  /** It was cancelled then. If that ended it, a replay went on in its place, and counts as the same run. */
  cancelledAt?: number;
  end?: { runId: string; status: string; output: string; costUsd: number };
}

export interface Outage {
  kind: 'ended' | 'frozen' | 'down' | 'reloading';
  /** A process's name, `temporal` or `database`. */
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
  modelCalls: ModelCall[] = [];
  toolCalls: ToolCall[] = [];
  decisions: Decision[] = [];
  outages: Outage[] = [];
  notices: Notice[] = [];
  /** While the config gave no agent the tool `look`. Every worker had loaded that before the reply `replyId` came. */
  withdrawals: { replyId: string; from: number; to: number }[] = [];
  /** The runs whose attached file was damaged in the blob store, and what a download of it gave at the end. */
  damaged: string[] = [];
  downloads: { run: string; text: string }[] = [];
  /** What should never happen whatever the fault: a process that exits by itself, a malformed request. */
  mishaps: string[] = [];
}

export const now = () => performance.now();
export const receiptOf = ({ ref, id }: ToolCall) => `did ${ref} as ${id};`;
export const answerOf = ({ id }: ModelCall) => `this is ${id};`;
export const termsOf = (run: string) => `The terms of ${run.replace('-again', '')} are 1000.`;
export const replyIdsIn = (text: string): string[] => text.match(/\br\d+\b/g) ?? [];
