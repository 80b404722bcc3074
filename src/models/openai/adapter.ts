import type { Adapter } from '../provider.js';
import { attempt } from './attempt.js';
import { ReplyBuilder } from './reply-builder.js';
import { buildRequest } from './request.js';

/** Any server that speaks OpenAI's Chat Completions. */
export const complete: Adapter = (connection, call) =>
  attempt(connection, call, new ReplyBuilder(call.model, connection.settings), (client) =>
    client.chat.completions.create(buildRequest(connection.settings, call), { signal: call.signal }),
  );
