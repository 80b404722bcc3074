import { formatSSEEvent } from '@a2a-js/sdk';
import { A2A_ERROR_CODE, VersionNotSupportedError, toJsonRpcError } from '@a2a-js/sdk/errors';
import { JsonRpcTransportHandler, ServerCallContext } from '@a2a-js/sdk/server';
import { streamFrames } from '../../api/runs/event-stream.js';
import { isJsonObject } from '../../domain/json.js';
import type { Exchange } from '../exchange.js';
import { A2A_VERSION } from './card.js';
import { asA2aError } from './errors.js';
import { handlerFor } from './handler.js';
import { requireSoundParams } from './params.js';

/** Answers one JSON-RPC request. `agent` is the one in the path, if there is one. */
export async function serveA2a(exchange: Exchange, agent: string | undefined): Promise<void> {
  const { reply, signal } = exchange;
  const { body } = reply.request;
  const id = (isJsonObject(body) ? body.id : null) ?? null;
  const failure = (error: unknown) => ({
    jsonrpc: '2.0',
    id,
    error: toJsonRpcError(asA2aError(error, reply)),
  });
  if (!isJsonObject(body) || body.jsonrpc !== '2.0' || typeof body.method !== 'string') {
    const message = 'Expected one JSON-RPC request: an object with "jsonrpc": "2.0" and a "method".';
    return reply.send({ jsonrpc: '2.0', id, error: { code: A2A_ERROR_CODE.INVALID_REQUEST, message } });
  }

  try {
    requireVersion(exchange);
    requireSoundParams(body.method, body.params);
    const transport = new JsonRpcTransportHandler(handlerFor(exchange, agent));
    const answer = await transport.handle(body, new ServerCallContext({ requestedVersion: A2A_VERSION }));
    if (!(Symbol.asyncIterator in answer)) return await reply.send(answer);
    // A request that is refused outright gets a plain answer, and no stream.
    const first = await answer.next();
    const frames = async function* () {
      try {
        if (!first.done) yield formatSSEEvent(first.value);
        for await (const event of answer) yield formatSSEEvent(event);
      } catch (error) {
        yield formatSSEEvent(failure(error));
      }
    };
    await streamFrames(reply, frames(), signal);
  } catch (error) {
    const answer = failure(error);
    await reply.send(answer);
  }
}

/** The specification reads a request that names no version as one of 0.3. */
function requireVersion({ reply: { request } }: Exchange): void {
  const inQuery = isJsonObject(request.query) ? request.query['A2A-Version'] : undefined;
  const version = request.headers['a2a-version'] ?? inQuery;
  if (typeof version !== 'string' || !`${version}.`.startsWith(`${A2A_VERSION}.`))
    throw new VersionNotSupportedError(
      `This server speaks only A2A ${A2A_VERSION}. Send the header "A2A-Version: ${A2A_VERSION}".`,
    );
}
