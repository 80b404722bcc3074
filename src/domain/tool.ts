import type { z } from 'zod';
import type { Effect } from './definition.js';
import type { JsonObject } from './json.js';
import type { Redact } from './redaction.js';

/** What a tool is told about the call that it is making. Only an agent's `context_schema` makes sure of `Context`. */
export interface CallContext<Context = JsonObject> {
  /** Whose run it is. */
  tenant: string;
  runId: string;
  step: number;
  /** The same in every attempt at this call, and in a replay that takes it up. */
  idempotencyKey: string;
  /** The run's `context`, which the model never sees. */
  context: Context;
  /** Aborts on a timeout, a cancel or a shutdown. */
  signal: AbortSignal;
  /** The value of an entry under `secrets` in the config. */
  secret(name: string): string;
  /** Results are redacted anyway. Call this before cutting text, since half of a secret is not recognised. */
  redact: Redact;
  /** Adds a PNG, JPEG, GIF or WebP image to the result, for a model that takes images. */
  showImage(bytes: Uint8Array): void;
}

/** What a tool's `preview` is told. The call has not been made, and may never be. */
export type PreviewContext<Context = JsonObject> = Pick<
  CallContext<Context>,
  'tenant' | 'runId' | 'context' | 'signal' | 'secret'
>;

/** What a user's tool is given: the call, and a way to end it later. */
export interface DeferrableCall<Context = JsonObject> extends CallContext<Context> {
  /** A URL that stands for this one call and needs no key. A `POST` of `{ result }` or `{ error }` ends the call. */
  readonly callbackUrl: string;
  /**
   * Return this once the work is under way elsewhere. The call then waits for its callback, and holds nothing.
   * @example
   * await farm.render({ scene, notify: call.callbackUrl });
   * return call.defer();
   */
  defer(): Deferred;
}

/** What `call.defer()` returns. */
export interface Deferred {
  readonly deferred: true;
}

/** What Perdure's own kinds of tool get, beyond what a user's does. */
export interface OwnCall extends CallContext {
  /** Reads a reply, and stops once it is past `maxBytes`. A large one waits on disk until there is memory for it. */
  receive: (body: AsyncIterable<Uint8Array>, maxBytes: number) => Promise<Buffer>;
}

/** A tool of your own. Make one with `defineTool`. */
export interface Tool<Args = JsonObject, Context = JsonObject> {
  description: string;
  /** A Zod object, or a JSON Schema of one. Default: no arguments. */
  parameters?: z.ZodType<Args> | JsonObject;
  /** Default: `external`. */
  effect?: Exclude<Effect, 'workspace'>;
  requires_approval?: boolean;
  /** Such as `30s`. Default: `60s`, or `7d` if the tool is `deferred`. */
  timeout?: string;
  /** Makes `timeout` the limit on the wait for a callback. Without it, a call that defers waits for up to `7d`. */
  deferred?: boolean;
  /** How long a call is tried again while the tool is unavailable. Default: `30m`. */
  retry_for?: string;
  /** What happens after that: the run fails, or the model gets an error result. Default: `fail`. */
  on_unavailable?: 'fail' | 'tell_model';
  /** The keys of the run's context that an approver sees beside the arguments, such as `customer` or `customer.name`. */
  show?: string[];
  /**
   * Tells an approver what this call would do. It must change nothing, and has 5 seconds. If it fails, they are told so.
   * @example preview: async ({ order }) => `Refunds ${(await orders.get(order)).total} to the card on file.`
   */
  preview?(args: Args, call: PreviewContext<Context>): string | Promise<string>;
  /**
   * Text goes to the model as it is, and any other value as JSON. If an `external` tool throws anything but a
   * `ToolError`, its work may have been done, so a person is asked. For other tools, an error is an error result.
   */
  run(args: Args, call: DeferrableCall<Context>): unknown;
}

/**
 * Defines a tool, and infers the type of its arguments from `parameters`.
 * @example
 * export default defineTool({
 *   description: 'Count the words in a text',
 *   parameters: z.object({ text: z.string() }),
 *   effect: 'read',
 *   run: ({ text }) => text.match(/\S+/g)?.length ?? 0,
 * });
 */
export function defineTool<Args = JsonObject, Context = JsonObject>(
  tool: Tool<Args, Context>,
): Tool<Args, Context> {
  return tool;
}

/**
 * Thrown by a tool that knows that it has done nothing. The model reads the message, and may call the tool again.
 * @example if (amount > order.total) throw new ToolError('A refund cannot be more than the order.');
 */
export class ToolError extends Error {
  override readonly name = 'ToolError';
}

/**
 * Thrown by a tool that cannot tell whether its work was done. An `external` call then waits for a
 * person, and any other is tried again.
 * @example if (response.status === 504) throw new OutcomeUnknown('The bank did not answer in time.');
 */
export class OutcomeUnknown extends Error {
  override readonly name = 'OutcomeUnknown';
}

/**
 * Thrown by a tool whose service is down, if it has done nothing. The call is tried again for the tool's `retry_for`,
 * and the model sees none of that.
 * @example if (!pool.isConnected) throw new ToolUnavailable('The warehouse cannot be reached.');
 */
export class ToolUnavailable extends Error {
  override readonly name = 'ToolUnavailable';
  /** How long the service has asked to be left alone. */
  retryAfterMs?: number;
  /** The request may have been carried out all the same, as behind a gateway that timed out. */
  mayHaveArrived?: boolean;
}

/** The call certainly had no effect, and may work a moment later. */
export class NotCarriedOut extends Error {
  override readonly name = 'NotCarriedOut';
}

/** An error result that tells the model that the call may have had its effect all the same. */
export class FailedInDoubt extends Error {}
