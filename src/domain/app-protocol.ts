// What the service and an app say to each other. docs/reference/app-protocol.md describes it for other languages.
import { z } from 'zod';
import { JsonObject } from './json.js';
import { Duration, Name, durationMs } from './scalars.js';
import { OutageSettings, WaitTimeout } from './wait.js';

export const PROTOCOL_VERSION = 1;
/** Frameworks parse `application/json` before a handler sees it, and the signature needs the bytes as they came. */
export const REQUEST_TYPE = 'application/vnd.perdure+json';
export const MAX_MESSAGE_BYTES = 32 * 1024 * 1024;

/** From the loosest to the strictest. */
export const OwnEffect = z.enum(['read', 'idempotent', 'external']);

export const CallTimeout = Duration.refine((text) => durationMs(text) <= 24 * 3_600_000, 'at most 24h');

/** What the operator says of any tool of their own. */
export const DeclaredTraits = z
  .strictObject({
    description: z.string().min(1).describe('What the tool does, for the model to read'),
    effect: OwnEffect.optional().describe(
      'What a call changes. `read` changes nothing, `idempotent` is safe to repeat, and `external` is not. Default: `external`',
    ),
    requires_approval: z
      .boolean()
      .optional()
      .describe('Whether every call needs approval, under every policy. Default: `false`'),
    show: z
      .array(z.string().min(1))
      .max(32)
      .optional()
      .describe('The names of bound values that an approver is shown'),
    deferred: z
      .boolean()
      .optional()
      .describe('Whether the result comes later, as a request to a callback URL. Default: `false`'),
    timeout: WaitTimeout.optional().describe(
      'How long a call may take, at most `24h`. For a deferred tool, how long its callback may take. Default: `60s`, or `7d` if deferred',
    ),
    ...OutageSettings.shape,
  })
  .refine(({ deferred, timeout = '60s' }) => deferred === true || CallTimeout.safeParse(timeout).success, {
    path: ['timeout'],
    error: 'at most 24h, unless the tool is `deferred`',
  });

export const ToolDescription = DeclaredTraits.extend({
  parameters: JsonObject.optional(),
  /** The app has a schema that says more than `parameters` can, so it is asked to check each call. */
  checks: z.boolean().optional(),
  /** The app is asked for a preview of each call that is put to a person. */
  previews: z.boolean().optional(),
});
export type ToolDescription = z.infer<typeof ToolDescription>;

export const AppDescription = z.strictObject({
  agents: z.record(Name, JsonObject).default({}),
  tools: z.record(Name, ToolDescription).default({}),
});
export type AppDescription = z.infer<typeof AppDescription>;

const version = z.literal(PROTOCOL_VERSION);

const CheckRequest = z.object({ version, type: z.literal('check'), tool: z.string(), arguments: JsonObject });
export type CheckRequest = z.infer<typeof CheckRequest>;

const CallRequest = z.object({
  version,
  type: z.literal('call'),
  tool: z.string(),
  arguments: JsonObject,
  given: JsonObject.optional(),
  /** How the tool was declared when the call was judged. */
  effect: OwnEffect,
  requires_approval: z.boolean(),
  tenant: z.string(),
  run_id: z.string(),
  step: z.int(),
  idempotency_key: z.string(),
  context: JsonObject,
  secrets: z.record(z.string(), z.union([z.object({ value: z.string() }), z.object({ error: z.string() })])),
  callback_url: z.string().optional(),
});
export type CallRequest = z.infer<typeof CallRequest>;

const PreviewRequest = CallRequest.pick({
  version: true,
  tool: true,
  arguments: true,
  given: true,
  tenant: true,
  run_id: true,
  context: true,
  secrets: true,
}).extend({ type: z.literal('preview') });
export type PreviewRequest = z.infer<typeof PreviewRequest>;

/** It drops keys that it does not know, so that a newer service can add some. */
export const AppRequest = z.discriminatedUnion('type', [
  z.object({ version, type: z.literal('describe') }),
  CheckRequest,
  PreviewRequest,
  CallRequest,
]);
export type AppRequest = z.infer<typeof AppRequest>;

const message = z.string();
/** The app no longer has the tool as the service knows it, and has done nothing. */
const Outdated = z.object({ outcome: z.literal('outdated'), message });

export const CheckReply = z.discriminatedUnion('outcome', [
  z.object({ outcome: z.literal('valid'), arguments: JsonObject }),
  z.object({
    outcome: z.literal('invalid'),
    errors: z.array(z.object({ field: z.string(), message })).min(1),
  }),
  Outdated,
]);
export type CheckReply = z.infer<typeof CheckReply>;

export const PreviewReply = z.discriminatedUnion('outcome', [
  z.object({ outcome: z.literal('preview'), text: z.string() }),
  z.object({ outcome: z.literal('error'), message }),
  Outdated,
]);
export type PreviewReply = z.infer<typeof PreviewReply>;

export const CallReply = z.discriminatedUnion('outcome', [
  z.object({ outcome: z.literal('result'), text: z.string(), images: z.array(z.string()).nullish() }),
  z.object({ outcome: z.literal('deferred') }),
  z.object({ outcome: z.literal('refused'), message }),
  z.object({
    outcome: z.literal('unavailable'),
    message,
    retry_after_ms: z.number().min(0).nullish(),
    may_have_arrived: z.boolean().nullish(),
  }),
  z.object({ outcome: z.literal('unknown'), message }),
  z.object({ outcome: z.literal('error'), message }),
  z.object({ outcome: z.literal('changed') }),
  Outdated,
]);
export type CallReply = z.infer<typeof CallReply>;

/** Answers one request. `signal` aborts when the service stops waiting. */
export type Answer = (request: AppRequest, signal: AbortSignal) => Promise<unknown>;
