import type { z } from 'zod';
import type { Effect } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import type { Redact } from '../domain/redaction.js';

export interface CallContext {
  runId: string;
  step: number;
  /** The same in every attempt at this call, and in a replay that takes it up. */
  idempotencyKey: string;
  /** The run's `context`, which the model never sees. */
  context: JsonObject;
  /** Aborts on a timeout, a cancel or a shutdown. */
  signal: AbortSignal;
  /** The value of an entry under `secrets` in the config. */
  secret(name: string): string;
  /** Results are redacted anyway. Call this before cutting text, since half of a secret is not recognised. */
  redact: Redact;
  /** Adds a PNG, JPEG, GIF or WebP image to the result, for a model that takes images. */
  showImage(bytes: Uint8Array): void;
}

export interface Tool<Args = JsonObject> {
  description: string;
  /** A Zod object, or a JSON Schema of one. Default: no arguments. */
  parameters?: z.ZodType<Args> | JsonObject;
  /** Default: `external`. */
  effect?: Exclude<Effect, 'workspace'>;
  requires_approval?: boolean;
  /** Such as `30s`. Default: `60s`. */
  timeout?: string;
  /** Text goes to the model as it is, and any other value as JSON. A thrown error is an error result. */
  run(args: Args, call: CallContext): unknown;
}

export function defineTool<Args = JsonObject>(tool: Tool<Args>): Tool<Args> {
  return tool;
}

/**
 * Thrown by a tool that cannot tell whether its work was done. An `external` call then waits for a
 * person, and any other is tried again.
 */
export class OutcomeUnknown extends Error {
  override readonly name = 'OutcomeUnknown';
}
