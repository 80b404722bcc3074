import { attempt } from '../attempt.js';
import type { Adapter } from '../provider.js';
import { exchange } from './client.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

export { buildRequest };

/** Any server that speaks OpenAI's Chat Completions. */
export const complete: Adapter = (connection, call) => {
  const stream = exchange(connection, new ReplyBuilder(call.model, connection.settings), (client) =>
    client.chat.completions.create(buildRequest(connection.settings, call), { signal: call.signal }),
  );
  return attempt(connection, call, stream);
};
