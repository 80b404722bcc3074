import Anthropic, { APIError } from '@anthropic-ai/sdk';
import { z } from 'zod';
import { type JsonObject, isJsonObject, parseKeepingDigits } from '../../../domain/json.js';
import { messageOf } from '../../../domain/text.js';
import {
  type ByteLimit,
  ONE_QUIET_ATTEMPT,
  attempt,
  meteredFetch,
  requireJson,
  readEvents,
} from '../attempt.js';
import { identifyClaude, mergeFields, withThinking } from '../blocks/claude.js';
import {
  type Part,
  beganUnthinking,
  cacheBoundaries,
  nonBlank,
  toConversation,
} from '../blocks/conversation.js';
import { enforceable, toWireTool } from '../blocks/schemas.js';
import {
  type Adapter,
  type Connection,
  type ModelCall,
  type ModelFailure,
  classifyError,
  permanent,
} from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { ReplyBuilder } from './reply-builder.js';

/** These come as a 400 or a 429, which would otherwise mean a bad request or a wait. */
const SPENT_CREDIT =
  /billing_error|spend_limit_reached|credit balance is too low|reached your specified .*usage limits/i;
const OVERFLOW = /request_too_large|request_json_values_limit|exceed context limit/i;

const ErrorBody = z.object({
  type: z.string().catch(''),
  message: z.string().catch(''),
  /** llama.cpp puts the status here. */
  code: z.int().min(400).max(599).optional().catch(undefined),
});

/** An error inside a stream has no status of its own, so its type gives one. */
const STATUS_BY_TYPE = new Map([
  ['authentication_error', 401],
  ['permission_error', 403],
  ['not_found_error', 404],
]);

/** Any server that speaks Anthropic's Messages. */
export const complete: Adapter = (connection, call) =>
  attempt(connection, call, {
    read: (limitBytes, take) => requireJson(read(connection, call, limitBytes, take)),
    reader: new ReplyBuilder(call),
    classify,
  });

/** The request failed before the SDK tried to send it. */
class UnsentError extends Error {}

function createClient({ settings, apiKey, redirect }: Connection, limitBytes: ByteLimit): Anthropic {
  // The SDK adds these to every request, though they may be meant for another host.
  const ambientHeaders = process.env.ANTHROPIC_CUSTOM_HEADERS?.match(/^[^:\n]+(?=:)/gm) ?? [];
  // The SDK sends the key as a bearer token, and some other servers read only the older header.
  const isElsewhere = new URL(settings.base_url).hostname !== 'api.anthropic.com';
  return new Anthropic({
    ...ONE_QUIET_ATTEMPT,
    // The SDK adds the /v1.
    baseURL: settings.base_url.replace(/\/v1$/, ''),
    // With no key, the SDK would look for one in ANTHROPIC_* variables and in profiles on disk.
    apiKey: apiKey || 'none',
    webhookKey: null,
    defaultHeaders: {
      ...Object.fromEntries(ambientHeaders.map((name) => [name.trim(), null])),
      'anthropic-version': '2023-06-01',
      authorization: apiKey ? `Bearer ${apiKey}` : null,
      'x-api-key': apiKey && isElsewhere ? apiKey : null,
    },
    streamIdleTimeout: null,
    openTelemetry: false,
    fetch: meteredFetch(limitBytes, { redirect }),
  });
}

async function send(connection: Connection, call: ModelCall, limitBytes: ByteLimit): Promise<Response> {
  try {
    const request = buildRequest(connection.settings, call);
    return await createClient(connection, limitBytes)
      .messages.create(request, { signal: call.signal })
      .asResponse();
  } catch (error) {
    throw error instanceof APIError
      ? error
      : new UnsentError(`The request could not be made: ${messageOf(error)}`);
  }
}

async function read(
  connection: Connection,
  call: ModelCall,
  limitBytes: ByteLimit,
  take: (event: unknown) => void,
) {
  const response = await send(connection, call, limitBytes);
  // Pings are passed on too, as they may be all that comes during thinking.
  await readEvents(response, limitBytes, ({ event: name, data }) => {
    // Some gateways close with OpenAI's marker.
    if (!data || data === '[DONE]') return;
    const event = name === 'error' && !data.startsWith('{') ? { message: data } : parseKeepingDigits(data);
    if (name === 'error' || (isJsonObject(event) && event.error)) {
      throw new APIError(undefined, event as object, undefined, response.headers);
    }
    take(event);
  });
}

function classify(thrown: unknown): ModelFailure | undefined {
  if (thrown instanceof UnsentError) return permanent('provider_rejected', thrown.message);
  if (!(thrown instanceof APIError)) return undefined;
  const error = thrown as APIError;
  if (error.status === undefined && error.error === undefined) return undefined;
  const body = ErrorBody.safeParse(
    isJsonObject(error.error) ? (error.error.error ?? error.error) : undefined,
  ).data;
  const status = error.status ?? body?.code ?? STATUS_BY_TYPE.get(body?.type ?? '');
  const labels = `${body?.type ?? ''} ${error.errorCode ?? ''}`;
  const message = body?.message ? `${status ?? ''} ${body.message}`.trim() : error.message;

  const said = `${labels} ${message}`;
  if (SPENT_CREDIT.test(said)) return permanent('provider_quota', message);
  if (status === 413 || OVERFLOW.test(said)) return permanent('context_overflow', message);
  return classifyError({ status, labels, message, headers: error.headers });
}

export function buildRequest(
  settings: ProviderSettings,
  call: ModelCall,
): Anthropic.MessageCreateParamsStreaming {
  const { model, prompt, maxOutputTokens } = call;
  const conversation = toConversation('anthropic', call);
  const cached = (blocks: JsonObject[]) =>
    settings.prompt_cache && blocks.length > 0
      ? blocks.with(-1, { ...blocks.at(-1), cache_control: { type: 'ephemeral' } })
      : blocks;

  const boundaries = cacheBoundaries(conversation);
  const messages = conversation.map((message) => {
    const blocks = message.parts.map((part) => toBlock(part, call));
    return { role: message.role, content: boundaries.includes(message) ? cached(blocks) : blocks };
  });
  const system = nonBlank(prompt.instructions).map((part) => toBlock(part, call));
  const tools: JsonObject[] = [
    ...prompt.tools.map(toWireTool).map(({ schema, ...tool }) => ({ ...tool, input_schema: schema })),
    // These are the provider's own tools, such as web search.
    ...(Array.isArray(model.params.tools) ? (model.params.tools as JsonObject[]) : []),
  ];

  const takesSchema = (identifyClaude(model.id)?.version ?? Infinity) >= 4.5;
  const schema = takesSchema ? enforceable(prompt.outputSchema) : undefined;
  const fields = mergeFields(model.params, {
    output_config: schema && { format: { type: 'json_schema', schema } },
  });
  const request: JsonObject = {
    ...withThinking(fields, {
      modelId: model.id,
      effort: model.effort,
      maxOutputTokens,
      beganUnthinking: beganUnthinking(conversation),
    }),
    model: model.id,
    max_tokens: maxOutputTokens,
    // Tools precede the instructions in the prefix, so one marker covers both for every run of the agent.
    ...(tools.length > 0 && { tools: system.length > 0 ? tools : cached(tools) }),
    ...(system.length > 0 && { system: cached(system) }),
    messages,
    stream: true,
  };
  // Blocks and params that the SDK does not know must pass through.
  return request as unknown as Anthropic.MessageCreateParamsStreaming;
}

function toBlock(part: Part, call: ModelCall): JsonObject {
  switch (part.kind) {
    case 'text':
      return { ...part.fields, type: 'text', text: part.text };
    case 'image':
      return {
        type: 'image',
        source: { type: 'base64', media_type: part.image.media_type, data: call.imageData(part.image) },
      };
    case 'call':
      return { ...part.fields, type: 'tool_use', id: part.id, name: part.name, input: part.input };
    case 'result':
      return {
        type: 'tool_result',
        tool_use_id: part.id,
        content: part.content.map((inner) => toBlock(inner, call)),
        ...(part.isError && { is_error: true }),
      };
    case 'thinking':
    case 'other':
      return part.block;
  }
}
