// An app's side of the protocol, whatever carries the requests.
import {
  type Answer,
  type CallReply,
  type CallRequest,
  type CheckReply,
  OwnEffect,
  type PreviewReply,
  type PreviewRequest,
} from '../../domain/app-protocol.js';
import { type JsonObject, isJsonObject } from '../../domain/json.js';
import { type Redact, redactor } from '../../domain/redaction.js';
import { knownNames, messageOf } from '../../domain/text.js';
import {
  type DeferrableCall,
  type PreviewContext,
  type Tool,
  ToolError,
  type ToolUnavailable,
} from '../../domain/tool.js';
import { ArgumentsChanged, isZod, parseArguments, toJsonText, valuesFor } from '../../domain/tool-schema.js';
import type { Agent } from './agent.js';
import { describeApp } from './describe.js';
import { withinTimeLimit } from './time-limit.js';

type AnyTool = Tool<unknown>;

/** Throws if an agent or a tool is not valid. */
export function answerFor(agents: Record<string, Agent>, tools: Record<string, AnyTool>): Answer {
  const description = describeApp(agents, tools);
  const byName = new Map(Object.entries(tools));
  return async (request, signal) => {
    if (request.type === 'describe') return description;
    const tool = byName.get(request.tool);
    if (!tool) return { outcome: 'outdated', message: `It has no tool "${request.tool}".` };
    if (request.type === 'preview') return previewCall(tool, request, signal);
    return request.type === 'check' ? checkCall(tool, request.arguments) : makeCall(tool, request, signal);
  };
}

async function checkCall({ parameters }: AnyTool, args: JsonObject): Promise<CheckReply> {
  if (!parameters || !isZod(parameters)) return { outcome: 'valid', arguments: args };
  try {
    const parsed = await withinTimeLimit(() => parseArguments(parameters, args));
    return parsed.ok
      ? { outcome: 'valid', arguments: parsed.value }
      : { outcome: 'invalid', errors: parsed.errors };
  } catch (error) {
    // A refinement may throw too.
    return { outcome: 'invalid', errors: [{ field: '', message: messageOf(error) }] };
  }
}

async function previewCall(
  tool: AnyTool,
  request: PreviewRequest,
  signal: AbortSignal,
): Promise<PreviewReply> {
  if (!tool.preview) return { outcome: 'outdated', message: `"${request.tool}" no longer has one.` };
  try {
    const text = await tool.preview(await valuesOf(tool, request), contextOf(request, signal));
    return { outcome: 'preview', text: await textOf(text) };
  } catch (error) {
    const reply = replyToError(error);
    return { outcome: 'error', message: 'message' in reply ? reply.message : 'Its schema has changed.' };
  }
}

async function valuesOf({ parameters }: AnyTool, request: PreviewRequest | CallRequest): Promise<unknown> {
  return parameters && isZod(parameters) ? valuesFor(parameters, request) : request.arguments;
}

async function makeCall(tool: AnyTool, request: CallRequest, signal: AbortSignal): Promise<CallReply> {
  if (isStricter(tool, request))
    return { outcome: 'outdated', message: `"${request.tool}" is stricter than when the call was judged.` };
  const made = { images: [] as string[], isDeferred: false };
  try {
    const result = await tool.run(await valuesOf(tool, request), callOf(request, signal, made));
    if (made.isDeferred) return { outcome: 'deferred' };
    return { outcome: 'result', text: await textOf(result), images: made.images };
  } catch (error) {
    return replyToError(error);
  }
}

/** The tool's work is done by now, so no BigInt or cycle in its result may turn that into an error. */
async function textOf(result: unknown): Promise<string> {
  if (typeof result === 'string') return result;
  // JSON would make `{}` of these two.
  if (result instanceof Error) return String(result);
  if (result instanceof Response) return (result.ok ? '' : `HTTP ${result.status}: `) + (await result.text());
  return toJsonText(result) ?? '';
}

/** A new version may have been deployed since the service last read the description. */
function isStricter({ effect = 'external', requires_approval }: AnyTool, judged: CallRequest): boolean {
  return (
    OwnEffect.options.indexOf(effect) > OwnEffect.options.indexOf(judged.effect) ||
    (requires_approval === true && !judged.requires_approval)
  );
}

function contextOf(request: PreviewRequest | CallRequest, signal: AbortSignal): PreviewContext {
  const secrets = new Map(Object.entries(request.secrets));
  return {
    tenant: request.tenant,
    runId: request.run_id,
    context: request.context,
    signal,
    secret(name) {
      const found = secrets.get(name) ?? { error: `no secret named "${name}" ${knownNames(secrets.keys())}` };
      if ('error' in found) throw new Error(found.error);
      return found.value;
    },
  };
}

function callOf(
  request: CallRequest,
  signal: AbortSignal,
  made: { images: string[]; isDeferred: boolean },
): DeferrableCall {
  let redact: Redact | undefined;
  return {
    ...contextOf(request, signal),
    step: request.step,
    idempotencyKey: request.idempotency_key,
    redact(text, options) {
      redact ??= redactor(
        Object.values(request.secrets).flatMap((each) => ('value' in each ? each.value : [])),
      );
      return redact(text, options);
    },
    showImage: (bytes) => void made.images.push(Buffer.from(bytes).toString('base64')),
    get callbackUrl() {
      if (request.callback_url) return request.callback_url;
      throw new ToolError('This call cannot be made: a callback needs `public_url` in the service’s config.');
    },
    defer() {
      made.isDeferred = true;
      return { deferred: true };
    },
  };
}

/** Errors are told apart by name, since a tool may have its own copy of the classes. */
export function replyToError(error: unknown): CallReply {
  if (error instanceof ArgumentsChanged) return { outcome: 'changed' };
  // Some libraries throw plain objects.
  const isPlain = isJsonObject(error) && !('stack' in error);
  const message = isPlain ? (toJsonText(error) ?? '') : messageOf(error);
  const { name, retryAfterMs, mayHaveArrived } = (error ?? {}) as Partial<
    Omit<ToolUnavailable, 'name'> & Error
  >;
  if (name === 'ToolError') return { outcome: 'refused', message };
  if (name === 'OutcomeUnknown') return { outcome: 'unknown', message };
  if (name !== 'ToolUnavailable') return { outcome: 'error', message };
  return { outcome: 'unavailable', message, retry_after_ms: retryAfterMs, may_have_arrived: mayHaveArrived };
}
