// Records the result of a call that a rehearsal does not make. The operator's middleware sees it like any other.
import type { Effect, ToolSpec } from '../../domain/definition.js';
import type { Rehearsed } from '../../domain/rehearsal.js';
import type { Accepted } from '../../domain/tool-schema.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, pack, unpack } from '../../platform/store/tables.js';
import type { Judging } from '../approvals/ask.js';
import { deniedFor, describeWithheld, originOf } from '../config/hooks.js';
import { contextOf } from '../journal/runs.js';
import { type ToolResult as Result, copyResult, recordResult } from '../journal/steps.js';
import type { RunAuthority } from '../policy/authority.js';
import { adoptState } from '../threads/state.js';

export type StandIn = { isHeld?: boolean } &
  /** With `takesFiles`, the run gets the files as that step of the original left them. */
  (
    | { step: StepRow; takesFiles: boolean }
    /** With a `counterpart`, the text comes of that call of the original. */
    | { status: 'completed' | 'failed'; text: string; counterpart?: string }
  );

interface Unmade extends Accepted {
  row: StepRow;
  authority: RunAuthority;
  tool: ToolSpec;
  effect: Effect;
  standIn: StandIn;
  note: Rehearsed;
  counterpart: string | null;
}

/** What the hooks have made of a call: nothing, a denial, or another text. */
type Hooked = undefined | { denial: string } | { text: string };

/** Returns whether a real run would have let the call out. */
export async function finishUnmade(change: RunChange, judging: Judging, call: Unmade): Promise<boolean> {
  const { row, standIn, note } = call;
  const recorded = 'step' in standIn ? standIn.step : undefined;
  const result: Result = 'step' in standIn ? resultOf(standIn.step) : standIn;
  const counterpart = ('counterpart' in standIn && standIn.counterpart) || call.counterpart;
  const columnsOf = (noted: Rehearsed) => ({ counterpart, rehearsed: pack(noted) });
  // A call that a person has refused, or that a person answers, never comes before the hooks.
  const skipsHooks = result.status === 'denied' || call.tool.asks === 'question';
  const hooked = skipsHooks ? undefined : await throughHooks(change, judging, call, result);
  if (hooked && 'denial' in hooked) {
    const text = `Not run: ${hooked.denial}`;
    await recordResult(change, row, { status: 'denied', text }, columnsOf({ verdict: 'deny', reason: text }));
    return false;
  }

  const columns = columnsOf({ ...note, isHeld: standIn.isHeld });
  const workspace = ('step' in standIn && standIn.takesFiles && unpack(standIn.step.workspace)) || undefined;
  if (recorded?.state) await adoptState(change, row.step, recorded.state);
  if (recorded && !hooked) await copyResult(change, row, recorded, { ...columns, workspace });
  else await recordResult(change, row, { ...result, ...hooked, workspace }, columns);
  return result.status === 'completed';
}

function resultOf({ status, result, images }: StepRow): Result {
  return {
    status: status as Result['status'],
    text: unpack(result) ?? '',
    images: unpack(images) ?? undefined,
  };
}

async function throughHooks(
  change: RunChange,
  judging: Judging,
  call: Unmade,
  result: Result,
): Promise<Hooked> {
  const { config, vault } = judging;
  if (!config.hooks.seesTools) return undefined;
  const { db, tx, run } = change;
  const { row, authority: definition, tool, effect, standIn } = call;
  const origin = originOf({ run, definition, step: row.step, context: await contextOf(db, run.id) });
  const request = { ...origin, tool: tool.name, effect, arguments: call.arguments };
  const { redact } = config.secrets.with(await vault.open(run.tenant, db));

  return tx.outside(`hooks ${row.step}`, async (): Promise<Hooked> => {
    const passage = await config.hooks.beforeTool(request).catch(deniedFor);
    if (typeof passage === 'string') return { denial: redact(passage) };
    const { answer, after } = passage;
    // A held call has no result for a hook to read.
    if (answer === undefined && !('step' in standIn)) return undefined;
    const isError = answer === undefined && result.status !== 'completed';
    const response = { text: answer ?? result.text, isError, hasImages: Boolean(result.images) };
    // A text that some hook has rewritten already must not be rewritten twice.
    const mayRewrite = answer !== undefined || ('step' in standIn && standIn.step.is_verbatim === 1);
    const text = await after(response).then(
      (vetted) => (mayRewrite ? redact(vetted) : result.text),
      (error: unknown) => describeWithheld(!isError, redact(deniedFor(error))),
    );
    return text === result.text ? undefined : { text };
  });
}
