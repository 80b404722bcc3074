import { Injectable } from '@nestjs/common';
import { type ToolFrom, isOutside } from '../../domain/definition.js';
import { isGeneratedFolder } from '../../domain/ignore.js';
import { effectOf } from '../../domain/policy/judge-call.js';
import type { Redact } from '../../domain/redaction.js';
import { hasEnded } from '../../domain/run.js';
import { cutMiddle } from '../../domain/text.js';
import {
  type Execution,
  type ExecutorResult,
  type Executors,
  MADE_CALL_COLUMNS,
  type MadeCall,
  type Park,
  type Resumption,
  definitionOf,
  describeMadeCalls,
  findStep,
  outputOf,
  wasMade,
  workflowInputOf,
} from '../../kernel/index.js';
import { Chore } from '../../platform/service/chore.js';
import { type RunChange, Store } from '../../platform/store/store.js';
import { type Db, type RunRow, type StepRow, unpack } from '../../platform/store/tables.js';
import { patchOf } from '../../platform/workspace/describe.js';
import { mergeTrees } from '../../platform/workspace/merge.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { type Difference, Snapshot } from '../../platform/workspace/snapshot.js';
import type { Workspace } from '../../platform/workspace/workspaces.js';
import type { WorkerPlugin } from '../shared/feature.js';
import { Assigner, findChild, restartPathOf } from './assign.js';
import { RemoteAgents } from './remote/remote-agents.js';
import { findRemoteTask } from './remote/tasks.js';
import { remoteOf } from './tools.js';

const MAX_PATHS = 100;
const MAX_PATCHES = 10;
const MAX_PATCH_CHARS = 4000;

const LOST =
  'The sub-agent that this call goes on from has been deleted. A retry starts it afresh, so it may repeat what it did.';

/**
 * Makes the calls that give a task to another agent. Each takes at least two claims. The first starts the sub-agent,
 * or sends the task to the remote agent, and parks the step. A later one collects the result.
 */
@Injectable()
export class SubAgents implements WorkerPlugin {
  readonly executors: Executors = {
    agent: { resume: (change, row) => this.#resume(change, row), run: (execution) => this.#run(execution) },
  };
  readonly chores = [new Chore('remote tasks', 1000, () => this.remotes.cancelLeftTasks())];

  constructor(
    private readonly store: Store,
    private readonly assigner: Assigner,
    private readonly remotes: RemoteAgents,
  ) {}

  async #resume({ db, run }: RunChange, row: StepRow): Promise<Resumption | undefined> {
    if (row.child_run_id === null) {
      const hasArrived = await findRemoteTask(db, run.tenant, row.idempotency_key);
      return hasArrived && { kind: 'resumed', usesWorkspace: false };
    }
    const child = await findChild(db, row.child_run_id);
    // The replayed run's child may have been deleted with its thread.
    if (!child) return { kind: 'lost', detail: LOST };
    const isOwn = child.parent_run_id === run.id;
    if (isOwn && !hasEnded(child)) return { kind: 'delegated', child: await workflowInputOf(db, child) };
    // The replayed run's child is done only if it completed. Otherwise a new one goes on from its steps.
    if (!isOwn && (child.status !== 'completed' || restartPathOf(row).length > 0)) return undefined;
    return { kind: 'resumed', usesWorkspace: row.caller_step === null && hasFilesToMerge(child) };
  }

  async #run(execution: Execution<ToolFrom<'agent'>>): Promise<ExecutorResult | Park> {
    const { step, workspace, secrets } = execution;
    const child = step.isResumed ? await findChild(this.store.db, step.childRunId) : undefined;
    if (child) return collect(this.store, child, { workspace, redact: secrets.redact });
    if (step.isResumed) return this.remotes.poll(execution);
    const remote = remoteOf(step.tool, step.arguments);
    return remote ? this.remotes.send(execution, remote) : this.assigner.start(step);
  }
}

function hasFilesToMerge(child: RunRow): boolean {
  return child.status === 'completed' && unpack(child.workspace).tree !== unpack(child.base_workspace).tree;
}

/** The result of the call that started a sub-agent. With `workspace`, the sub-agent's changes are merged into it. */
async function collect(
  store: Store,
  child: RunRow,
  { workspace, redact }: { workspace: Workspace | undefined; redact: Redact },
): Promise<ExecutorResult> {
  const answer = child.status === 'completed' && (await findStep(store.db, child.id, child.answer_step ?? 0));
  if (!answer) {
    const how =
      child.status === 'failed'
        ? `failed (${child.error_code}): ${unpack(child.error_message)}`
        : 'was cancelled.';
    const done = redact(await describeOutsideCalls(store, child));
    return { kind: 'failed', text: `The sub-agent ${how}\nIts changes to the files were not kept. ${done}` };
  }
  const output = outputOf(answer);
  const said = typeof output === 'string' ? output : JSON.stringify(output);
  if (!workspace) {
    const notice = hasFilesToMerge(child) ? await describeDropped(store, child) : undefined;
    const text = notice ? `${said}\n\n${notice}` : said;
    return { kind: 'returned', text, report: { output, changed: [], conflicts: [], notice } };
  }

  try {
    const { changed, conflicts } = await merge(store, child, workspace);
    const notes = [
      changed.length > 0 && `[Files that it changed: ${changed.join(', ')}]`,
      conflicts.length > 0 && redact(await describeConflicts(store, conflicts)),
    ];
    const report = { output, changed, conflicts: conflicts.slice(0, MAX_PATHS).map(pathOf) };
    const message = `A sub-agent's changes were not merged, as these had changed meanwhile: ${report.conflicts.join(', ')}`;
    const warning = conflicts.length > 0 ? { code: 'merge_conflict', message } : undefined;
    return { kind: 'returned', text: [said, ...notes].filter(Boolean).join('\n\n'), report, warning };
  } catch (error) {
    if (!(error instanceof WorkspaceError)) throw error;
    const done = redact(await describeOutsideCalls(store, child));
    return {
      kind: 'failed',
      text: `${said}\n\n[Its changes to the files were not kept. ${error.message}]\n${done}`,
    };
  }
}

/** Lists the sub-agent's side effects, so that the parent does not have them made a second time. */
async function describeOutsideCalls({ db }: Store, child: RunRow): Promise<string> {
  const calls = await outsideCallsOf(db, child.id);
  return calls.length === 0
    ? 'It made no call with an outside effect.'
    : `It made these calls with an outside effect, which stand. Do not have them made again:\n${describeMadeCalls(calls)}`;
}

/** For a caller that holds the files itself while its sub-agent works: a script, or a coding CLI. */
async function describeDropped({ blobs }: Store, child: RunRow): Promise<string> {
  const paths = await changedPaths(blobs, unpack(child.base_workspace).tree, unpack(child.workspace).tree);
  return (
    `[The sub-agent's changes to these files were not kept, as it was called from a script or a coding CLI: ${paths.join(', ')}. ` +
    `They are in its own run, ${child.id}. Have it put what you need in its answer.]`
  );
}

const pathOf = ({ names }: Difference) => names.join('/');

async function merge({ db, blobs }: Store, child: RunRow, workspace: Workspace) {
  const ignored = [workspace.environment, (await definitionOf(db, child)).environment].flatMap(
    (each) => each.snapshot_exclude,
  );
  const base = unpack(child.base_workspace).tree;
  const theirs = unpack(child.workspace).tree;
  let merged = { ours: '', tree: '', conflicts: [] as Difference[] };
  await workspace.replace(async (batch, ours) => {
    merged = { ours, ...(await mergeTrees({ blobs, batch, ignored }, { base, ours, theirs })) };
    return merged.tree;
  });
  return { changed: await changedPaths(blobs, merged.ours, merged.tree), conflicts: merged.conflicts };
}

async function changedPaths(blobs: Store['blobs'], earlier: string, later: string): Promise<string[]> {
  const changed = new Set<string>();
  for await (const difference of new Snapshot(blobs, earlier).differences(new Snapshot(blobs, later))) {
    const { names, before, after } = difference;
    const folded = names.findIndex((name) => name === '.git' || isGeneratedFolder(name));
    if (folded >= 0) changed.add(names.slice(0, folded + 1).join('/'));
    else if ((after ?? before)?.kind !== 'dir') changed.add(pathOf(difference));
    if (changed.size === MAX_PATHS) break;
  }
  return [...changed];
}

async function describeConflicts({ blobs }: Store, conflicts: Difference[]): Promise<string> {
  const paths = conflicts.slice(0, MAX_PATHS).map(pathOf).join(', ');
  const patches = await Promise.all(
    conflicts.slice(0, MAX_PATCHES).map((conflict) => patchOf(blobs, conflict)),
  );
  return [
    `[Conflict: its changes to these were not merged, as they had changed here meanwhile: ${paths}]`,
    ...patches.flatMap((patch) => (patch ? cutMiddle(patch, MAX_PATCH_CHARS) : [])),
  ].join('\n');
}

/** The calls by which a run and its sub-agents have changed, or may have changed, anything but their files. */
async function outsideCallsOf(db: Db, runId: string): Promise<MadeCall[]> {
  // The sub-agents of a replayed run's reused steps may have been deleted since.
  const run = await findChild(db, runId);
  if (!run) return [];
  const { tools, environment } = await definitionOf(db, run);
  const steps = await db
    .selectFrom('steps')
    .select([...MADE_CALL_COLUMNS, 'child_run_id'])
    .where('run_id', '=', runId)
    .where('kind', '=', 'tool')
    .orderBy('step')
    .execute();

  const calls: MadeCall[][] = [];
  for (const step of steps) {
    const tool = tools.find(({ name }) => name === unpack(step.name));
    const args = unpack(step.arguments) ?? {};
    const effect = tool && (remoteOf(tool, args) ? 'external' : effectOf(tool, args, environment));
    if (step.child_run_id !== null) calls.push(await outsideCallsOf(db, step.child_run_id));
    else if (isOutside(effect) && wasMade(step)) calls.push([step]);
  }
  return calls.flat();
}
