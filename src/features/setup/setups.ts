import { Injectable } from '@nestjs/common';
import type { AgentDefinition } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import { type FullSetup, LongSetup, SETUP_FOLDER, SETUP_MARK, inFull } from '../../domain/setup.js';
import { cutMiddle } from '../../domain/text.js';
import {
  type Briefer,
  type ClaimedToolStep,
  type Execution,
  type ExecutorResult,
  type Executors,
  type Freezing,
  type Plugin,
  type ToolContext,
  openingStepsOf,
} from '../../kernel/index.js';
import { describe } from '../../platform/sandbox/execute.js';
import { Store } from '../../platform/store/store.js';
import { type RunRow, unpack } from '../../platform/store/tables.js';
import { type Workspace, Workspaces } from '../../platform/workspace/workspaces.js';
import { failureOf } from '../tools/built-in/commands.js';
import { fingerprintOf } from './fingerprint.js';
import { install } from './install.js';
import { OwnResults } from './results.js';
import { SETUP_TOOL, requireMaySend, setupOf } from './settings.js';

const MAX_COMMAND_CHARS = 200;
const MAX_FAILURE_CHARS = 1500;
const READ_ONLY = 'Not run: in plan mode the workspace is read-only.';

/** Compiled packages and virtual environments work only with what these lines name. */
const PROBE =
  'uname -sm; getconf GNU_LIBC_VERSION; node -v; python3 -c "import sys; print(sys.executable, sys.version)"';

/** Makes a run's setup, or reuses an earlier one, and tells the model how it went. */
@Injectable()
export class Setups implements Plugin {
  readonly executors: Executors = { setup: { run: (execution) => this.#run(execution) } };
  readonly briefer: Briefer = {
    isWantedBy: (definition) =>
      setupOf(definition) !== undefined ||
      definition.tools.some(({ workspace }) => workspace === 'runs_code'),
    brief: ({ run }) => this.#brief(run),
  };

  constructor(
    private readonly store: Store,
    private readonly workspaces: Workspaces,
  ) {}

  freeze(freezing: Freezing): AgentDefinition {
    requireMaySend(freezing);
    return freezing.definition;
  }

  async #run({ step, workspace, perform }: Execution): Promise<ExecutorResult> {
    if (!workspace || step.environment.mode === 'plan') return { kind: 'returned', text: READ_ONLY };
    const setup = inFull(LongSetup.parse(step.arguments));
    const result = await perform((context) => this.#setUp(setup, step, workspace, context));
    if (result.kind !== 'failed') return result;
    const message = `The setup failed, so the agent goes on without its dependencies. Step ${step.claim.step} has the output of: ${cutMiddle(setup.command, MAX_COMMAND_CHARS)}`;
    return { ...result, warning: { code: 'setup_failed', message } };
  }

  async #setUp(
    setup: FullSetup,
    step: ClaimedToolStep,
    workspace: Workspace,
    context: ToolContext,
  ): Promise<string> {
    const surroundings = await this.#surroundingsOf(step.environment);
    const fingerprint = async () => fingerprintOf(setup, surroundings, await workspace.files());
    const [wanted, mark] = [await fingerprint(), await readMark(workspace)];
    if (setup.reuse && mark === wanted) return 'The workspace is already set up for these lock files.';

    const results = staysInWorkspace(step.environment)
      ? await OwnResults.of(this.store, step.run, wanted)
      : undefined;
    const source = setup.reuse && mark === undefined && (await results?.reuse(setup, workspace));
    if (source) {
      await results?.offer(step.claim.step);
      return `The lock files are the same, so the result of ${source} was reused.`;
    }

    const stopped = [...workspace.residents().values()].map(({ what }) => `Stopped for the setup: ${what}.`);
    const finished = await install(setup, workspace, context);
    finished.notes.push(...stopped);
    const { volatile } = await workspace.save();
    const isWhole = finished.code === 0 && volatile.length === 0;
    // Even after a failure, code should find whatever was installed.
    await workspace.writeFile(SETUP_MARK, Buffer.from(isWhole ? await fingerprint() : ''));
    await workspace.writeFile(`${SETUP_FOLDER}/.gitignore`, Buffer.from('*\n'));
    if (finished.code !== 0) throw failureOf({ origin: step }, describe(finished), finished);
    if (isWhole) await results?.offer(step.claim.step);
    return describe(finished);
  }

  async #surroundingsOf(environment: Environment): Promise<object> {
    const { mode, network, mounts, env, snapshot_exclude } = environment;
    const { backend, image } = this.workspaces.settings;
    const { output } = await this.workspaces.runApart(environment, { argv: ['bash', '-c', PROBE] });
    return { mode, network, mounts, env, snapshot_exclude, backend, image, runtimes: output };
  }

  /** A sub-agent works on its parent's files, so it is told of the nearest setup above it. */
  async #brief(run: RunRow): Promise<string[]> {
    for (const id of [run.id, ...unpack(run.lineage).toReversed()]) {
      const steps = await openingStepsOf(this.store.db, id);
      const row = steps.findLast(({ name }) => unpack(name) === SETUP_TOOL.name);
      if (!row) continue;
      const command = JSON.stringify(cutMiddle(String(unpack(row.asked)?.command), MAX_COMMAND_CHARS));
      const result = unpack(row.result) ?? '';
      if (row.status === 'completed' && result !== READ_ONLY)
        return [`Setup: ${command} has run, and its programs are on the PATH`];
      const said = JSON.stringify(cutMiddle(result, MAX_FAILURE_CHARS));
      const ending = row.status === 'failed' ? 'FAILED' : 'did not run';
      return [`Setup: ${command} ${ending}, so dependencies may be missing. Say so in your answer. ${said}`];
    }
    return [];
  }
}

async function readMark(workspace: Workspace): Promise<string | undefined> {
  const entry = await (await workspace.files()).entryAt(SETUP_MARK.split('/'));
  if (entry?.kind !== 'file' || entry.size > 64) return undefined;
  return (await workspace.blobs.read(entry.hash)).toString();
}

/** Otherwise a part of the result may lie where no snapshot holds it. */
function staysInWorkspace({ mode, mounts }: Environment): boolean {
  return mode === 'build' && !mounts.some(({ writable }) => writable);
}
