import type { Approval, Decision } from '../domain/approval.js';
import { Refusal } from '../domain/refusal.js';
import { decide } from '../runs/decide.js';
import { requireRole } from '../tenants/caller.js';
import type { Exchange } from './exchange.js';

/**
 * Records a decision that came over MCP or A2A, where a model may have written it. The first key of an
 * installation is an admin's, so here `admin` does not imply that its holder may decide calls.
 */
export async function decideForClient(
  { services, caller }: Pick<Exchange, 'services' | 'caller'>,
  request: { approvalId: string; decision: Decision },
): Promise<Approval> {
  requireRole(caller, 'approve');
  if (request.decision.decision !== 'answer' && !caller.roles.includes('approve')) {
    throw new Refusal(
      'forbidden',
      `Over MCP and A2A, deciding a call needs a key that names the role "approve"; "admin" is not enough. A person decides at POST /v1/approvals/${request.approvalId}.`,
    );
  }
  return decide(services, caller, request);
}
