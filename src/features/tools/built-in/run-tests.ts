// The tool that finds a project's test command, runs it and reports what failed.
import { posix } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { z } from 'zod';
import { redactInSlices } from '../../../domain/redaction.js';
import { cutMiddle } from '../../../domain/text.js';
import { type Finished, describe, execute } from '../../../platform/sandbox/execute.js';
import type { Snapshot } from '../../../platform/workspace/snapshot.js';
import { readListing } from '../../../platform/workspace/tree.js';
import { defineBuiltIn } from '../../shared/built-in.js';
import { summarise } from '../test-reports/summary.js';
import { TimeoutS, bash } from './commands.js';
import { Path, readBytes } from './files.js';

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

const OUTPUT_HEADING = '\n\n[The whole output]\n';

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
  async run({ path, command: given, timeout_s: timeoutS }, call) {
    const { workspace, onOutput, redact } = call;
    const files = await workspace.files();
    const cwd = (await files.folder(path)).names.join('/');
    const command = given ?? (await findCommand(files, path));
    const sandbox = await workspace.sandbox();
    const finished = await execute(sandbox, { ...bash(command), cwd, timeoutS, onOutput, redact });
    const ran = command === PYTHON_TESTS ? 'Python’s tests' : command;
    if (call.origin.isByStrategy)
      return resultForCode(ran, { ...finished, output: await redactInSlices(redact, finished.output) });

    // Colour codes go first, as one may stand in the middle of a secret.
    finished.output = await redactInSlices(redact, stripVTControlCharacters(finished.output));
    const summary = summarise({ ...finished, folder: posix.join(sandbox.enclosure.inside.workspace, cwd) });
    let result = `${summary.verdict}: ${ran}\n${describe({ ...finished, output: summary.text })}`;
    if (!summary.isWhole) {
      result += OUTPUT_HEADING + finished.output;
      call.foldAt(OUTPUT_HEADING);
    }
    if (summary.verdict !== 'PASSED') throw new Error(result);
    return result;
  },
});

/** How pytest, unittest, TAP, Node, Jest, Vitest, Go, Cargo and Maven name a test that failed. */
const FAILURE =
  /^\s*(FAILED |ERROR[: ]|FAIL[: ]|not ok |✖ (?!failing tests)|● (?!Console)|--- FAIL|test .* \.\.\. FAILED|\[ERROR\] {2,})/;
const MAX_FAILURES = 50;
const RAN_NOTHING = /^(Ran 0 tests|# tests 0|ℹ tests 0|no tests ran)/m;

/** Pipelines and strategies branch on this text and may parse it, so its form must stay as it is. */
function resultForCode(ran: string, finished: Finished): string {
  if (RAN_NOTHING.test(finished.output)) throw new Error(`NO TESTS RAN: ${ran}\n${describe(finished)}`);
  if (finished.code === 0) return `PASSED: ${ran}\n${cutMiddle(describe(finished), 2000)}`;
  const failures = new Set(
    finished.output
      .split('\n')
      .filter((line) => FAILURE.test(line.slice(0, 300)))
      .map((line) => `- ${line.trim().slice(0, 300)}`),
  );
  const listed = [...failures].slice(0, MAX_FAILURES);
  throw new Error([`FAILED: ${ran}`, ...listed, '', cutMiddle(describe(finished), 20_000)].join('\n'));
}

async function findCommand(files: Snapshot, path: string): Promise<string> {
  const names = [...(await readListing(files.blobs, (await files.folder(path)).entry.hash)).keys()];
  for (const { file, holds, command } of RUNNERS) {
    const name = names.find((each) => file.test(each));
    if (name && (!holds || holds.test((await readBytes(files, `${path}/${name}`)).toString())))
      return command;
  }
  throw new Error(`No test command was found in "${path}". Give one, or the path of the project.`);
}
