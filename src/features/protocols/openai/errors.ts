import type { Reword } from '../../../http/shared/problems.js';
import { hasEnded } from '../../../domain/run.js';
import { type Standing, describeWaits, failureOf } from '../standing.js';

const TYPES: Record<number, string> = {
  401: 'authentication_error',
  403: 'permission_error',
  429: 'rate_limit_error',
};

/** OpenAI's names for our fields, where they differ. */
const PARAMS: Record<string, string> = {
  agent: 'model',
  output_schema: 'response_format',
  images: 'messages',
  files: 'messages',
};

/** The codes of failures for which the service itself is to blame. */
const SERVICE_FAULTS = [
  'internal_error',
  'workflow_ended',
  'workflow_lost',
  'restored',
  'storage_unavailable',
  'disk_full',
  'blob_missing',
];

function errorOf(status: number, code: string, message: string, param: string | null = null) {
  const type = TYPES[status] ?? (status >= 500 ? 'server_error' : 'invalid_request_error');
  return { status, body: { error: { message, type, param, code } } };
}

export const asOpenAiError: Reword = ({ status, code, detail, errors }, reply) => {
  // The SDKs take a 409 for a temporary lock, and would retry.
  if (status === 409) reply.header('x-should-retry', 'false');
  if (code === 'unknown_agent') return errorOf(404, 'model_not_found', detail, 'model');
  const field = errors?.[0]?.field;
  return errorOf(status === 422 ? 400 : status, code, detail, field ? (PARAMS[field] ?? field) : null);
};

/** Why a run has no answer to give. Only a 503 is worth another try. */
export function whyNoAnswer(standing: Standing, isStopping: boolean) {
  const { run } = standing;
  if (!hasEnded(run)) {
    const where = `The run goes on, and its answer will be at GET /v1/runs/${run.id}.`;
    return isStopping
      ? errorOf(503, 'not_ready', `This process is stopping. ${where}`)
      : errorOf(409, 'run_waiting', [...describeWaits(standing), where].join(' '));
  }
  const { code, message } = failureOf(run);
  if (code === 'context_overflow') return errorOf(400, 'context_length_exceeded', message, 'messages');
  return errorOf(run.status === 'cancelled' ? 409 : statusOfFailure(code), code, `${message} (${run.id})`);
}

/** A run that met its limit, or that its model could not finish, is no fault of the server's. */
function statusOfFailure(code: string): number {
  if (code.startsWith('provider_') || code === 'model_not_found') return 502;
  return SERVICE_FAULTS.includes(code) ? 500 : 422;
}
