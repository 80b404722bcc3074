import type { Generated, Kysely, Selectable } from 'kysely';
import type { AgentDraft } from '../domain/agent.js';
import type {
  AlreadyMade,
  ApprovalKind,
  ApprovalStatus,
  BatchedCall,
  RecordedDecision,
} from '../domain/approval.js';
import type { Budget, Shortfall } from '../domain/budget.js';
import type { DeliveryRef, InnerCalls, RunError } from '../domain/control.js';
import type { AgentDefinition, Effect, Overrides } from '../domain/definition.js';
import type { EventType } from '../domain/event.js';
import type { JsonObject } from '../domain/json.js';
import type { Effects, Labels, RunStatus, WaitReason } from '../domain/run.js';
import type { Purpose, StepStatus } from '../domain/step.js';
import type { Entry } from '../domain/thread.js';
import type { Trace } from '../domain/trace.js';
import type { Image, MessageKind, ModelReply, TranscriptEntry } from '../domain/transcript.js';
import type { IntegrationTables } from './integration-tables.js';
import type { MemoryTables } from './memory-tables.js';
import type { ProtocolTables } from './protocol-tables.js';
import type { SkillTables } from './skill-tables.js';
import type { Blob } from './blobs.js';
import type { Flag, Stored } from './stored.js';
import type { Mode } from '../domain/environment.js';
import type { FileInfo, WorkspaceState } from '../domain/workspace.js';
import type { Recovery } from '../domain/recovery.js';
import type { TenantTables } from './tenant-tables.js';
import type { Sent, Size } from '../domain/prompt.js';

// Times are milliseconds since 1970, and money is nano-dollars.

interface Installation {
  id: string;
  /** Signs the tokens that let a key decide an approval by Temporal signal. */
  signal_key: string;
}

interface Definitions {
  tenant: string;
  hash: string;
  /** Within an hour of when a run last took it. */
  used_at: number;
  definition: Stored<AgentDefinition>;
}

/** Each version of each agent that was made through the API. */
interface Agents {
  tenant: string;
  name: string;
  version: number;
  created_at: number;
  is_current: Flag;
  draft: Stored<AgentDraft>;
}

interface Threads {
  id: string;
  tenant: string;
  /** The latest that has had its turn. */
  latest_run_id: string | null;
  /** Set for a sub-agent's thread, which is hidden and goes when that one does. */
  parent_thread_id: string | null;
  /** The run that it was forked after, which may since have been deleted. */
  forked_from: string | null;
  /** What was last asked for. Its runs are no looser than this. */
  mode: Mode | null;
  /** Where the next run starts, in place of where the latest ended. */
  starts_from: Stored<WorkspaceState> | null;
  state: Stored<JsonObject>;
  state_version: Generated<number>;
  /** A copy of the transcript that it started with, so that the thread that it came from can be deleted. */
  inherited: Stored<TranscriptEntry[]> | null;
  created_at: number;
}

/** The part of a run that changes. What is large and fixed is in `run_requests`. */
interface Runs {
  id: string;
  tenant: string;
  thread_id: string;
  agent: string;
  model: Stored<string>;
  definition_hash: string;
  /** The start of its input. */
  task: Stored<string> | null;
  metadata: Stored<Labels>;
  agent_version: number | null;
  parent_run_id: string | null;
  /** Null for the root itself. */
  root_run_id: string | null;
  /** The runs above it, from the root down. */
  lineage: Stored<string[]>;
  trace: Stored<Trace>;
  /** It stays queued until then. */
  not_before: number | null;
  /** Stays set if the replay is deleted. */
  was_replayed: Generated<Flag>;
  /** It has yet to have its turn in the thread, and has no transcript or files until then. */
  in_line: Generated<Flag>;
  /** The run whose transcript this one continues, or the thread's own id for what that inherited. */
  previous_run_id: string | null;
  replay_of: string | null;
  /**
   * Of a root: what to do about an outside effect that a related run has had. `ask_always` is for the replay of a
   * restored run, whose effects since the backup are not on record.
   */
  effects: Generated<Effects | 'ask_always'>;
  mode: Mode;
  /** Before the first step, and after the latest. */
  base_workspace: Stored<WorkspaceState>;
  workspace: Stored<WorkspaceState>;
  artifacts: Stored<FileInfo[]> | null;
  /** The id of the Temporal namespace that has its workflow. */
  temporal_id: string | null;
  status: RunStatus;
  waiting_for: Stored<WaitReason[]>;
  budget: Stored<Budget>;
  shortfall: Stored<Shortfall> | null;
  /** The model step that its workflow starts at. */
  first_step: Generated<number>;
  answer_step: number | null;
  error_code: string | null;
  error_message: Stored<string> | null;
  /** The failure that the current model step is riding out. */
  retrying: Stored<RunError> | null;
  recovery: Stored<Recovery> | null;
  /** Of a root: tools that a person has allowed for the rest of the run, in all of its tree. */
  granted: Stored<string[]> | null;
  /** Of a root: the runs of its tree whose next call waits for money that others hold, oldest first. */
  money_line: Stored<string[]> | null;
  // But for `turns`, these include all the runs below.
  held_nanos: Generated<number>;
  held_tokens: Generated<number>;
  working_steps: Generated<number>;
  input_tokens: Generated<number>;
  output_tokens: Generated<number>;
  model_calls: Generated<number>;
  cost_nanos: Generated<number>;
  estimated: Generated<Flag>;
  /** Some call's cost is not in `cost_nanos`, as its model has no price. */
  unpriced: Generated<Flag>;
  turns: Generated<number>;
  working_ms: Generated<number>;
  /** Set while some step is running. */
  working_since: number | null;
  last_event_id: Generated<number>;
  cancel_requested_at: number | null;
  created_at: number;
  updated_at: number;
  started_at: number | null;
  ended_at: number | null;
}

interface RunRequests {
  run_id: string;
  tenant: string;
  overrides: Stored<Overrides>;
  context: Stored<JsonObject>;
  /** What a run that is in line brings to its thread. */
  entry: Stored<Entry> | null;
  idempotency_key: string | null;
  request_hash: string | null;
  /** The ids of the keys that submitted it, and the runs that it replays. */
  submitters: Stored<string[]>;
}

interface RunLabels {
  run_id: string;
  tenant: string;
  name: string;
  value: Stored<string>;
}

/** What the model reads besides replies and results. */
interface Messages {
  run_id: string;
  position: number;
  tenant: string;
  kind: MessageKind;
  /** The model step that first saw it; null until one does. */
  step: number | null;
  text: Stored<string>;
  images: Stored<Image[]> | null;
}

interface Steps {
  run_id: string;
  step: number;
  tenant: string;
  kind: 'model' | 'tool';
  name: Stored<string>;
  status: StepStatus;
  /** Raised by each claim. */
  epoch: Generated<number>;
  /** Claims that ended in a wait for other steps, and so were no attempt. */
  pauses: Generated<number>;
  /** The model step of this step's turn. In a directed run, the step itself or its script. */
  turn_step: number;
  reused: Generated<Flag>;
  started_at: number | null;
  ended_at: number | null;
  /** Time lost to failed attempts and the waits after them. */
  outage_ms: Generated<number>;

  // Model steps.
  /** `code` marks a call that a script or a strategy made, which is no part of the transcript. */
  purpose: Generated<Purpose | 'code'>;
  prompt_size: Stored<Size> | null;
  /** Of its latest attempt. */
  sent: Stored<Sent> | null;
  /** The thread's state as this step found it or, for a tool, left it. Only if that was news to the run. */
  state: Stored<JsonObject> | null;
  /** Of a summary step: the whole transcript from here on, in place of all before it. */
  compacted: Stored<TranscriptEntry[]> | null;
  /** Of an answer that fits the run's output schema, and of the call that had it from a sub-agent. */
  output: Stored<unknown> | null;
  error: Stored<RunError> | null;
  reply: Stored<ModelReply> | null;

  // Tool steps.
  /** Set from a claim until the call's outcome is known: the effect that it may have had. */
  in_doubt: Effect | null;
  idempotency_key: string | null;
  /** The model's, until a claim puts those that it sends in their place. Null until they are vetted. */
  arguments: Stored<JsonObject> | null;
  /** What the tool's schema parsed into `arguments`, if that filled in or changed anything. */
  given: Stored<JsonObject> | null;
  /** Of a call that a script or a strategy made: what it knows the call by, and the arguments that it gave. */
  call_key: Stored<string> | null;
  asked: Stored<JsonObject> | null;
  caller_step: number | null;
  /** If it fails, so does the run, and a replay makes it again. */
  is_vital: Generated<Flag>;
  /** It may be a child of the replayed run, which this step then takes up. */
  child_run_id: string | null;
  edited: Generated<Flag>;
  /** The latest that was opened for it. A batch is shared by several steps. */
  approval_id: string | null;
  /** The judge has rated it low-risk. */
  waived: Generated<Flag>;
  /** An unfinished call of the replayed run, under that call's key. */
  taken_over: Generated<Flag>;
  /** After the call, if it used the workspace. */
  workspace: Stored<WorkspaceState> | null;
  result: Stored<string> | null;
  images: Stored<Image[]> | null;
  /** If `result` was cut, one of these has the whole text: a blob of UTF-8, or else the row itself. */
  whole_blob: Stored<Blob> | null;
  whole_result: Stored<string> | null;
}

interface Events {
  run_id: string;
  id: number;
  tenant: string;
  type: EventType;
  at: number;
  data: Stored<object>;
}

interface Approvals {
  id: string;
  tenant: string;
  run_id: string;
  step: number;
  /** The step's epoch when this was asked. A `retry` is spent once the step's has moved on. */
  epoch: number;
  kind: ApprovalKind;
  status: ApprovalStatus;
  tool: string;
  arguments: Stored<JsonObject>;
  detail: Stored<string> | null;
  approvers: Stored<string[]> | null;
  diff: Stored<string> | null;
  calls: Stored<BatchedCall[]> | null;
  /** `count` is how many such calls there were, so that one which is made later is asked about again. */
  already_made: Stored<AlreadyMade & { count: number }> | null;
  /** While the row is `pending`: a decision from the API that the workflow has yet to take. */
  decision: Stored<RecordedDecision> | null;
  created_at: number;
  expires_at: number | null;
  decided_at: number | null;
}

/** One row for each attempt at a model call: its reservation while `held`, then its charge. */
interface Ledger {
  run_id: string;
  step: number;
  epoch: number;
  tenant: string;
  model: Stored<string>;
  state: 'held' | 'reported' | 'estimated' | 'released';
  input_tokens: number;
  output_tokens: number;
  nanos: number;
  unpriced: Generated<Flag>;
  at: number;
}

export type OutboxMessage =
  /** With `isAgain`, the run's earlier workflow was lost. */
  | { kind: 'start'; isAgain?: true }
  | { kind: 'decision'; approvalId: string }
  | { kind: 'budget' }
  | { kind: 'deliver'; delivery: DeliveryRef }
  /** To the workflow of the schedule that started the run. */
  | { kind: 'ended'; workflowId: string }
  | ({ kind: 'inner_calls' } & InnerCalls)
  | { kind: 'cancel' };

/** What Temporal has yet to be told. */
interface Outbox {
  id: Generated<number>;
  tenant: string;
  run_id: string;
  message: Stored<OutboxMessage>;
  due_at: number;
}

export interface Tables extends TenantTables, SkillTables, MemoryTables, IntegrationTables, ProtocolTables {
  installation: Installation;
  /** Work that one process at a time does for all. */
  leases: { name: string; holder: string; until: number; done_at: number };
  /** Tokens that stand for a key. A link is good only for starting one session. */
  sessions: { hash: string; kind: 'link' | 'session'; key_hash: string; expires_at: number };
  definitions: Definitions;
  agents: Agents;
  threads: Threads;
  runs: Runs;
  run_requests: RunRequests;
  run_labels: RunLabels;
  messages: Messages;
  steps: Steps;
  events: Events;
  approvals: Approvals;
  ledger: Ledger;
  outbox: Outbox;
}

export type Db = Kysely<Tables>;
export type RunRow = Selectable<Runs>;
export type StepRow = Selectable<Steps>;
export type MessageRow = Selectable<Messages>;
export type ApprovalRow = Selectable<Approvals>;
export type LedgerRow = Selectable<Ledger>;
export type ThreadRow = Selectable<Threads>;
export type KeyRow = Selectable<TenantTables['api_keys']>;
export type AgentRow = Selectable<Agents>;
