import { z } from 'zod';
import { type Execution, describe, execute } from '../../sandbox/execute.js';
import type { BuiltInCall } from '../built-in.js';
import { FailedInDoubt } from '../tool.js';

export const TimeoutS = z.number().positive().optional().describe('Seconds until it is stopped');

/** Runs a command in the call's sandbox. A failure is an error result with all that it printed. */
export async function runCommand(call: BuiltInCall, execution: Execution): Promise<string> {
  const { onOutput, redact } = call;
  const finished = await execute(await call.workspace.sandbox(), { onOutput, redact, ...execution });
  if (finished.code !== 0) throw failureOf(call, describe(finished), finished);
  return describe(finished);
}

/** Code that can reach outside, and was stopped by a limit, may have had its effect there. */
export function failureOf(
  { origin }: BuiltInCall,
  text: string,
  { wasStopped }: { wasStopped?: boolean },
): Error {
  return wasStopped && origin.effect === 'external' ? new FailedInDoubt(text) : new Error(text);
}

/** The script comes on standard input, since an argument is limited to 128 KiB. It then finds that input empty. */
export function bash(script: string): Pick<Execution, 'argv' | 'input'> {
  if (script.includes('\0')) throw new Error('A command cannot hold a NUL character.');
  return {
    argv: ['bash', '-c', 'IFS= read -rd "" PERDURE_SCRIPT; exec </dev/null; eval "$PERDURE_SCRIPT"'],
    input: script,
  };
}
