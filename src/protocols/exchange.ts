import { RouteConfig } from '@nestjs/platform-fastify';
import type { FastifyReply } from 'fastify';
import type { Backend } from '../api/backend.js';
import type { HeldRequests } from '../api/held-requests.js';
import type { Reword } from '../api/problems.js';
import type { Services } from '../runs/services.js';
import type { Caller } from '../tenants/caller.js';

/** One request in any protocol. */
export interface Exchange {
  services: Services;
  version: string;
  caller: Caller;
  reply: FastifyReply;
  /** Aborts when the client hangs up or the service stops. That ends the wait, and never the run. */
  signal: AbortSignal;
}

export function exchangeOf(
  backend: Backend,
  held: HeldRequests,
  caller: Caller,
  reply: FastifyReply,
): Exchange {
  return {
    services: backend.services,
    version: backend.version,
    caller,
    reply,
    signal: held.signalFor(reply),
  };
}

const asParseError: Reword = ({ code, status, detail }) =>
  code === 'unreadable_request'
    ? { status, body: { jsonrpc: '2.0', id: null, error: { code: -32700, message: detail } } }
    : undefined;

/** Takes any key: the role that is needed depends on the method in the body. */
export const JsonRpc = () => RouteConfig({ role: 'any', reword: asParseError });
