import type { FastifyInstance } from 'fastify';
import { charsetOf, decodeText } from '../domain/decode.js';
import { parseJson } from '../domain/json.js';
import { Refusal } from '../domain/refusal.js';
import { messageOf } from '../domain/text.js';
import { InexactNumber } from '../domain/numbers.js';

export const MAX_BODY_BYTES = 8 * 1024 * 1024;

/** Whatever its Content-Type says, since `curl -d` calls JSON a form. An empty body is `{}`. */
export function readBodiesAsJson(fastify: FastifyInstance): void {
  fastify.removeAllContentTypeParsers();
  fastify.addContentTypeParser('*', { parseAs: 'buffer' }, (request, body: Buffer, done) => {
    if (request.routeOptions.config.isSigned) return done(null, body);
    let value: unknown;
    try {
      value = parseJson(decodeText(body, 'it', charsetOf(request.headers['content-type'])) || '{}');
    } catch (error) {
      if (error instanceof InexactNumber)
        return done(new Refusal('invalid_request', `In the body, ${error.message}.`));
      return done(new Refusal('unreadable_request', `The body is not JSON: ${messageOf(error)}`));
    }
    done(null, value);
  });
}
