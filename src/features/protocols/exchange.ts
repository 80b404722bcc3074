import { Injectable } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import type { FastifyReply } from 'fastify';
import type { Approval, Decision } from '../../domain/approval.js';
import { Refusal } from '../../domain/refusal.js';
import type { Reword } from '../../http/shared/problems.js';
import { HeldRequests } from '../../http/shared/streams.js';
import {
  type Caller,
  Decisions,
  LiveConfig,
  Steering,
  Submissions,
  requireRole,
} from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import { Agents } from '../agents/agents.js';

/** One request in any protocol, with all that it needs to reach runs. */
export type Exchange = ReturnType<Exchanges['open']>;

@Injectable()
export class Exchanges {
  constructor(
    private readonly store: Store,
    private readonly live: LiveConfig,
    private readonly agents: Agents,
    private readonly submissions: Submissions,
    private readonly steering: Steering,
    private readonly decisions: Decisions,
    private readonly held: HeldRequests,
  ) {}

  open(caller: Caller, reply: FastifyReply) {
    const { store, agents, submissions, steering, decisions } = this;
    // It aborts when the client hangs up or the service stops. That ends the wait, and never the run.
    const signal = this.held.signalFor(reply);
    const config = this.live.current;
    return { store, config, agents, submissions, steering, decisions, caller, reply, signal };
  }
}

const asParseError: Reword = ({ code, status, detail }) =>
  code === 'unreadable_request'
    ? { status, body: { jsonrpc: '2.0', id: null, error: { code: -32700, message: detail } } }
    : undefined;

/** Marks a route that takes any key, since the role that is needed depends on the method in the body. */
export const JsonRpc = () => RouteConfig({ role: 'any', reword: asParseError, dedupesItself: true });

/** These protocols' lists have no pages, or none that clients follow. */
const MAX_LISTED = 1000;

/** Lists the agents that the caller's tenant can run. */
export async function usableAgents({ agents, caller }: Pick<Exchange, 'agents' | 'caller'>) {
  const { data } = await agents.list(caller.tenant, { limit: MAX_LISTED });
  return data.filter(({ problem }) => problem === null);
}

/**
 * Records a decision that came over MCP or A2A, where a model may have written it. The first key of an
 * installation is an admin's, so here `admin` does not imply that its holder may decide calls.
 */
export async function decideForClient(
  { decisions, caller }: Pick<Exchange, 'decisions' | 'caller'>,
  request: { approvalId: string; decision: Decision },
): Promise<Approval> {
  requireRole(caller, 'approve');
  if (request.decision.decision !== 'answer' && !caller.roles.includes('approve')) {
    throw new Refusal(
      'forbidden',
      `Over MCP and A2A, deciding a call needs a key that names the role "approve"; "admin" is not enough. A person decides at POST /v1/approvals/${request.approvalId}.`,
    );
  }
  return decisions.decide(caller, request);
}
