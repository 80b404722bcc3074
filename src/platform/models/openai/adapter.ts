// Speaks OpenAI's two protocols, and chooses between them for each call.
import type { APIPromise, OpenAI } from 'openai';
import { type JsonObject, isJsonObject } from '../../../domain/json.js';
import { type ByteLimit, type StreamReader, attempt, readEvents } from '../attempt.js';
import type { Adapter, Connection, ModelCall, ModelResult, ProtocolAdapter } from '../provider.js';
import type { ProviderSettings } from '../settings.js';
import { ChatReplyBuilder } from './chat-reply.js';
import { buildChatRequest } from './chat-request.js';
import { classify, createClient, errorInStream } from './client.js';
import { ResponsesReplyBuilder } from './responses-reply.js';
import { buildResponsesRequest } from './responses-request.js';

/** Any server that speaks OpenAI's Chat Completions. */
export const chat: ProtocolAdapter = {
  buildRequest: buildChatRequest,
  complete: (connection, call) =>
    stream(connection, call, new ChatReplyBuilder(call.model, connection.settings), (client) =>
      client.chat.completions.create(buildChatRequest(connection.settings, call), { signal: call.signal }),
    ),
};

/** OpenAI's Responses, with nothing stored at the provider. */
const responses: ProtocolAdapter = {
  buildRequest: buildResponsesRequest,
  complete: (connection, call) =>
    stream(connection, call, new ResponsesReplyBuilder(call.model), (client) =>
      client.responses.create(buildResponsesRequest(connection.settings, call), { signal: call.signal }),
    ),
};

function stream(
  connection: Connection,
  call: ModelCall,
  reader: StreamReader,
  send: (client: OpenAI) => APIPromise<AsyncIterable<unknown>>,
): Promise<ModelResult> {
  async function read(limitBytes: ByteLimit, take: (event: unknown) => void) {
    const response = await send(createClient(connection, limitBytes)).asResponse();
    let isDone = false;
    await readEvents(response, limitBytes, ({ data }) => {
      isDone ||= data.startsWith('[DONE]');
      if (isDone || data === '') return;
      const event: unknown = JSON.parse(data);
      if (isJsonObject(event) && event.error)
        throw errorInStream(event.error as JsonObject, response.headers);
      take(event);
    });
  }
  return attempt(connection, call, { read, reader, classify });
}

/** How OpenAI and Azure refuse, on Chat Completions, a request that Responses would take. */
const USE_RESPONSES = /function tools with reasoning|\bv1\/responses\b/i;

/** The models for which a server, such as Azure or a gateway, has answered so and then served Responses. */
const needResponses = new WeakMap<ProviderSettings, Set<string>>();

function adapterFor(settings: ProviderSettings, { model }: ModelCall): ProtocolAdapter {
  return settings.api === 'responses' || needResponses.get(settings)?.has(model.id) ? responses : chat;
}

export const buildRequest: ProtocolAdapter['buildRequest'] = (settings, call) =>
  adapterFor(settings, call).buildRequest(settings, call);

export const complete: Adapter = async (connection, call) => {
  const { settings } = connection;
  const adapter = adapterFor(settings, call);
  const first = await adapter.complete(connection, call);
  if (first.ok || first.partial || adapter === responses || !USE_RESPONSES.test(first.failure.message))
    return first;

  const second = await responses.complete(connection, call);
  if (second.ok || second.partial || second.failure.code !== 'model_not_found') {
    needResponses.set(settings, (needResponses.get(settings) ?? new Set<string>()).add(call.model.id));
    return second;
  }
  const message = `${first.failure.message} (${settings.base_url} does not serve Responses. Have it do so, or set "effort: none" on the model.)`;
  return { ...first, failure: { ...first.failure, message } };
};
