import { z } from 'zod';
import { knownNames } from '../../domain/text.js';
import { BackgroundProcess } from '../../sandbox/background-process.js';
import type { Workspace } from '../../workspace/workspace.js';
import { defineBuiltIn } from '../built-in.js';
import { bash } from './run-command.js';

const MAX_PROCESSES = 8;
const STOP_WAIT_MS = 10_000;

const WaitS = z.number().min(0).max(300);
const Id = z.string().describe('As start_process gave it');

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
  if (process.hasExited) await workspace.lodge(id, undefined);
  return text;
}

export const startProcess = defineBuiltIn({
  name: 'start_process',
  description:
    'Start a bash command that keeps running, such as a server, which later commands can reach on localhost. Returns its id and its first output. Do not add "&".',
  parameters: z.object({
    command: z.string().min(1),
    wait_s: WaitS.default(1).describe('Seconds to wait for its first output'),
  }),
  effect: 'workspace',
  workspace: 'runs_code',
  async run({ command, wait_s }, { workspace, runId, step, redact }) {
    if (processesOf(workspace).size >= MAX_PROCESSES)
      throw new Error(`At most ${MAX_PROCESSES} background processes can be kept. Stop one first.`);
    // Never one that a lost process had, in this run or an earlier one.
    const id = `p${step}-${runId.slice(-4)}`;
    await workspace.lodge(
      id,
      new BackgroundProcess(await workspace.sandbox(), { id, command, ...bash(command) }),
    );
    return `Started ${id}.\n${await report(workspace, id, (process) => process.read(Math.round(wait_s * 1000), redact))}`;
  },
});

export const readProcess = defineBuiltIn({
  name: 'read_process',
  description:
    'Return what a background process has printed since it was last read, and whether it is still running.',
  parameters: z.object({
    id: Id,
    wait_s: WaitS.default(0).describe('Seconds to wait first, unless it exits'),
  }),
  effect: 'read',
  workspace: 'reads',
  run: ({ id, wait_s }, { workspace, redact }) =>
    report(workspace, id, (process) => process.read(Math.round(wait_s * 1000), redact)),
});

export const stopProcess = defineBuiltIn({
  name: 'stop_process',
  description: 'Kill a background process and all that it started, and return its last output.',
  parameters: z.object({ id: Id }),
  effect: 'workspace',
  workspace: 'reads',
  run: ({ id }, { workspace, redact }) =>
    report(workspace, id, (process) => {
      process.close();
      return process.read(STOP_WAIT_MS, redact);
    }),
});
