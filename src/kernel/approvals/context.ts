// What an approver is shown beside a call's arguments. It is gathered and redacted once, when the approval is opened.
import type { ToolSpec } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { type Redact, redactData } from '../../domain/redaction.js';
import { cutMiddle } from '../../domain/text.js';
import type { TenantSecrets } from '../../platform/secrets/secrets.js';
import type { RunChange } from '../../platform/store/store.js';
import { type StepRow, unpack } from '../../platform/store/tables.js';
import { Snapshot } from '../../platform/workspace/snapshot.js';
import type { Config } from '../config/config.js';
import { contextOf } from '../journal/runs.js';
import { findStep } from '../journal/steps.js';
import type { Vault } from '../tenants/vault.js';
import type { PreviewedCall } from '../tools/toolbox.js';

const MAX_SAID_CHARS = 2000;
export const MAX_SHOWN_CHARS = 1000;
export const MAX_PREVIEW_CHARS = 20_000;

/** What it takes to judge a call and to ask about it. The vault is for redacting what an approver is shown. */
export interface Judging {
  config: Config;
  vault: Vault;
}

export interface Proposed extends Pick<PreviewedCall, 'arguments' | 'given'> {
  tool: ToolSpec;
}

export async function secretsOf({ db, run }: RunChange, { config, vault }: Judging): Promise<TenantSecrets> {
  return config.secrets.with(await vault.open(run.tenant, db));
}

export function filesOf({ blobs, run }: RunChange): Snapshot {
  return new Snapshot(blobs, unpack(run.workspace).tree);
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
