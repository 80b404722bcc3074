// It runs wherever `fetch` does. Of the service it imports only types, so that none of it is loaded.
import type { AgentInfo } from '../../domain/agent.js';
import type { Approval, ApprovalQuery, Decision } from '../../domain/approval.js';
import type { BudgetChange } from '../../domain/budget.js';
import type { Mode } from '../../domain/environment.js';
import type { TypedEvent } from '../../domain/event.js';
import type { Page } from '../../domain/page.js';
import type { ModelRequest } from '../../domain/prompt.js';
import type { Recording } from '../../domain/recording.js';
import type { BulkReplay, ReplayRequest, Replayed, Run, RunQuery, Submission } from '../../domain/run.js';
import type { Schedule } from '../../domain/schedule.js';
import type { SkillDetail, SkillInfo } from '../../domain/skills.js';
import type { Step } from '../../domain/step.js';
import type { Identity, Usage, UsageQuery } from '../../domain/tenancy.js';
import type { Thread, ThreadMessage } from '../../domain/thread.js';
import type { FileChange, FileInfo, UndoRequest } from '../../domain/workspace.js';
import { type EventOptions, type RetryOptions, followEvents, pauseOrThrow } from './events.js';
import { Http, path, segment } from './http.js';

export { type ClientOptions, PerdureError } from './http.js';
export type {
  /** An agent, from the config or made through the API. */
  AgentInfo,
  /** A tool call, a question or an unknown outcome that a person must decide. */
  Approval,
  /** New limits for a run. */
  BudgetChange,
  /** The answer to an approval. */
  Decision,
  EventOptions,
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
  /** One page of a list, with the cursor of the next. */
  Page,
  /** A redacted record of a run and its sub-agents, for `perdure verify`. */
  Recording,
  /** Where a replay starts, and what it changes. */
  ReplayRequest,
  /** What a bulk replay did about one failed run. */
  Replayed,
  /** One task given to an agent, with its status, output and usage. */
  Run,
  /** An event of a run. Its `type` tells the shape of its `data`. */
  TypedEvent as RunEvent,
  /** A submission that is made by the clock. */
  Schedule,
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
};

/** A file to put in a run's workspace. */
export interface Upload {
  path: string;
  content: Blob;
  /** An image is also shown to the model. */
  as?: 'image' | 'executable';
}

interface IdempotencyOptions {
  /** The same key gives the same run. */
  idempotencyKey?: string;
}

/** A long poll is shorter than the time after which proxies tend to give up. */
const LONG_POLL_S = 30;
const WHOLE_PAGES = { limit: 1000 };

const keyHeader = ({ idempotencyKey }: IdempotencyOptions) =>
  idempotencyKey === undefined ? undefined : { 'idempotency-key': idempotencyKey };

/**
 * Whether the run has completed, failed or been cancelled. A run that waits has not ended.
 * @example if (!hasEnded(run)) await perdure.cancel(run.id);
 */
export function hasEnded({ status }: Pick<Run, 'status'>): boolean {
  return status === 'completed' || status === 'failed' || status === 'cancelled';
}

/**
 * A client of the HTTP API. `request`, `each` and `all` reach the routes that have no method here.
 * @example
 * const perdure = new Perdure({ key: process.env.PERDURE_API_KEY! });
 * const { id } = await perdure.submit({ agent: 'default', input: 'Plan my week' });
 * console.log((await perdure.wait(id)).output);
 */
export class Perdure extends Http {
  submit(submission: Submission, options: IdempotencyOptions & { uploads?: Upload[] } = {}): Promise<Run> {
    const body = options.uploads?.length ? formOf(submission, options.uploads) : submission;
    return this.request('POST', '/v1/runs', { body, headers: keyHeader(options) });
  }

  run(id: string): Promise<Run> {
    return this.request('GET', path`/v1/runs/${id}`);
  }

  runs({ metadata = {}, ...filter }: Partial<RunQuery> = {}): Promise<Page<Run>> {
    const labels = Object.fromEntries(
      Object.entries(metadata).map(([name, value]) => [`metadata.${name}`, value]),
    );
    return this.request('GET', '/v1/runs', { query: { ...filter, ...labels } });
  }

  /** Waits until the run has ended, or needs a person or money. It retries through restarts. */
  async wait(id: string, options: RetryOptions = {}): Promise<Run> {
    for (let failures = 0; ;) {
      try {
        const run = await this.request<Run>('GET', path`/v1/runs/${id}`, {
          query: { wait: LONG_POLL_S },
          signal: options.signal,
        });
        if (run.status !== 'queued' && run.status !== 'running') return run;
        failures = 0;
      } catch (error) {
        await pauseOrThrow(error, ++failures, options);
      }
    }
  }

  /** Each event once and in order, to the run's last. It reconnects by itself. */
  events(id: string, options?: EventOptions): AsyncGenerator<TypedEvent> {
    return followEvents(this, id, options);
  }

  steps(id: string, { after = 0 } = {}): Promise<Step[]> {
    return this.all(path`/v1/runs/${id}/steps`, { ...WHOLE_PAGES, cursor: after });
  }

  modelRequest(id: string, step: number): Promise<ModelRequest> {
    return this.request('GET', path`/v1/runs/${id}/steps/${step}/request`);
  }

  steer(id: string, input: string): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/messages`, { body: { input } });
  }

  setBudget(id: string, limits: BudgetChange): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/budget`, { body: limits });
  }

  cancel(id: string): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/cancel`);
  }

  replay(id: string, changes: ReplayRequest = {}, options: IdempotencyOptions = {}): Promise<Run> {
    return this.request('POST', path`/v1/runs/${id}/replay`, { body: changes, headers: keyHeader(options) });
  }

  replayFailed(filter: Partial<BulkReplay>): Promise<Page<Replayed>> {
    return this.request('POST', '/v1/replays', { body: filter });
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

  decide(approvalId: string, decision: Decision): Promise<Approval> {
    return this.request('POST', path`/v1/approvals/${approvalId}`, { body: decision });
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

  diff(id: string, between: { from?: number; step?: number } = {}): Promise<FileChange[]> {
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

  identity(): Promise<Identity> {
    return this.request('GET', '/v1/session');
  }
}

function formOf(submission: Submission, uploads: Upload[]): FormData {
  const form = new FormData();
  // A form cannot tell a raw U+FFFD from bytes that were not UTF-8, nor `%22` in a name from a quote.
  form.set('run', JSON.stringify(submission).replaceAll('\uFFFD', '\\ufffd'));
  const encodesNames = uploads.some(({ path: name }) => /%(22|0A|0D)|\uFFFD/.test(name));
  if (encodesNames) form.set('filenames', 'percent-encoded');
  for (const { path: name, content, as } of uploads)
    form.append(as ? `${as}s` : 'files', content, encodesNames ? encodeURIComponent(name) : name);
  return form;
}
