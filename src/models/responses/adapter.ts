import { attempt } from '../attempt.js';
import { exchange } from '../openai/client.js';
import type { Adapter } from '../provider.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

export { buildRequest };

/** OpenAI's Responses, with nothing stored at the provider. */
export const complete: Adapter = (connection, call) => {
  const stream = exchange(connection, new ReplyBuilder(call.model), (client) =>
    client.responses.create(buildRequest(connection.settings, call), { signal: call.signal }),
  );
  return attempt(connection, call, stream);
};
