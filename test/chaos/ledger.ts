// What the world outside the product saw and did. Nothing here is read from the product's journal.
// Times are from this process's one clock, and are only ever compared for their order.

/** A tool call that a model's reply, a script or a pipeline asks for. `ref` goes into its arguments. */
export interface Ask {
  ref: string;
  kind: 'look' | 'save' | 'pay' | 'append' | 'audit' | 'delegate';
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
  asks: Ask[];
  billedUsd: number;
}

export interface ToolCall extends Received {
  id: string;
  tool: string;
  ref: string;
  amount?: number;
  key: string;
  tookEffect: boolean;
}

export interface Decision {
  at: number;
  run: string;
  approvalId: string;
  ref: string;
  decision: 'approve' | 'deny' | 'done' | 'retry' | 'abandon';
  /** What an approval allows: the amount that was shown, or the edited one. */
  amount?: number;
  reply: 'accepted' | 'refused' | 'unknown';
}

/** A root run, as its submitter knows it. */
export interface Order {
  name: string;
  at: number;
  /** What each submission under its idempotency key returned. */
  ids: string[];
  caps: { at: number; usd: number }[];
  /** A pipeline's, which has no model to ask for them. */
  asks?: Ask[];
  /** How much of the original's transcript lies before the step. */
  replay?: { of: string; replies: number; results: number };
  end?: { status: string; output: string; costUsd: number };
}

export interface Outage {
  kind: 'ended' | 'frozen' | 'down';
  /** A process's name, `temporal` or `database`. */
  of: string;
  from: number;
  to: number;
}

export class Ledger {
  orders: Order[] = [];
  modelCalls: ModelCall[] = [];
  toolCalls: ToolCall[] = [];
  decisions: Decision[] = [];
  outages: Outage[] = [];
  /** What should never happen whatever the fault: a process that exits by itself, a malformed request. */
  mishaps: string[] = [];
}

export const now = () => performance.now();
export const receiptOf = ({ ref, id }: ToolCall) => `did ${ref} as ${id};`;
export const answerOf = ({ id }: ModelCall) => `this is ${id};`;
export const replyIdsIn = (text: string): string[] => text.match(/\br\d+\b/g) ?? [];
