// The database's tables. Times are milliseconds since 1970, and money is nano-dollars.
import type { Generated, Kysely, Selectable } from 'kysely';
import type { AgentDraft } from '../../domain/agent.js';
import type { Drawn } from '../../domain/allowance.js';
import type {
  AlreadyMade,
  ApprovalKind,
  ApprovalStatus,
  BatchedCall,
  RecordedDecision,
} from '../../domain/approval.js';
import type {
  BacktestSettings,
  BacktestStatus,
  BacktestVerdict,
  Comparison,
  Judgement,
  Tally,
} from '../../domain/backtest.js';
import type { Budget, Shortfall } from '../../domain/budget.js';
import type { DeliveryRef, InnerCalls, RunError } from '../../domain/control.js';
import type { AgentDefinition, Effect, Overrides } from '../../domain/definition.js';
import type { Mode } from '../../domain/environment.js';
import type { EventType } from '../../domain/event.js';
import type { FailureKind } from '../../domain/failures.js';
import type { JsonObject } from '../../domain/json.js';
import type { SourceKind } from '../../domain/memory.js';
import type { Sent, Size } from '../../domain/prompt.js';
import type { Recovery } from '../../domain/recovery.js';
import type { Candidate, RehearsalTerms, Rehearsed } from '../../domain/rehearsal.js';
import type { Effects, Labels, Trace } from '../../domain/run.js';
import type { RunStatus } from '../../domain/status.js';
import type { ScheduleSettings } from '../../domain/schedule.js';
import type { Purpose, StepStatus } from '../../domain/step.js';
import type { AuditType, Role, VerdictSource } from '../../domain/tenancy.js';
import type { Entry } from '../../domain/thread.js';
import type { Belonging, TokenTerms } from '../../domain/token.js';
import type { Image, MessageKind, ModelReply, TranscriptEntry } from '../../domain/transcript.js';
import type { Wait, WaitReason } from '../../domain/wait.js';
import type { Attempt, DeliveryStatus, Webhook, DeliveryType, WantedLinks } from '../../domain/webhook.js';
import type { FileInfo, WorkspaceState } from '../../domain/workspace.js';
import type { Sealed } from '../secrets/keyring.js';
import type { Blob } from './blobs.js';

declare const holds: unique symbol;

/**
 * JSON in a text column. All free text is stored this way: JSON escapes U+0000 and lone surrogates,
 * which PostgreSQL refuses in `text` and `jsonb`, and text keeps the order of keys.
 */
export type Stored<T> = string & { readonly [holds]: T };

export function pack<T>(value: T): Stored<T> {
  return JSON.stringify(value) as Stored<T>;
}

export function unpack<T>(stored: Stored<T>): T;
export function unpack<T>(stored: Stored<T> | null): T | null;
export function unpack<T>(stored: Stored<T> | null): T | null {
  return stored === null ? null : (JSON.parse(stored) as T);
}

/** SQLite has no booleans. */
export type Flag = 0 | 1;

export type OutboxMessage =
  /** With `isAgain`, the run's earlier workflow was lost. */
  | { kind: 'start'; isAgain?: true }
  | { kind: 'decision'; approvalId: string }
  /** The wake-up of a parked call, or with no `step` of the run itself, whatever it waits for. */
  | { kind: 'wake'; step?: number }
  | { kind: 'deliver'; delivery: DeliveryRef }
  /** This goes to the workflow of the schedule that started the run. */
  | { kind: 'ended'; workflowId: string }
  | ({ kind: 'inner_calls' } & InnerCalls)
  | { kind: 'cancel' };

export interface Tables {
  installation: {
    id: string;
    /** Signs the tokens that let a key decide an approval by Temporal signal. */
    signal_key: string;
  };
  definitions: {
    tenant: string;
    hash: string;
    /** When a run last used this definition, to within an hour. */
    used_at: number;
    definition: Stored<AgentDefinition>;
  };
  /** Each version of each agent that was made through the API. */
  agents: {
    tenant: string;
    name: string;
    version: number;
    created_at: number;
    is_current: Flag;
    draft: Stored<AgentDraft>;
  };
  threads: Belonging & {
    id: string;
    tenant: string;
    /** The latest run that has had its turn. */
    latest_run_id: string | null;
    /** This is set for a sub-agent's thread, which is hidden and is deleted with its parent. */
    parent_thread_id: string | null;
    /** The run that it was forked after, which may since have been deleted. */
    forked_from: string | null;
    /** The mode that was last asked for. The thread's runs are no looser than this. */
    mode: Mode | null;
    /** Where the next run starts, in place of where the latest ended. */
    starts_from: Stored<WorkspaceState> | null;
    state: Stored<JsonObject>;
    state_version: Generated<number>;
    /** A copy of the transcript that it started with, so that the thread that it came from can be deleted. */
    inherited: Stored<TranscriptEntry[]> | null;
    /** Its transcript may tell of calls that were never made, so no real run may go on from it. */
    is_rehearsal: Generated<Flag>;
    /** The latest run that was submitted with `chat`, which may since have been deleted. */
    chat_run_id: string | null;
    created_at: number;
  };
  /** The part of a run that changes. What is large and fixed is in `run_requests`. It belongs as its thread does. */
  runs: Belonging & {
    id: string;
    tenant: string;
    thread_id: string;
    agent: string;
    model: Stored<string>;
    definition_hash: string;
    /** The start of its input. */
    task: Stored<string> | null;
    metadata: Stored<Labels>;
    /** An agent that was made through the API has the first of these, and one of the config the second. */
    agent_version: number | null;
    agent_hash: string | null;
    parent_run_id: string | null;
    /** Null for the root itself. */
    root_run_id: string | null;
    /** The runs above it, from the root down. */
    lineage: Stored<string[]>;
    trace: Stored<Trace>;
    /** The run stays queued until this time. */
    not_before: number | null;
    /** Stays set if the replay is deleted. */
    was_replayed: Generated<Flag>;
    /** It has yet to have its turn in the thread, and has no transcript or files until then. */
    in_line: Generated<Flag>;
    /** The run whose transcript this one continues, or the thread's own id for what that inherited. */
    previous_run_id: string | null;
    replay_of: string | null;
    /** On a replay: the run that it comes of, through however many other replays. */
    first_original_id: string | null;
    /**
     * On a root run: what to do about an outside effect that a related run has had. `ask_always` is for the replay of a
     * restored run, whose effects since the backup are not on record.
     */
    effects: Generated<Effects | 'ask_always'>;
    /** Set on a rehearsal and on each of its sub-agents. */
    rehearsal: Stored<RehearsalTerms> | null;
    /** On a rehearsal: the run that it does again, which may since have been deleted. */
    original_id: string | null;
    /** The purse that it shares with other trees of runs. */
    purse_id: string | null;
    /** On a root run: the mean of its feedback, and whether an approver has denied or edited a call of its tree. */
    score: number | null;
    was_denied: Generated<Flag>;
    was_edited: Generated<Flag>;
    mode: Mode;
    /** The workspace before the first step, and after the latest. */
    base_workspace: Stored<WorkspaceState>;
    workspace: Stored<WorkspaceState>;
    artifacts: Stored<FileInfo[]> | null;
    /** The id of the Temporal namespace that has its workflow. */
    temporal_id: string | null;
    status: RunStatus;
    waiting_for: Stored<WaitReason[]>;
    /** Since when `waiting_for` has not been empty. */
    waiting_since: number | null;
    /** Why the run cannot take its next step, and the topic that wakes it. A lack of money is in `shortfall`. */
    wait: Stored<Wait> | null;
    wait_topic: string | null;
    budget: Stored<Budget>;
    shortfall: Stored<Shortfall> | null;
    /** The model step that its workflow starts at. */
    first_step: Generated<number>;
    answer_step: number | null;
    error_code: string | null;
    error_message: Stored<string> | null;
    /** The tool whose outage failed the run. */
    error_tool: string | null;
    /** The failure that a step is retrying after. */
    retrying: Stored<RunError> | null;
    recovery: Stored<Recovery> | null;
    /** On a root run: the tools that a person has allowed for the rest of the run, in all of its tree. */
    granted: Stored<string[]> | null;
    /** On a root run: the runs of its tree whose next call waits for money that others hold, oldest first. */
    money_line: Stored<string[]> | null;
    // Except for `turns`, these counts include all the runs below.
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
  };
  run_requests: {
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
  };
  run_labels: {
    run_id: string;
    tenant: string;
    name: string;
    value: Stored<string>;
  };
  /** What the full-text index of runs holds. A row is replaced, and never changed. */
  run_words: {
    seq: Generated<number>;
    run_id: string;
    has_answer: Flag;
    /** Each once, with a space on either side. */
    terms: string;
  };
  /** Runs whose task or answer has yet to be indexed. */
  run_words_backlog: { id: Generated<number>; run_id: string; tenant: string };
  /** Each root run that has failed, and each call that has failed in one or in its sub-agents. */
  failures: {
    /** The root run, whose agent this also names. */
    run_id: string;
    tenant: string;
    /** A hash of the tenant, kind, agent, code, tool and shape. */
    group_id: string;
    at: number;
    /** A replay has reused this call's error. */
    is_inherited: Generated<Flag>;
    is_rehearsal: Generated<Flag>;
    kind: FailureKind;
    agent: string;
    code: string;
    tool: Stored<string> | null;
    shape: Stored<string>;
    message: Stored<string>;
  };
  /** The latest failure that each group had while it was over the threshold for alerts. */
  failure_bursts: { group_id: string; last_at: number };
  /** What the model reads besides replies and results. */
  messages: {
    run_id: string;
    position: number;
    tenant: string;
    kind: MessageKind;
    /** The model step that first saw it; null until one does. */
    step: number | null;
    text: Stored<string>;
    images: Stored<Image[]> | null;
    /** The paths of the first files that came with a task. */
    files: Stored<string[]> | null;
    /** A hash of who sent it and of their idempotency key, if they gave one. */
    sender_key: string | null;
  };
  steps: {
    run_id: string;
    step: number;
    tenant: string;
    kind: 'model' | 'tool';
    name: Stored<string>;
    status: StepStatus;
    /** Raised by each claim. */
    epoch: Generated<number>;
    /** The number of claims that ended in a wait for other steps, and so do not count as attempts. */
    pauses: Generated<number>;
    /** The model step of this step's turn. In a directed run, the step itself or its script. */
    turn_step: number;
    reused: Generated<Flag>;
    started_at: number | null;
    ended_at: number | null;
    /** Time lost to failed attempts and the waits after them. */
    outage_ms: Generated<number>;
    /** Its reply or result is known to be as it came, with no change by middleware. */
    is_verbatim: Generated<Flag>;
    /** In a rehearsal: the original's step that it stands for, as `RUN-STEP`, and what is noted of it. */
    counterpart: string | null;
    rehearsed: Stored<Rehearsed> | null;

    // Model steps.
    /** `code` marks a call that a script or a strategy made, which is no part of the transcript. */
    purpose: Generated<Purpose | 'code'>;
    prompt_size: Stored<Size> | null;
    /** What the latest attempt sent. */
    sent: Stored<Sent> | null;
    /** The thread's state as this step found it or, for a tool, left it. It is null if the run already knew it. */
    state: Stored<JsonObject> | null;
    /** On a summary step: the transcript that replaces everything before this step. */
    compacted: Stored<TranscriptEntry[]> | null;
    /** The parsed output, on an answer that fits the run's output schema and on a call that got one from a sub-agent. */
    output: Stored<unknown> | null;
    error: Stored<RunError> | null;
    reply: Stored<ModelReply> | null;

    // Tool steps.
    /** Why the call is parked, and the topic that wakes it. */
    wait: Stored<Wait> | null;
    wait_topic: string | null;
    /** What its executor keeps between claims. A replay keeps it with the call. */
    memo: Stored<JsonObject> | null;
    /** Since when its tool has been unavailable to it. */
    outage_since: number | null;
    /** What it has taken from allowances. */
    drawn: Stored<Drawn[]> | null;
    /** Set from a claim until the call's outcome is known: the effect that it may have had. */
    in_doubt: Effect | null;
    idempotency_key: string | null;
    /** The model's arguments, until a claim replaces them with those that it sends. Null until they are checked. */
    arguments: Stored<JsonObject> | null;
    /** What the tool's schema parsed into `arguments`, if that filled in or changed anything. */
    given: Stored<JsonObject> | null;
    /** On a call that a script or a strategy made: its key for the call, and the arguments that it gave. */
    call_key: Stored<string> | null;
    asked: Stored<JsonObject> | null;
    caller_step: number | null;
    /** If it fails, so does the run, and a replay makes it again. */
    is_vital: Generated<Flag>;
    /** This may be a child of the replayed run, which this step then resumes. */
    child_run_id: string | null;
    /** While its child is this run, the new sub-agent starts from these steps of it and of its own sub-agents. */
    child_from: Stored<{ runId: string; path: number[] }> | null;
    edited: Generated<Flag>;
    /** The latest approval that was opened for this step. A batch is shared by several steps. */
    approval_id: string | null;
    /** The judge has rated it low-risk. */
    waived: Generated<Flag>;
    /** Whether this step continues an unfinished call of the replayed run, under that call's key. */
    taken_over: Generated<Flag>;
    /** The workspace after the call, if the call used it. */
    workspace: Stored<WorkspaceState> | null;
    result: Stored<string> | null;
    images: Stored<Image[]> | null;
    /** If `result` was cut, one of these has the whole text: a blob of UTF-8, or else the row itself. */
    whole_blob: Stored<Blob> | null;
    whole_result: Stored<string> | null;
  };
  events: {
    run_id: string;
    id: number;
    tenant: string;
    type: EventType;
    at: number;
    data: Stored<object>;
  };
  approvals: {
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
    /** The agent that made the call, and the task of its root run. */
    agent: string;
    task: Stored<string> | null;
    /** An approval of version 0.1 has none of these four, and nor have the calls of its batch. */
    said: Stored<string> | null;
    why: Stored<string> | null;
    shown: Stored<JsonObject> | null;
    preview: Stored<string> | null;
    calls: Stored<(Omit<BatchedCall, 'shown' | 'preview'> & Partial<BatchedCall>)[]> | null;
    /** `count` is how many such calls there were, so that one which is made later is asked about again. */
    already_made: Stored<AlreadyMade & { count: number }> | null;
    /** The allowances that its decider was told the call does not fit. */
    allowances: Stored<string[]> | null;
    /** While the row is `pending`: a decision from the API that the workflow has yet to take. */
    decision: Stored<RecordedDecision> | null;
    created_at: number;
    expires_at: number | null;
    decided_at: number | null;
  };
  /** One row for each attempt at a model call: its reservation while `held`, then its charge. */
  ledger: {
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
  };
  /** What Temporal has yet to be told. */
  outbox: {
    id: Generated<number>;
    tenant: string;
    run_id: string;
    message: Stored<OutboxMessage>;
    /** When the sweep may send it, or `PACED`. */
    due_at: number;
  };
  /** Work that one process at a time does for all. */
  leases: { name: string; holder: string; until: number; done_at: number };
  /** Tokens that stand for a key. A link is good only for starting one session. */
  sessions: { hash: string; kind: 'link' | 'session'; key_hash: string; expires_at: number };
  /** The reply to each request that had an Idempotency-Key. `sealed` is null until it has been answered. */
  replies: { id: string; request_hash: string; created_at: number; sealed: Stored<Sealed> | null };
  /** Browsers' tokens. */
  tokens: {
    hash: string;
    key_hash: string;
    expires_at: number;
    /** `requests` counts from this time, for a minute. */
    minute_began_at: number;
    requests: number;
    terms: Stored<TokenTerms>;
  };
  /** The thread of each chat that a page has named. `id` is a hash of the tenant, agent, subject and that name. */
  chats: { id: string; thread_id: string };
  api_keys: {
    id: string;
    tenant: string;
    name: string;
    hash: string;
    roles: Stored<Role[]>;
    created_at: number;
    revoked_at: number | null;
  };
  secrets: { tenant: string; name: string; key_id: string; ciphertext: string; updated_at: number };
  /** The ledger's charges, summed as they are made. */
  usage: {
    tenant: string;
    day: string;
    agent: string;
    model: Stored<string>;
    is_rehearsal: Generated<Flag>;
    model_calls: number;
    unpriced_calls: number;
    input_tokens: number;
    output_tokens: number;
    nanos: number;
  };
  audit: {
    id: Generated<number>;
    tenant: string;
    at: number;
    type: AuditType;
    run_id: string | null;
    source: VerdictSource | null;
    key: string | null;
    key_id: string | null;
    data: Stored<object>;
  };
  installed_skills: {
    tenant: string;
    name: string;
    /** The hash of the skill's folder, among the blobs. */
    tree: string;
    /** A skill outlasts the run that installed it, so this is no foreign key. */
    run_id: string;
    installed_at: number;
  };
  /** A note, or a piece of a document or of a run. Its text never changes: an edit makes a new row. */
  memory_entries: {
    seq: Generated<number>;
    /** Who pays for its vector. */
    tenant: string;
    /** A hash of the tenant, source and scope. Every search is within spaces. */
    space: string;
    source: SourceKind;
    scope: Stored<string>;
    ref: Stored<string>;
    digest: string;
    note_id: string | null;
    /** The run that wrote this note. The note outlives that run. */
    written_by: string | null;
    run_id: string | null;
    document_id: string | null;
    created_at: number;
    updated_at: number;
    /** When a worker may next try to embed it; null once one has. */
    embed_at: number | null;
    embed_failures: Generated<number>;
    /** What the full-text index holds, with spaces between. */
    terms: string;
    text: Stored<string>;
  };
  memory_vectors: {
    seq: number;
    model: string;
    space: string;
    dimensions: number;
    embedding: Buffer | number[];
  };
  memory_documents: { id: string; folder: string; digest: string };
  /** Ended runs that have yet to be indexed. */
  memory_backlog: { run_id: string };
  /** The webhooks that tenants have made. The operator's are in the config. */
  webhooks: {
    id: string;
    tenant: string;
    created_at: number;
    key_id: string;
    /** Its URL and its signing secret, sealed by the vault. */
    ciphertext: string;
    settings: Stored<Omit<Webhook, 'id' | 'created_at' | 'secret'>>;
  };
  deliveries: {
    id: string;
    tenant: string;
    run_id: string;
    /** Its id, its name in the config, or `CARRIER:NAME` if another feature sends it. */
    webhook: string;
    type: DeliveryType;
    status: DeliveryStatus;
    /** Raised each time that it is sent anew. Each round is one workflow. */
    round: number;
    created_at: number;
    attempts: Stored<Attempt[]>;
    /** The very bytes that are signed, unless links are added to them. It holds no link. */
    body: string;
    /** The links to add when it is sent. */
    links: Stored<WantedLinks> | null;
  };
  /** The messages that show an approval, so that they can be updated when it ends. */
  slack_messages: {
    channel_id: string;
    ts: string;
    tenant: string;
    /** The root of the approval's run. */
    run_id: string;
    approval_id: string;
    /** The channel's name in the config. */
    channel: string;
  };
  schedules: {
    tenant: string;
    name: string;
    version: number;
    /** The row stays until Temporal has been told. */
    is_deleted: Flag;
    /** Records which version was last sent to which Temporal server, and in which renewal period. */
    synced: string | null;
    /** The API key on whose behalf its runs are submitted. */
    key: string;
    key_id: string;
    updated_at: number;
    settings: Stored<ScheduleSettings>;
  };
  schedule_fires: {
    id: string;
    tenant: string;
    name: string;
    workflow_id: string;
    at: number;
    run_id: string | null;
    /** The run's cap while it is live, and then its cost. */
    nanos: number | null;
    skipped: Stored<string> | null;
  };
  remote_tasks: {
    /** The key of the step that sent the task, so that a replay which resumes that step finds the task too. */
    idempotency_key: string;
    tenant: string;
    run_id: string;
    agent: string;
    /** The remote agent's ids. `answered` marks the request for input that this call replied to, and `asked` the one that it ended on. */
    task: Stored<{ id: string; contextId: string; answered?: string; asked?: string }>;
    sent_at: number;
    deadline: number;
    /** The time since which every poll of the task has failed. */
    failing_since: number | null;
    cancel_tries: number;
    /** The earliest that a cancel may next be tried. Null once the task is known to be over. */
    cancel_from: number | null;
  };
  pauses: {
    id: string;
    /** `*` stands for every tenant. */
    tenant: string;
    agent: string | null;
    tool: Stored<string> | null;
    run_id: string | null;
    key: string;
    /** A tenant's own admins cannot lift an operator's pause. */
    is_by_operator: Flag;
    reason: Stored<string> | null;
  };
  /** What a tenant's runs know of an endpoint that has lately been unavailable. */
  outages: {
    topic: string;
    /** How many calls have failed since it last answered. Further tries of `last_call` do not count. */
    failures: number;
    last_call: string;
    /** When it began to fail, or if `failures` is 0, when it came back. */
    since: number;
    failed_at: number;
    probe_at: number;
    /** When waiting calls were last woken. */
    woken_at: number;
    detail: Stored<string>;
  };
  /** An account is a day, a month, or the first original of a family of runs. `used` is a decimal. */
  allowance_use: { tenant: string; name: string; account: string; used: string };
  signals: {
    id: string;
    tenant: string;
    /** Stands for its tenant, name and key. */
    topic: string;
    /** If it was sent to one run's workflow, only that run and those below it get it. */
    run_id: string | null;
    idempotency_key: string | null;
    request_hash: string;
    data: Stored<unknown>;
  };
  /** The outcome that was sent for a deferred call. */
  callbacks: {
    idempotency_key: string;
    tenant: string;
    run_id: string;
    request_hash: string;
    is_error: Flag;
    text: Stored<string>;
  };
  /** One cap on what many trees of runs spend together. */
  purses: { id: string; max_nanos: number; held_nanos: Generated<number>; spent_nanos: Generated<number> };
  feedback: {
    run_id: string;
    /** A hash of who gave it. Each has one say on a run. */
    author: string;
    actor: Stored<string>;
    score: number;
    comment: Stored<string> | null;
    created_at: number;
  };
  /** Each has the purse of the same id. */
  backtests: {
    id: string;
    tenant: string;
    status: BacktestStatus;
    /** It stays `running` until its live rehearsals have ended. */
    is_cancelled: Generated<Flag>;
    /** A rehearsal has been stopped by the cap, so no more are started that are sure to cost anything. */
    is_out_of_money: Generated<Flag>;
    caller: Stored<{ keyId: string; key: string; roles: Role[] }>;
    settings: Stored<BacktestSettings>;
    candidate: Stored<Candidate> | null;
    idempotency_key: string | null;
    request_hash: string | null;
    /** The worker that is seeing to it. This only saves work, as each change is safe to attempt twice. */
    holder: string | null;
    held_until: Generated<number>;
    ended_at: number | null;
  };
  /** Each original of a backtest, with what has come of it. */
  backtest_runs: {
    backtest_id: string;
    run_id: string;
    stage: 'due' | 'live' | 'done';
    rehearsal_id: string | null;
    control_id: string | null;
    judge_id: string | null;
    verdict: BacktestVerdict | null;
    control_verdict: BacktestVerdict | null;
    reason: Stored<string> | null;
    comparison: Stored<Comparison> | null;
    /** Text says why the judge gave none. */
    judgement: Stored<Judgement | string> | null;
    /** The few facts by which the report counts runs. */
    tally: Stored<Tally> | null;
    turns_before: Generated<number>;
    turns_after: Generated<number>;
    turns_reused: Generated<number>;
    nanos_before: Generated<number>;
    nanos_after: Generated<number>;
  };
  /** The steps whose changes to the files a later setup with the same fingerprint may reuse. */
  setups: { run_id: string; step: number; fingerprint: string };
  /** Unlike the installation's own key, these are in a backup. */
  signing_keys: { name: string; key: string };
  /** Chat completions whose reply has not gone out. */
  unanswered_chats: {
    id: string;
    /** A hash of the tenant, the key and the body. */
    fingerprint: string;
    /** The retry count of the latest request that claimed this chat. */
    retries: number;
    asked_at: number;
    /** Null until the run is stored. */
    run_id: string | null;
  };
}

export type Db = Kysely<Tables>;
export type RunRow = Selectable<Tables['runs']>;
export type StepRow = Selectable<Tables['steps']>;
export type MessageRow = Selectable<Tables['messages']>;
export type ApprovalRow = Selectable<Tables['approvals']>;
export type LedgerRow = Selectable<Tables['ledger']>;
export type ThreadRow = Selectable<Tables['threads']>;
export type KeyRow = Selectable<Tables['api_keys']>;
export type AgentRow = Selectable<Tables['agents']>;
export type EntryRow = Selectable<Tables['memory_entries']>;
export type DeliveryRow = Selectable<Tables['deliveries']>;
export type WebhookRow = Selectable<Tables['webhooks']>;
export type ScheduleRow = Selectable<Tables['schedules']>;
export type BacktestRow = Selectable<Tables['backtests']>;
export type BacktestRunRow = Selectable<Tables['backtest_runs']>;
export type PauseRow = Tables['pauses'];
export type OutageRow = Tables['outages'];
export type RemoteTaskRow = Tables['remote_tasks'];
