import {
  A2AError,
  JsonRpcTransportError,
  RequestMalformedError,
  UnsupportedOperationError,
} from '@a2a-js/sdk/errors';
import type { FastifyReply } from 'fastify';
import { problemOf } from '../../api/problems.js';
import { Refusal } from '../../domain/refusal.js';

const SERVER_ERROR = -32000;
const INTERNAL_ERROR = -32603;

/** What A2A has no error for keeps its HTTP status, which is where clients and proxies look for it. */
export function asA2aError(error: unknown, reply: FastifyReply): Error {
  if (error instanceof A2AError) return error;
  const { status, code, detail } = problemOf(error, reply);
  const message = `${code}: ${detail}`;
  if (code === 'idempotency_conflict')
    return new RequestMalformedError(
      `${code}: This messageId was used for a different message. Use a new one.`,
    );
  if (status === 409) return new UnsupportedOperationError(message);
  if ([400, 404, 413, 422].includes(status)) return new RequestMalformedError(message);
  reply.status(status);
  if (error instanceof Refusal && error.retryAfterS) reply.header('retry-after', error.retryAfterS);
  return new JsonRpcTransportError({
    jsonrpc: '2.0',
    id: null,
    error: { code: status === 500 ? INTERNAL_ERROR : SERVER_ERROR, message },
  });
}
