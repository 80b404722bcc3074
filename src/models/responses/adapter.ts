import { attempt } from '../openai/attempt.js';
import type { Adapter } from '../provider.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

/** OpenAI's Responses, with nothing stored at the provider. */
export const complete: Adapter = (connection, call) =>
  attempt(connection, call, new ReplyBuilder(call.model), (client) =>
    client.responses.create(buildRequest(connection.settings, call), { signal: call.signal }),
  );
