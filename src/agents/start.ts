import type { Config } from '../config/config.js';
import type { RunInput } from '../domain/control.js';
import { isDirected } from '../domain/definition.js';
import { modeOf } from '../runs/authority.js';
import { createRun } from '../runs/create.js';
import { definitionOf, workflowInputOf } from '../runs/definitions.js';
import { addMessage, messagesOf } from '../runs/messages.js';
import { copyHistory } from '../runs/replay-copy.js';
import { planReplay } from '../runs/replay-plan.js';
import type { RunChange } from '../store/run-change.js';
import { pack, unpack } from '../store/stored.js';
import type { StepRow } from '../store/tables.js';
import { createThread } from '../threads/lifecycle.js';
import { stateAt } from '../threads/state.js';
import type { Assignment } from './assign.js';

/** Stores a sub-agent's run, in the commit that ties it to its step. The parent's workflow then starts it. */
export async function startChild(
  parent: RunChange,
  config: Config,
  row: StepRow,
  { task, replays, ...frozen }: Assignment,
): Promise<RunInput> {
  const { db, tx, run } = parent;
  const plan = replays && (await planReplay(db, replays, undefined));
  const thread = await createThread(db, run.tenant, {
    mode: modeOf(parent),
    parentThreadId: run.thread_id,
    state: replays && plan && (await stateAt(db, replays.id, plan.resumesAt)),
  });
  const child = await createRun(tx, config, {
    ...frozen,
    thread,
    parent,
    metadata: {},
    submitters: [],
    replayOf: replays?.id,
  });
  const workspace = pack({ tree: unpack(run.workspace).tree, volatile: [] });
  child.update({ in_line: 0, base_workspace: workspace, workspace });

  const [input, ...later] = isDirected(await definitionOf(db, run)) ? await messagesOf(db, run.id) : [];
  if (replays && plan) await copyHistory(child, replays, plan);
  else await addMessage(child, 'input', task, unpack(input?.images ?? null) ?? []);
  // A directed run has no model of its own to read what it was sent.
  const known = new Set(later.length > 0 ? (await messagesOf(db, child.run.id)).map(({ text }) => text) : []);
  for (const { kind, text } of later) if (!known.has(text)) await addMessage(child, kind, unpack(text));

  parent.emit('agent.started', { step: row.step, run_id: child.run.id, agent: child.run.agent });
  return workflowInputOf(db, child.run);
}
