import type { Redact } from '../domain/redaction.js';
import { cutMiddle } from '../domain/text.js';
import { definitionOf } from '../runs/definitions.js';
import { findStep, outputOf } from '../runs/journal.js';
import type { SubAgentReport } from '../runs/keyed-calls.js';
import { describeMadeCalls } from '../runs/made-calls.js';
import type { Store } from '../store/store.js';
import { unpack } from '../store/stored.js';
import type { RunRow } from '../store/tables.js';
import { patchOf } from '../workspace/describe.js';
import { mergeTrees } from '../workspace/merge.js';
import { WorkspaceError } from '../workspace/paths.js';
import { type Difference, Snapshot } from '../workspace/snapshot.js';
import type { Workspace } from '../workspace/workspace.js';
import { outsideCallsOf } from './outside-calls.js';

const MAX_PATHS = 100;
const MAX_PATCHES = 10;
const MAX_PATCH_CHARS = 4000;

interface Collected {
  kind: 'returned' | 'failed';
  text: string;
  report?: SubAgentReport;
}

export function hasFilesToMerge(child: RunRow): boolean {
  return child.status === 'completed' && unpack(child.workspace).tree !== unpack(child.base_workspace).tree;
}

/** The result of the call that started a sub-agent. With `workspace`, the sub-agent's changes are merged into it. */
export async function collect(
  store: Store,
  child: RunRow,
  { workspace, redact }: { workspace: Workspace | undefined; redact: Redact },
): Promise<Collected> {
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
    return { kind: 'returned', text: [said, ...notes].filter(Boolean).join('\n\n'), report };
  } catch (error) {
    if (!(error instanceof WorkspaceError)) throw error;
    const done = redact(await describeOutsideCalls(store, child));
    return {
      kind: 'failed',
      text: `${said}\n\n[Its changes to the files were not kept. ${error.message}]\n${done}`,
    };
  }
}

/** Without this, a parent would hand the same task out again, and have the same calls made twice. */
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
  const [base, theirs] = [unpack(child.base_workspace).tree, unpack(child.workspace).tree];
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
    const git = names.indexOf('.git');
    if (git >= 0) changed.add(names.slice(0, git + 1).join('/'));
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
