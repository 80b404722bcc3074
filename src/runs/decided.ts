// What a closed approval means for its call.
import type { JsonObject } from '../domain/json.js';
import { unpack } from '../store/stored.js';
import type { ApprovalRow } from '../store/tables.js';
import type { RunAuthority } from './authority.js';
import type { ToolResult } from './journal.js';

export function approvedArguments(approval: ApprovalRow, step: number): JsonObject {
  const decision = unpack(approval.decision)?.decision;
  const batched = unpack(approval.calls)?.find((call) => call.step === step);
  return (
    batched?.arguments ??
    (decision?.decision === 'approve' ? decision.arguments : undefined) ??
    unpack(approval.arguments)
  );
}

/** The result that a closed approval gives its call, unless it lets the call be sent. */
export function resultOfApproval(approval: ApprovalRow, { tools }: RunAuthority): ToolResult | undefined {
  const decision = unpack(approval.decision)?.decision;
  if (!decision)
    return {
      status: 'denied',
      text:
        approval.kind === 'question' ? 'Nobody answered in time.' : 'Not run: nobody approved it in time.',
    };
  const reason = decision.reason ? ` Reason: ${decision.reason}` : '';
  switch (decision.decision) {
    case 'approve':
    case 'retry':
      return undefined;
    case 'deny':
      return { status: 'denied', text: `Not run: a person denied this call.${reason}` };
    case 'answer':
      return { status: 'completed', text: decision.answer };
    case 'done': {
      const { result = 'The call was cut off, and a person confirmed that it took effect.' } = decision;
      const ranCode = tools.some(
        ({ name, workspace }) => name === approval.tool && workspace === 'runs_code',
      );
      const undone = ranCode ? '\nIts changes to the files of the workspace were not kept.' : '';
      return {
        status: 'completed',
        text: (typeof result === 'string' ? result : JSON.stringify(result)) + undone,
      };
    }
    case 'abandon':
      return {
        status: 'failed',
        text: `The call was cut off, and a person chose not to repeat it.${reason}`,
      };
  }
}
