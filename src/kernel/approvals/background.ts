// What an approver is shown beside a call's arguments. It is gathered and redacted once, when the approval is opened.
import { once } from 'node:events';
import type { ToolSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { type Redact, redactData } from '../../domain/redaction.js';
import { cutMiddle, messageOf } from '../../domain/text.js';
import type { TenantSecrets } from '../../platform/secrets/secrets.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import type { Config } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { contextOf } from '../journal/runs.js';
import { findStep } from '../journal/steps.js';
import type { Vault } from '../tenants/vault.js';
import type { Preview, PreviewedCall, Previewer } from '../tools/toolbox.js';

const MAX_SAID_CHARS = 2000;
const MAX_SHOWN_CHARS = 1000;
const MAX_PREVIEW_CHARS = 20_000;
const MAX_DIFF_CHARS = 200_000;

/** What it takes to judge a call and to ask about it. The vault is for redacting what an approver is shown. */
export interface Judging {
  config: Config;
  vault: Vault;
}

interface Proposed extends Pick<PreviewedCall, 'arguments' | 'given'> {
  tool: ToolSpec;
}

/** With `fault`, the call could not succeed. */
export type Previewed = Preview & { fault?: string };

export async function secretsOf({ db, run }: RunChange, { config, vault }: Judging): Promise<TenantSecrets> {
  return config.secrets.with(await vault.open(run.tenant, db));
}

export function filesOf({ blobs, run }: RunChange): Snapshot {
  return new Snapshot(blobs, unpack(run.workspace).tree);
}

export function previewerOf({ tools }: Config, tool: ToolSpec): Previewer | undefined {
  return tools.sourceOf(tool).previewerOf?.(tool);
}

/** What was wanted of the whole tree of runs, and what the model wrote in the reply that made this call. */
export async function storyOf(change: RunChange, row: StepRow, redact: Redact) {
  const turn = await findStep(change.db, change.run.id, row.turn_step);
  const said = turn?.kind === 'model' && turn.purpose === 'turn' ? unpack(turn.reply)?.text.trim() : '';
  return {
    task: redact(unpack(change.root.run.task) ?? ''),
    said: said ? cutMiddle(redact(said), MAX_SAID_CHARS) : undefined,
  };
}

/** What a tool's settings alone say of a call: the bound values that it marks as shown, and its template's text. */
export async function captionOf(
  change: RunChange,
  { tools }: Config,
  { tool, arguments: args }: Proposed,
  redact: Redact,
): Promise<{ shown?: JsonObject; preview?: string }> {
  const source = tools.sourceOf(tool);
  const { shown = {}, preview } =
    source.caption?.(tool, args, await contextOf(change.db, change.run.id)) ?? {};
  const entries = Object.entries(redactData(shown, redact)).map(([name, value]): [string, unknown] => {
    const text = typeof value === 'string' ? value : JSON.stringify(value);
    return [name, text.length > MAX_SHOWN_CHARS ? cutMiddle(text, MAX_SHOWN_CHARS) : value];
  });
  return {
    shown: entries.length > 0 ? Object.fromEntries(entries) : undefined,
    preview: preview && cutMiddle(redact(preview), MAX_PREVIEW_CHARS),
  };
}

/**
 * Has the tools' code preview these calls, side by side. It starts the transaction again, so it must come before
 * anything that a rollback would not undo. A preview that fails says so in its text.
 */
export async function previewCalls(
  change: RunChange,
  judging: Judging,
  calls: Proposed[],
): Promise<(Previewed | undefined)[]> {
  const previewers = calls.map(({ tool }) => previewerOf(judging.config, tool));
  if (!previewers.some(Boolean)) return [];
  const { run } = change;
  const around = {
    tenant: run.tenant,
    runId: run.id,
    context: await contextOf(change.db, run.id),
    secrets: await secretsOf(change, judging),
    files: filesOf(change),
    environment: (await definitionOf(change.db, run)).environment,
  };
  const key = JSON.stringify([
    'preview',
    previewers.some((each) => each?.usesFiles) && around.files.tree,
    calls.map(({ tool, arguments: args }, at) => previewers[at] && [tool.name, args]),
  ]);
  return change.tx.outside(key, () =>
    Promise.all(
      calls.map(async ({ arguments: args, given }, at) => {
        const previewer = previewers[at];
        return previewer && runPreviewer(previewer, { ...around, arguments: args, given });
      }),
    ),
  );
}

async function runPreviewer(previewer: Previewer, call: Omit<PreviewedCall, 'signal'>): Promise<Previewed> {
  const { redact } = call.secrets;
  const signal = AbortSignal.timeout(previewer.timeoutMs);
  // A previewer may be waiting for something that takes no signal, such as the start of a process.
  const timeUp = once(signal, 'abort').then(() => Promise.reject(new Error('no time is left')));
  try {
    const { text, diff, memo } = await Promise.race([previewer.run({ ...call, signal }), timeUp]);
    return {
      text: cutMiddle(redact(text), MAX_PREVIEW_CHARS),
      diff: diff && cutMiddle(redact(diff, { keepsLines: true }), MAX_DIFF_CHARS),
      memo,
    };
  } catch (error) {
    const cause = signal.aborted
      ? `it took over ${previewer.timeoutMs / 1000} s.`
      : cutMiddle(redact(messageOf(error)), MAX_SHOWN_CHARS);
    return {
      text: `The tool could not give a preview: ${cause}`,
      fault: error instanceof WorkspaceError ? cause : undefined,
    };
  }
}
