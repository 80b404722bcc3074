import { z } from 'zod';
import { cutMiddle } from '../../domain/text.js';
import { describe, execute } from '../../sandbox/execute.js';
import type { Snapshot } from '../../workspace/snapshot.js';
import { readListing } from '../../workspace/tree.js';
import { defineBuiltIn } from '../built-in.js';
import { TimeoutS, bash } from './run-command.js';
import { Path, readBytes } from './text-file.js';

const PYTHON_TESTS =
  'if python3 -c "import pytest" 2>/dev/null; then python3 -m pytest -q -p no:cacheprovider; elif [ -d tests ] && [ ! -e tests/__init__.py ]; then python3 -m unittest discover -s tests; else python3 -m unittest; fi';

/** The first whose file is there, and holds the text if one is given. */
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
  description:
    'Run a project’s tests, and return the verdict, the tests that failed and the output. The command is found if none is given.',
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
    throw new Error(
      [
        `FAILED: ${ran}`,
        ...[...failures].slice(0, MAX_FAILURES),
        '',
        cutMiddle(describe(finished), 20_000),
      ].join('\n'),
    );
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
