import { readFile } from 'node:fs/promises';
import type { FastifyInstance, FastifyReply } from 'fastify';
import { Refusal } from '../domain/refusal.js';
import { PAGE_HEADERS } from './shared/page-headers.js';

const BUILT = new URL('../../console/', import.meta.url);
const ASSET_TYPES = new Map([
  ['js', 'text/javascript'],
  ['css', 'text/css'],
  ['svg', 'image/svg+xml'],
]);

export function serveConsole(fastify: FastifyInstance): void {
  const open = { config: { isPublic: true } };
  fastify.get('/', open, (_request, reply) => send(reply, 'index.html', 'text/html', 'no-cache'));
  fastify.get<{ Params: { name: string } }>('/assets/:name', open, ({ params: { name } }, reply) => {
    const type = ASSET_TYPES.get(/^[\w-]+\.(\w+)$/.exec(name)?.[1] ?? '');
    // Each name holds a hash of the content.
    return type ? send(reply, `assets/${name}`, type, 'max-age=31536000, immutable') : missing();
  });
}

async function send(reply: FastifyReply, path: string, type: string, caching: string): Promise<void> {
  const content = await readFile(new URL(path, BUILT)).catch(missing);
  await reply
    .headers({ ...PAGE_HEADERS, 'cache-control': caching })
    .type(`${type}; charset=utf-8`)
    .send(content);
}

function missing(): never {
  throw new Refusal('not_found', 'The console has no such file.');
}
