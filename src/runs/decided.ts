// What a closed approval means for its call.
import { isDeepStrictEqual } from 'node:util';
import type { Accepted } from '../tools/arguments.js';
import { unpack } from '../store/stored.js';
import type { ApprovalRow } from '../store/tables.js';
import type { RunAuthority } from './authority.js';
import type { ToolResult } from './journal.js';

/** `own` is what the step holds, which knows what its arguments were parsed from. */
export function approvedArguments(approval: ApprovalRow, step: number, own: Accepted): Accepted {
  const recorded = unpack(approval.decision);
  const edited = recorded?.decision.decision === 'approve' ? recorded.decision.arguments : undefined;
  if (edited) return { arguments: edited, given: recorded?.given };
  const shown =
    unpack(approval.calls)?.find((call) => call.step === step)?.arguments ?? unpack(approval.arguments);
  return isDeepStrictEqual(shown, own.arguments) ? own : { arguments: shown };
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
      const {
        result = `The call was ${approval.kind === 'tool_call' ? 'made earlier' : 'cut off'}, and a person confirmed that it took effect.`,
      } = decision;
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
