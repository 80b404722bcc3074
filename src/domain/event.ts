import { z } from 'zod';
import type { Approval } from './approval.js';
import type { Budget, Shortfall } from './budget.js';
import type { RunError } from './control.js';
import type { Mode } from './environment.js';
import { JsonObject } from './json.js';
import { Timestamp } from './scalars.js';
import type { Purpose, ShownStatus } from './step.js';
import type { ModelReply } from './transcript.js';
import type { WaitKind, WaitReason } from './wait.js';

/** Each event type, with its `data`. */
export interface EventData {
  'run.started': { agent: string; replay_of: string | null };
  'run.waiting': { waiting_for: WaitReason[] };
  'run.resumed': Record<string, never>;
  'run.completed': { output: unknown };
  'run.failed': { error: RunError };
  'run.cancelled': Record<string, never>;
  'model.started': { step: number; attempt: number; model: string; purpose: Purpose };
  'model.delta': { step: number; text: string };
  'model.completed': { step: number; stop: ModelReply['stop']; calls: number; cost_usd: number };
  'model.failed': { step: number; error: RunError; retry_in_ms: number | null };
  'tool.started': { step: number; attempt: number; tool: string };
  'agent.started': { step: number; run_id: string; agent: string };
  'tool.delta': { step: number; text: string };
  'tool.waiting': { step: number; tool: string; kind: WaitKind; until: string | null; detail: string | null };
  'tool.retrying': { step: number; tool: string; detail: string };
  'tool.completed': { step: number; tool: string; status: ShownStatus; preview: string };
  'approval.requested': Approval;
  'approval.decided': Approval;
  'approval.expired': Approval;
  'approval.cancelled': Approval;
  'context.compacted': { step: number; turns_dropped: number; summary: 'model' | 'plain' | 'none' };
  warning: { step: number; code: string; message: string };
  'plan.updated': { plan: unknown };
  'message.received': { preview: string };
  'mode.changed': { mode: Mode };
  'grant.withdrawn': { tool: string };
  'budget.exhausted': Shortfall;
  'budget.changed': { budget: Budget };
}
export type EventType = keyof EventData;
export type Emitted = { [Type in EventType]: { type: Type; data: EventData[Type] } }[EventType];

export const RunEvent = z.object({ id: z.int(), type: z.string(), at: Timestamp, data: JsonObject });
export type RunEvent = z.infer<typeof RunEvent>;

/** An event whose `type` tells what its `data` is. */
export type TypedEvent = Emitted & Pick<RunEvent, 'id' | 'at'>;
