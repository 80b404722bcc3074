// The tools that run shell commands: to their end, or in the background.
import { z } from 'zod';
import { knownNames } from '../../../domain/text.js';
import { FailedInDoubt } from '../../../domain/tool.js';
import { type SandboxCommand, describe, execute } from '../../../platform/sandbox/execute.js';
import { USE_PROJECT_IF_SET_UP } from '../../../platform/sandbox/project.js';
import { BackgroundProcess } from '../../../platform/sandbox/residents.js';
import type { Workspace } from '../../../platform/workspace/workspaces.js';
import { type BuiltInCall, defineBuiltIn } from '../../shared/built-in.js';

export const TimeoutS = z.number().positive().optional();

/** Runs a command in the call's sandbox. A failure is an error result with all that it printed. */
export async function runCommand(call: BuiltInCall, execution: SandboxCommand): Promise<string> {
  const { onOutput, redact } = call;
  const finished = await execute(await call.workspace.sandbox(), { onOutput, redact, ...execution });
  if (finished.code !== 0) throw failureOf(call, describe(finished), finished);
  return describe(finished);
}

/** Code that can reach outside, and was stopped by a limit, may have had its effect there. */
export function failureOf(
  { origin }: Pick<BuiltInCall, 'origin'>,
  text: string,
  { wasStopped }: { wasStopped?: boolean },
) {
  return wasStopped && origin.effect === 'external' ? new FailedInDoubt(text) : new Error(text);
}

/** The script comes on standard input, since an argument is limited to 128 KiB. It then finds that input empty. */
export function bash(script: string): Pick<SandboxCommand, 'argv' | 'input'> {
  if (script.includes('\0')) throw new Error('A command cannot hold a NUL character.');
  return {
    argv: [
      'bash',
      '-c',
      `IFS= read -rd "" PERDURE_SCRIPT; exec </dev/null; ${USE_PROJECT_IF_SET_UP}; eval "$PERDURE_SCRIPT"`,
    ],
    input: script,
  };
}

export const shell = defineBuiltIn({
  name: 'shell',
  description: 'Run bash in the workspace. It has no stdin, and nothing outlives it.',
  parameters: z.object({ command: z.string().min(1), timeout_s: TimeoutS }),
  effect: 'workspace',
  workspace: 'runs_code',
  run: ({ command, timeout_s }, call) => runCommand(call, { ...bash(command), timeoutS: timeout_s }),
});

const MAX_PROCESSES = 8;
const STOP_WAIT_MS = 10_000;

const WaitS = z.number().min(0).max(300);
const Id = z.string();

function processesOf(workspace: Workspace): Map<string, BackgroundProcess> {
  return new Map(
    [...workspace.residents()].filter(
      (entry): entry is [string, BackgroundProcess] => entry[1] instanceof BackgroundProcess,
    ),
  );
}

async function report(
  workspace: Workspace,
  id: string,
  act: (process: BackgroundProcess) => Promise<string>,
): Promise<string> {
  const processes = processesOf(workspace);
  const process = processes.get(id);
  if (!process) throw new Error(`There is no process "${id}" ${knownNames(processes.keys())}.`);
  const text = await act(process);
  if (process.hasExited) await workspace.setResident(id, undefined);
  return text;
}

export const startProcess = defineBuiltIn({
  name: 'start_process',
  description: 'Start a bash command that keeps running, such as a server.',
  parameters: z.object({
    command: z.string().min(1),
    wait_s: WaitS.default(1),
  }),
  effect: 'workspace',
  workspace: 'runs_code',
  async run({ command, wait_s }, { workspace, runId, step, redact }) {
    if (processesOf(workspace).size >= MAX_PROCESSES)
      throw new Error(`At most ${MAX_PROCESSES} background processes can be kept. Stop one first.`);
    // The id never repeats that of a lost process, in this run or an earlier one.
    const id = `p${step}-${runId.slice(-4)}`;
    const sandbox = await workspace.sandbox();
    await workspace.setResident(id, new BackgroundProcess(sandbox, { id, command, ...bash(command) }));
    return `Started ${id}.\n${await report(workspace, id, (process) => process.read(Math.round(wait_s * 1000), redact))}`;
  },
});

export const readProcess = defineBuiltIn({
  name: 'read_process',
  description: 'Get a process’s new output.',
  parameters: z.object({
    id: Id,
    wait_s: WaitS.default(0),
  }),
  effect: 'read',
  workspace: 'reads',
  run: ({ id, wait_s }, { workspace, redact }) =>
    report(workspace, id, (process) => process.read(Math.round(wait_s * 1000), redact)),
});

export const stopProcess = defineBuiltIn({
  name: 'stop_process',
  description: 'Kill a process.',
  parameters: z.object({ id: Id }),
  effect: 'workspace',
  workspace: 'reads',
  run: ({ id }, { workspace, redact }) =>
    report(workspace, id, (process) => {
      process.close();
      return process.read(STOP_WAIT_MS, redact);
    }),
});
