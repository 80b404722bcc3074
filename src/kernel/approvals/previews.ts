// Runs the code with which a tool tells an approver what a call would do.
import { once } from 'node:events';
import type { ToolSpec } from '../../domain/definition.js';
import { cutMiddle, messageOf } from '../../domain/text.js';
import type { RunChange } from '../../platform/store/store.js';
import { WorkspaceError } from '../../platform/workspace/paths.js';
import type { Config } from '../config/config.js';
import { definitionOf } from '../journal/definitions.js';
import { contextOf } from '../journal/runs.js';
import type { Preview, PreviewedCall, Previewer } from '../tools/toolbox.js';
import {
  type Judging,
  MAX_PREVIEW_CHARS,
  MAX_SHOWN_CHARS,
  type Proposed,
  filesOf,
  secretsOf,
} from './context.js';

const MAX_DIFF_CHARS = 200_000;

/** With `fault`, the call fails and nobody is asked. */
export type Previewed = Preview & { fault?: string };

export function previewerOf({ tools }: Config, tool: ToolSpec): Previewer | undefined {
  return tools.sourceOf(tool).previewerOf?.(tool);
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
    const text = `The tool could not give a preview: ${cause}`;
    if (error instanceof WorkspaceError) return { text, fault: cause };
    if (!previewer.isRequired) return { text };
    return {
      text,
      fault: `The call was not made, because its approver could not be shown what it would do: ${cause}`,
    };
  }
}
