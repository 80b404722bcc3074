// This file is also loaded within workflows, so it imports nothing that their sandbox lacks.
import { ApplicationFailure } from '@temporalio/workflow';
import type { Run, Submission } from '../../domain/run.js';
import type { Http } from '../client/http.js';

/** A worker that is shutting down waits for this long. */
const LONG_POLL_S = 10;
const REQUEST_LIMIT_MS = 30_000;
const LONGEST_PAUSE_MS = 30_000;

export type Ending = Pick<Run, 'status' | 'output' | 'error'>;

/** What `createActivities` returns. */
export interface PerdureActivities {
  perdureSubmit: (submission: Submission, idempotencyKey: string) => Promise<string>;
  perdureAwait: (runId: string) => Promise<Ending>;
  perdureCancel: (runId: string) => Promise<void>;
}

/**
 * The activities that `proxyAgents` needs. Add them to your worker's.
 * @example await Worker.create({ ...options, activities: { ...own, ...createActivities(new Perdure({ key })) } });
 */
export function createActivities(client: Pick<Http, 'request'>): PerdureActivities {
  const request = (method: string, route: string, options?: Parameters<Http['request']>[2]) =>
    client.request<Run>(method, route, { ...options, signal: AbortSignal.timeout(REQUEST_LIMIT_MS) });
  const routeOf = (runId: string) => `/v1/runs/${encodeURIComponent(runId)}`;
  return {
    async perdureSubmit(body, idempotencyKey) {
      const headers = { 'idempotency-key': idempotencyKey };
      const submitting = request('POST', '/v1/runs', { body, headers });
      return (await submitting.catch(giveUpOn([400, 403, 404, 409, 413, 422]))).id;
    },
    async perdureAwait(runId) {
      const read = (wait: number) =>
        request('GET', routeOf(runId), { query: { wait } }).catch(giveUpOn([404]));
      const found = await read(0);
      const run = isWorking(found) ? await read(LONG_POLL_S) : found;
      if (run.ended_at !== null) return { status: run.status, output: run.output, error: run.error };
      // A retry adds nothing to the workflow's history, and holds no worker meanwhile, so this can go on for a year.
      const pauseMs = Math.min((Date.now() - Date.parse(run.created_at)) / 20, LONGEST_PAUSE_MS);
      throw ApplicationFailure.create({
        type: 'run_not_ended',
        message: `${runId} is ${run.status}.`,
        category: 'BENIGN',
        nextRetryDelay: isWorking(run) ? 1 : Math.max(1000, Math.round(pauseMs)),
      });
    },
    async perdureCancel(runId) {
      await request('POST', `${routeOf(runId)}/cancel`).catch((error: unknown) => {
        // The run has ended by itself, or has been deleted.
        if (![404, 409].includes(statusOf(error))) throw error;
      });
    },
  };
}

function isWorking({ ended_at, status, waits }: Run): boolean {
  return ended_at === null && status !== 'waiting' && waits.length === 0;
}

function statusOf(error: unknown): number {
  return (error as { status?: number } | null)?.status ?? 0;
}

/** Any other failure is retried, as it may be a restart, a quota, or a key that is being changed. */
function giveUpOn(statuses: number[]) {
  return (error: unknown): never => {
    const { message, code } = error as { message: string; code: string };
    throw statuses.includes(statusOf(error)) ? ApplicationFailure.nonRetryable(message, code) : error;
  };
}
