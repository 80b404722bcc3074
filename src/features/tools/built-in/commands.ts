// The tools that run shell commands: to their end, in the background, or as a project's tests.
import { z } from 'zod';
import { cutMiddle, knownNames } from '../../../domain/text.js';
import { FailedInDoubt } from '../../../domain/tool.js';
import { type SandboxCommand, describe, execute } from '../../../platform/sandbox/execute.js';
import { BackgroundProcess } from '../../../platform/sandbox/residents.js';
import type { Snapshot } from '../../../platform/workspace/snapshot.js';
import { readListing } from '../../../platform/workspace/tree.js';
import type { Workspace } from '../../../platform/workspace/workspaces.js';
import { type BuiltInCall, defineBuiltIn } from '../../shared/built-in.js';
import { Path, readBytes } from './files.js';

export const TimeoutS = z.number().positive().optional();

/** Runs a command in the call's sandbox. A failure is an error result with all that it printed. */
export async function runCommand(call: BuiltInCall, execution: SandboxCommand): Promise<string> {
  const { onOutput, redact } = call;
  const finished = await execute(await call.workspace.sandbox(), { onOutput, redact, ...execution });
  if (finished.code !== 0) throw failureOf(call, describe(finished), finished);
  return describe(finished);
}

/** Code that can reach outside, and was stopped by a limit, may have had its effect there. */
export function failureOf({ origin }: BuiltInCall, text: string, { wasStopped }: { wasStopped?: boolean }) {
  return wasStopped && origin.effect === 'external' ? new FailedInDoubt(text) : new Error(text);
}

/** The script comes on standard input, since an argument is limited to 128 KiB. It then finds that input empty. */
export function bash(script: string): Pick<SandboxCommand, 'argv' | 'input'> {
  if (script.includes('\0')) throw new Error('A command cannot hold a NUL character.');
  return {
    argv: ['bash', '-c', 'IFS= read -rd "" PERDURE_SCRIPT; exec </dev/null; eval "$PERDURE_SCRIPT"'],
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

const PYTHON_TESTS =
  'if python3 -c "import pytest" 2>/dev/null; then python3 -m pytest -q -p no:cacheprovider; elif [ -d tests ] && [ ! -e tests/__init__.py ]; then python3 -m unittest discover -s tests; else python3 -m unittest; fi';

/** The first runner is used whose file exists, and matches `holds` if that is given. */
const RUNNERS: { file: RegExp; holds?: RegExp; command: string }[] = [
  { file: /^package\.json$/, holds: /"test"\s*:/, command: 'npm test' },
  { file: /^Cargo\.toml$/, command: 'cargo test' },
  { file: /^go\.mod$/, command: 'go test ./...' },
  { file: /^pom\.xml$/, command: 'mvn -q test' },
  { file: /^gradlew$/, command: './gradlew test' },
  { file: /^(GNUm|[Mm])akefile$/, holds: /^test\s*:/m, command: 'make test' },
  {
    file: /^(pytest\.ini|pyproject\.toml|setup\.(py|cfg)|conftest\.py|tests|test_.*\.py)$/,
    command: PYTHON_TESTS,
  },
];

/** How pytest, unittest, TAP, Node, Jest, Vitest, Go, Cargo and Maven name a test that failed. */
const FAILURE =
  /^\s*(FAILED |ERROR[: ]|FAIL[: ]|not ok |✖ (?!failing tests)|● (?!Console)|--- FAIL|test .* \.\.\. FAILED|\[ERROR\] {2,})/;
const NO_TESTS = /^(Ran 0 tests|# tests 0|ℹ tests 0|no tests ran)/m;
const MAX_FAILURES = 50;

export const runTests = defineBuiltIn({
  name: 'run_tests',
  description: 'Run the project’s tests, and get the failures.',
  parameters: z.object({
    path: Path.default('.'),
    command: z.string().min(1).optional(),
    timeout_s: TimeoutS,
  }),
  effect: 'workspace',
  workspace: 'runs_code',
  async run({ path, command: given, timeout_s: timeoutS }, { workspace, onOutput, redact }) {
    const files = await workspace.files();
    const cwd = (await files.folder(path)).names.join('/');
    const command = given ?? (await findCommand(files, path));
    const finished = await execute(await workspace.sandbox(), {
      ...bash(command),
      cwd,
      timeoutS,
      onOutput,
      redact,
    });
    finished.output = redact(finished.output);

    const ran = command === PYTHON_TESTS ? 'Python’s tests' : command;
    if (NO_TESTS.test(finished.output)) throw new Error(`NO TESTS RAN: ${ran}\n${describe(finished)}`);
    if (finished.code === 0) return `PASSED: ${ran}\n${cutMiddle(describe(finished), 2000)}`;
    const failures = new Set(
      finished.output
        .split('\n')
        .filter((line) => FAILURE.test(line.slice(0, 300)))
        .map((line) => `- ${line.trim().slice(0, 300)}`),
    );
    const listed = [...failures].slice(0, MAX_FAILURES);
    throw new Error([`FAILED: ${ran}`, ...listed, '', cutMiddle(describe(finished), 20_000)].join('\n'));
  },
});

async function findCommand(files: Snapshot, path: string): Promise<string> {
  const names = [...(await readListing(files.blobs, (await files.folder(path)).entry.hash)).keys()];
  for (const { file, holds, command } of RUNNERS) {
    const name = names.find((each) => file.test(each));
    if (name && (!holds || holds.test((await readBytes(files, `${path}/${name}`)).toString())))
      return command;
  }
  throw new Error(`No test command was found in "${path}". Give one, or the path of the project.`);
}
