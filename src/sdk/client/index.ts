// It runs wherever `fetch` does. Of the service it imports only types, so that none of it is loaded.
import type { AgentInfo } from '../../domain/agent.js';
import type { Allowance, AllowanceQuery } from '../../domain/allowance.js';
import type { Approval, ApprovalCounts, ApprovalQuery, Decision } from '../../domain/approval.js';
import type {
  Backtest,
  BacktestEstimate,
  BacktestInfo,
  BacktestListQuery,
  BacktestQuery,
  BacktestRun,
  NewBacktestInput,
} from '../../domain/backtest.js';
import type { BudgetChange } from '../../domain/budget.js';
import type {
  BulkCancel as ParsedCancel,
  BulkDecisionInput,
  BulkReplay as ParsedReplay,
  Cancelled,
  Decided,
  Replayed,
} from '../../domain/bulk.js';
import type { Mode } from '../../domain/environment.js';
import type { TypedEvent } from '../../domain/event.js';
import type { FailureGroup, FailureQuery } from '../../domain/failures.js';
import type { Feedback, NewFeedback } from '../../domain/feedback.js';
import type { Overview } from '../../domain/overview.js';
import type { Page } from '../../domain/page.js';
import type { ModelRequest } from '../../domain/prompt.js';
import type { Recording } from '../../domain/recording.js';
import type { ReplayRequest, Run, RunFilter, RunInput, RunQuery, Submission } from '../../domain/run.js';
import type { Schedule } from '../../domain/schedule.js';
import type { NewSignal, SentSignal } from '../../domain/signal.js';
import type { SkillDetail, SkillInfo } from '../../domain/skills.js';
import type { Step } from '../../domain/step.js';
import type { Identity, Token, Usage, UsageQuery } from '../../domain/tenancy.js';
import type { Thread, ThreadMessage } from '../../domain/thread.js';
import type { NewToken } from '../../domain/token.js';
import type { NewPause, Pause, RunWait, WaitReason } from '../../domain/wait.js';
import type { FileChange, FileInfo, UndoRequest } from '../../domain/workspace.js';
import { type EventOptions, type RetryOptions, followChanges, followEvents, pauseOrThrow } from './events.js';
import { Http, type Query, path, segment } from './http.js';
import type { AgentName, AnyAgents, OutputOf, RunId, SubmissionTo, TypedRun, WithAgents } from './typed.js';

export { type ClientOptions, PerdureError } from './http.js';
export type { RunId, TypedRun } from './typed.js';
export type {
  /** An agent, from the config or made through the API. */
  AgentInfo,
  /** A limit on what tools do, with what is used of it. */
  Allowance,
  /** A tool call, a question or an unknown outcome that a person must decide. */
  Approval,
  /** A backtest's report, with a page of its runs. */
  Backtest,
  /** What a backtest is likely to cost. */
  BacktestEstimate,
  /** A backtest's report, without its runs. */
  BacktestInfo,
  /** How one run's rehearsal differs from it. */
  BacktestRun,
  /** New limits for a run. */
  BudgetChange,
  /** One decision, and the approvals that it is for: by their ids, or by a filter. */
  BulkDecisionInput as BulkDecision,
  /** What a bulk cancel did about one run. */
  Cancelled,
  /** What a bulk decision did about one approval. */
  Decided,
  /** The answer to an approval. */
  Decision,
  EventOptions,
  /** Failed runs or failed calls that are alike. */
  FailureGroup,
  /** What someone has said of a run. */
  Feedback,
  /** How a file differs between two states of a run's workspace. */
  FileChange,
  /** An entry in a run's workspace. */
  FileInfo,
  /** The caller's key, tenant and roles. */
  Identity,
  /** What a run's code may touch. */
  Mode,
  /** The request that a model was sent at one step. */
  ModelRequest,
  /** The runs to backtest, the change to try on them, and the cap. */
  NewBacktestInput as NewBacktest,
  /** A score from 0 to 1, with a comment. */
  NewFeedback,
  /** What to keep from starting. With no field, it is the whole tenant. */
  NewPause,
  /** A signal to send. */
  NewSignal,
  /** Whom a browser's token is for, and what it allows. */
  NewToken,
  /** How many runs are live, what they wait for, and the spend against the quotas. */
  Overview,
  /** One page of a list, with the cursor of the next. */
  Page,
  /** A hold on new steps, until it is lifted. */
  Pause,
  /** A redacted record of a run and its sub-agents, for `perdure verify`. */
  Recording,
  /** Where a replay starts, and what it changes. */
  ReplayRequest,
  /** What a bulk replay did about one run. */
  Replayed,
  /** One task given to an agent, with its status, output and usage. */
  Run,
  /** An event of a run. Its `type` tells the shape of its `data`. */
  TypedEvent as RunEvent,
  /** Which runs are meant. A run must match every field. */
  RunFilter,
  /** A run's task, or a message that steered it. */
  RunInput,
  /** One thing that holds up a run. */
  RunWait,
  /** A submission that is made by the clock. */
  Schedule,
  /** A signal's id, and how many calls it woke. */
  SentSignal,
  /** A skill with its instructions and files. */
  SkillDetail,
  /** A skill as it is listed, with its status. */
  SkillInfo,
  /** One model call or tool call of a run. */
  Step,
  /** A request to start a run. */
  Submission,
  /** A sequence of runs that share a transcript and a workspace. */
  Thread,
  /** A message in a thread's conversation. */
  ThreadMessage,
  /** A row of the usage report: tokens and cost. */
  Usage,
  /** A kind of wait that gives a run the status `waiting`. */
  WaitReason,
};

/** The live runs to cancel. With no filter, it needs `all`. */
export type BulkCancel = Partial<ParsedCancel>;

/** The runs to replay, and what their replays change. */
export type BulkReplay = Partial<ParsedReplay>;

/** When `wait` returns, and when it stops reconnecting. */
export interface WaitOptions extends RetryOptions {
  /** The waits that end it, besides the run's own end. Default: `approval` and `budget`. */
  stopFor?: WaitReason[];
}

/** A file to put in a run's workspace. */
export interface Upload {
  path: string;
  content: Blob;
  /** An image is also shown to the model. */
  as?: 'image' | 'executable';
}

interface IdempotencyOptions {
  /** A request with the same key is carried out only once. */
  idempotencyKey?: string;
}

/** A long poll is shorter than the time after which proxies tend to give up. */
const LONG_POLL_S = 30;
const WHOLE_PAGES = { limit: 1000 };

const keyHeader = ({ idempotencyKey }: IdempotencyOptions) =>
  idempotencyKey === undefined ? undefined : { 'idempotency-key': idempotencyKey };

function queryOf({ metadata = {}, ...filter }: Partial<RunQuery> | Partial<FailureQuery>): Query {
  const labels = Object.entries(metadata).map(([name, value]) => [`metadata.${name}`, value] as const);
  return { ...filter, ...Object.fromEntries(labels) };
}

/**
 * Whether the run has completed, failed or been cancelled. A run that waits has not ended.
 * @example if (!hasEnded(run)) await perdure.cancel(run.id);
 */
export function hasEnded({ status }: Pick<Run, 'status'>): boolean {
  return status === 'completed' || status === 'failed' || status === 'cancelled';
}

/**
 * A client of the HTTP API. `request`, `each` and `all` reach the routes that have no method here. As
 * `new Perdure<typeof app>(…)`, it knows that app's agents, and the types of their `context` and `output`.
 * @example
 * const perdure = new Perdure({ key: process.env.PERDURE_API_KEY! });
 * const { id } = await perdure.submit({ agent: 'default', input: 'Plan my week' });
 * console.log((await perdure.wait(id)).output);
 */
export class Perdure<Own extends WithAgents = AnyAgents> extends Http {
  submit<Name extends AgentName<Own>>(
    submission: SubmissionTo<Own, Name>,
    options: IdempotencyOptions & { uploads?: Upload[] } = {},
  ): Promise<TypedRun<OutputOf<Own, Name>>> {
    const body = options.uploads?.length ? formOf(submission, options.uploads) : submission;
    return this.request('POST', '/v1/runs', { body, headers: keyHeader(options) });
  }

  run<Output = unknown>(id: RunId<Output>): Promise<TypedRun<Output>> {
    return this.request('GET', path`/v1/runs/${id}`);
  }

  runs(filter: Partial<RunQuery> = {}): Promise<Page<Run>> {
    return this.request('GET', '/v1/runs', { query: queryOf(filter) });
  }

  /**
   * Waits until the run has ended, or needs a person or money. It goes on through a sleep, a wait for a signal or a
   * callback, and a pause, unless `stopFor` names them. It retries through restarts.
   */
  async wait<Output = unknown>(
    id: RunId<Output>,
    { stopFor = ['approval', 'budget'], ...options }: WaitOptions = {},
  ): Promise<TypedRun<Output>> {
    for (let failures = 0, wait = 0; ;) {
      let run: TypedRun<Output>;
      try {
        run = await this.request('GET', path`/v1/runs/${id}`, { query: { wait }, signal: options.signal });
        failures = 0;
      } catch (error) {
        await pauseOrThrow(error, ++failures, options);
        continue;
      }
      if (hasEnded(run) || run.waiting_for.some((reason) => stopFor.includes(reason))) return run;
      // A long poll does not hold for a run that waits, and does not end when a queued one begins to.
      wait = run.status === 'running' ? LONG_POLL_S : 0;
      if (wait > 0) continue;
      for await (const { type } of this.events(id, { ...options, after: run.last_event_id }))
        if (type.startsWith('run.')) break;
    }
  }

  /** Each event once and in order, to the run's last. It reconnects by itself. */
  events(id: string, options?: EventOptions): AsyncGenerator<TypedEvent> {
    return followEvents(this, id, options);
  }

  /**
   * The kinds of thing that may have changed, such as `runs` or `approvals`, for as long as it is read. The first is
   * `everything`, which also comes once a minute and after a lost connection.
   * @example for await (const subjects of perdure.changes()) await redraw(subjects);
   */
  changes(options?: RetryOptions): AsyncGenerator<string[]> {
    return followChanges(this, options);
  }

  steps(id: string, { after = 0 } = {}): Promise<Step[]> {
    return this.all(path`/v1/runs/${id}/steps`, { ...WHOLE_PAGES, cursor: after });
  }

  inputs(id: string): Promise<RunInput[]> {
    return this.all(path`/v1/runs/${id}/messages`);
  }

  modelRequest(id: string, step: number): Promise<ModelRequest> {
    return this.request('GET', path`/v1/runs/${id}/steps/${step}/request`);
  }

  steer(id: string, input: string, options: IdempotencyOptions = {}): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/messages`, {
      body: { input },
      headers: keyHeader(options),
    });
  }

  setBudget(id: string, limits: BudgetChange): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/budget`, { body: limits });
  }

  /**
   * Takes back what an approver allowed for the rest of the run, so that its calls are asked about again.
   *
   * @example await client.withdrawGrants(run.id, 'refund'); // With no tool, all of them.
   */
  withdrawGrants(id: string, tool?: string): Promise<Run> {
    return this.request('DELETE', path`/v1/runs/${id}/grants`, { query: { tool } });
  }

  cancel(id: string): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/cancel`);
  }

  replay(id: string, changes: ReplayRequest = {}, options: IdempotencyOptions = {}): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/replay`, { body: changes, headers: keyHeader(options) });
  }

  /** Replays a page of the failed runs that match, or with `failed_tool`, of those in which that tool failed. */
  replayFailed(request: BulkReplay): Promise<Page<Replayed>> {
    return this.request('POST', '/v1/replays', { body: request });
  }

  /** Cancels up to 10,000 of the live runs that match. */
  cancelMany(request: BulkCancel): Promise<Page<Cancelled>> {
    return this.request('POST', '/v1/cancellations', { body: request });
  }

  /** Failed runs and failed calls in groups, the one with the most runs first. */
  failures(filter: Partial<FailureQuery> = {}): Promise<Page<FailureGroup>> {
    return this.request('GET', '/v1/failures', { query: queryOf(filter) });
  }

  /**
   * Rehearses past runs under a changed agent. It resolves once the backtest is stored.
   * @example const { id } = await perdure.startBacktest({ agent: 'support', model: 'small', budget: { max_usd: 5 } });
   */
  startBacktest(
    request: Omit<NewBacktestInput, 'dry_run'>,
    options: IdempotencyOptions = {},
  ): Promise<BacktestInfo> {
    return this.request('POST', '/v1/backtests', { body: request, headers: keyHeader(options) });
  }

  estimateBacktest(request: NewBacktestInput): Promise<BacktestEstimate> {
    return this.request('POST', '/v1/backtests', { body: { ...request, dry_run: true } });
  }

  /** The report so far, with a page of its runs. With `limit: 0` it has none, which suits a look at its progress. */
  backtest(id: string, query: Partial<BacktestQuery> = {}): Promise<Backtest> {
    return this.request('GET', path`/v1/backtests/${id}`, { query });
  }

  /** Waits until the backtest has ended, through restarts too, and returns its report with all of its runs. */
  async waitForBacktest(
    id: string,
    { onProgress, ...options }: RetryOptions & { onProgress?: (report: BacktestInfo) => void } = {},
  ): Promise<Backtest> {
    for (let failures = 0; ;) {
      try {
        const query = { limit: 0, wait: onProgress ? 1 : LONG_POLL_S };
        const { signal } = options;
        const report = await this.request<Backtest>('GET', path`/v1/backtests/${id}`, { query, signal });
        failures = 0;
        onProgress?.(report);
        if (report.ended_at === null) continue;
        const runs: BacktestRun[] = [];
        for (let cursor: string | null | undefined; cursor !== null;) {
          const page = await this.backtest(id, { cursor });
          runs.push(...page.runs);
          cursor = page.next_cursor;
        }
        return { ...report, runs, next_cursor: null };
      } catch (error) {
        await pauseOrThrow(error, ++failures, options);
      }
    }
  }

  backtests(query: Partial<BacktestListQuery> = {}): Promise<Page<BacktestInfo>> {
    return this.request('GET', '/v1/backtests', { query });
  }

  cancelBacktest(id: string): Promise<BacktestInfo> {
    return this.request('POST', path`/v1/backtests/${id}/cancel`);
  }

  /** Deletes a backtest that has ended, with its rehearsals. */
  deleteBacktest(id: string): Promise<void> {
    return this.request('DELETE', path`/v1/backtests/${id}`);
  }

  /** Scores a run from 0 (bad) to 1 (good). It replaces what the same person has said of that run before. */
  giveFeedback(id: string, feedback: NewFeedback): Promise<Feedback> {
    return this.request('POST', path`/v1/runs/${id}/feedback`, { body: feedback });
  }

  feedback(id: string): Promise<Feedback[]> {
    return this.all(path`/v1/runs/${id}/feedback`, WHOLE_PAGES);
  }

  /** Once it resolves, no matching step starts until `resume`. */
  pause(scope: NewPause = {}): Promise<Pause> {
    return this.request('POST', '/v1/pauses', { body: scope });
  }

  pauses(): Promise<Pause[]> {
    return this.all('/v1/pauses');
  }

  resume(pauseId: string): Promise<void> {
    return this.request('DELETE', path`/v1/pauses/${pauseId}`);
  }

  /** Reaches every run that waits for this name and key, now or later. */
  signal(signal: NewSignal, options: IdempotencyOptions = {}): Promise<SentSignal> {
    return this.request('POST', '/v1/signals', { body: signal, headers: keyHeader(options) });
  }

  /** The token with which this key can signal the run's workflow through Temporal. */
  async signalToken(id: string): Promise<string> {
    return (await this.request<{ token: string }>('GET', path`/v1/runs/${id}/signal-token`)).token;
  }

  overview(): Promise<Overview> {
    return this.request('GET', '/v1/overview');
  }

  allowances(filter: AllowanceQuery = {}): Promise<Allowance[]> {
    return this.all('/v1/allowances', filter);
  }

  export(id: string, query: { context?: boolean } = {}): Promise<Recording> {
    return this.request('GET', path`/v1/runs/${id}/export`, { query });
  }

  approval(id: string): Promise<Approval> {
    return this.request('GET', path`/v1/approvals/${id}`);
  }

  approvals(filter: Partial<ApprovalQuery> = {}): Promise<Page<Approval>> {
    return this.request('GET', '/v1/approvals', { query: filter });
  }

  /** How many approvals are pending, in all and by tool. */
  approvalCounts(): Promise<ApprovalCounts> {
    return this.request('GET', '/v1/approvals/counts');
  }

  decide(approvalId: string, decision: Decision): Promise<Approval> {
    return this.request('POST', path`/v1/approvals/${approvalId}`, { body: decision });
  }

  /** One decision for up to 1,000 approvals. One that is refused has a `refusal`, and the rest are decided. */
  decideMany(request: BulkDecisionInput): Promise<Page<Decided>> {
    return this.request('POST', '/v1/decisions', { body: request });
  }

  /** `step` is the one after which to look; 0 is the start, and the default the latest. */
  files(id: string, { step }: { step?: number } = {}): Promise<FileInfo[]> {
    return this.all(path`/v1/runs/${id}/files`, { ...WHOLE_PAGES, step });
  }

  async file(id: string, name: string, query: { step?: number } = {}): Promise<Blob> {
    return (
      await this.send('GET', path`/v1/runs/${id}/files/` + name.split('/').map(segment).join('/'), { query })
    ).blob();
  }

  diff(
    id: string,
    between: { from?: number; step?: number; fold?: boolean; path?: string } = {},
  ): Promise<FileChange[]> {
    return this.all(path`/v1/runs/${id}/diff`, { ...WHOLE_PAGES, ...between });
  }

  thread(id: string): Promise<Thread> {
    return this.request('GET', path`/v1/threads/${id}`);
  }

  threadMessages(id: string): Promise<ThreadMessage[]> {
    return this.all(path`/v1/threads/${id}/messages`);
  }

  undo(threadId: string, to: UndoRequest): Promise<Thread> {
    return this.request('POST', path`/v1/threads/${threadId}/undo`, { body: to });
  }

  setMode(threadId: string, mode: Mode): Promise<Thread> {
    return this.request('POST', path`/v1/threads/${threadId}/mode`, { body: { mode } });
  }

  agents(): Promise<AgentInfo[]> {
    return this.all('/v1/agents', WHOLE_PAGES);
  }

  skills(): Promise<SkillInfo[]> {
    return this.all('/v1/skills', WHOLE_PAGES);
  }

  skill(name: string): Promise<SkillDetail> {
    return this.request('GET', path`/v1/skills/${name}`);
  }

  schedules(): Promise<Schedule[]> {
    return this.all('/v1/schedules', WHOLE_PAGES);
  }

  usage(filter: Partial<Omit<UsageQuery, 'limit' | 'cursor'>> = {}): Promise<Usage[]> {
    return this.all('/v1/usage', { ...WHOLE_PAGES, ...filter });
  }

  /**
   * Makes a token with which one user's browser can talk to one agent.
   * @example const { token } = await perdure.createToken({ agent: 'support', subject: user.id });
   */
  createToken(terms: NewToken): Promise<Token> {
    return this.request('POST', '/v1/tokens', { body: terms });
  }

  identity(): Promise<Identity> {
    return this.request('GET', '/v1/session');
  }
}

function formOf(submission: object, uploads: Upload[]): FormData {
  const form = new FormData();
  // A form cannot tell a raw U+FFFD from bytes that were not UTF-8, nor `%22` in a name from a quote.
  form.set('run', JSON.stringify(submission).replaceAll('\uFFFD', '\\ufffd'));
  const encodesNames = uploads.some(({ path: name }) => /%(22|0A|0D)|\uFFFD/.test(name));
  if (encodesNames) form.set('filenames', 'percent-encoded');
  for (const { path: name, content, as } of uploads)
    form.append(as ? `${as}s` : 'files', content, encodesNames ? encodeURIComponent(name) : name);
  return form;
}
