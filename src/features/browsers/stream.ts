// Both chat protocols send one JSON object in each server-sent event.
import { HttpCode, applyDecorators } from '@nestjs/common';
import { ApiOkResponse, ApiOperation } from '@nestjs/swagger';
import { streamFrames } from '../../http/shared/streams.js';
import type { Exchange } from '../protocols/exchange.js';

/** Describes a route that answers with such a stream. */
export const Streams = (summary: string) =>
  applyDecorators(
    HttpCode(200),
    ApiOperation({ summary }),
    ApiOkResponse({
      description: 'The answer',
      content: { 'text/event-stream': { schema: { type: 'string' } } },
    }),
  );

export function streamJson(
  { reply, signal }: Exchange,
  objects: AsyncIterable<object>,
  { last }: { last?: string } = {},
): Promise<void> {
  async function* frames() {
    for await (const object of objects) yield `data: ${JSON.stringify(object)}\n\n`;
    if (last) yield `data: ${last}\n\n`;
  }
  return streamFrames(reply, frames(), signal);
}
