import { z } from 'zod';
import { BudgetChange } from './budget.js';
import { Mode } from './environment.js';
import { JsonObject, isJsonObject } from './json.js';
import { PageLimit, Timestamp, idOf } from './scalars.js';
import { RunStatus } from './status.js';
import { WaitReason } from './wait.js';
import type { Upload } from './workspace.js';

export const OnBusy = z.enum(['enqueue', 'reject', 'interrupt']);
export type OnBusy = z.infer<typeof OnBusy>;

/** What a run brings to its thread when its turn comes. */
export interface Entry {
  uploads: Upload[];
  mode?: Mode;
}

export const Thread = z.object({
  id: z.string(),
  title: z.string().nullable().describe('The start of its first run’s input'),
  runs: z.int(),
  newest: z
    .object({
      id: z.string(),
      agent: z.string(),
      status: RunStatus,
      waiting_for: z.array(WaitReason),
      created_at: Timestamp,
      model: z.string().nullable().describe('Null if it took the agent’s'),
      budget: BudgetChange.describe('The limits that it was submitted with'),
      has_context: z.boolean(),
    })
    .nullable()
    .describe('Its newest run, with the settings that a submission with `chat` would take from it'),
  latest_run_id: z.string().nullable().describe('The latest run that has had its turn'),
  queued_run_ids: z.array(z.string()).describe('The runs that wait for theirs, in order'),
  forked_from: z.string().nullable().describe('The run after which it was forked'),
  mode: Mode.nullable(),
  state: JsonObject,
  state_version: z.int(),
  created_at: Timestamp,
});
export type Thread = z.infer<typeof Thread>;

export const ThreadQuery = z.strictObject({
  chat: z.stringbool().optional().describe('Only chats, the one that was last written to first'),
  limit: PageLimit,
  cursor: z.union([idOf('thr'), idOf('run')], 'expected a page’s `next_cursor`').optional(),
});
export type ThreadQuery = z.infer<typeof ThreadQuery>;

export const NewThread = z.strictObject({ state: JsonObject.default({}) });

export const ForkRequest = z.strictObject({
  run_id: idOf('run').optional().describe('The last run that the fork shares. Default: the latest'),
});

export const StateChange = z.strictObject({
  state: JsonObject,
  if_version: z.int().min(0).optional().describe('Refuses the change if `state_version` is another by now'),
});
export type StateChange = z.infer<typeof StateChange>;

export const ThreadMessage = z.object({
  role: z.enum(['user', 'assistant']),
  run_id: z.string(),
  text: z.string(),
});
export type ThreadMessage = z.infer<typeof ThreadMessage>;

/** JSON Merge Patch (RFC 7396): objects merge, null removes a key, and anything else replaces. */
export function mergePatch(target: unknown, patch: JsonObject): JsonObject {
  const merged = new Map(Object.entries(isJsonObject(target) ? target : {}));
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) merged.delete(key);
    else merged.set(key, isJsonObject(value) ? mergePatch(merged.get(key), value) : value);
  }
  return Object.fromEntries(merged);
}
