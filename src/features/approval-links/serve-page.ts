import { readFile } from 'node:fs/promises';
import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import { PAGE_HEADERS } from '../../http/shared/page-headers.js';
import { ThisProcess } from '../../platform/service/process.js';

export const PAGE_PATH = 'decide';

const FILES = [
  [PAGE_PATH, 'decide.html', 'text/html'],
  ['decide.js', 'decide.js', 'text/javascript'],
  ['decide.css', 'decide.css', 'text/css'],
] as const;

/** The page is the same for every link. Its token comes after `#`, which a browser sends to no server. */
export function servePage(app: NestFastifyApplication): void {
  if (app.get(ThisProcess).role === 'worker') return;
  const fastify = app.getHttpAdapter().getInstance();
  for (const [path, file, type] of FILES)
    fastify.get(`/${path}`, { config: { isPublic: true } }, async (_request, reply) =>
      reply
        .headers({ ...PAGE_HEADERS, 'cache-control': 'no-cache' })
        .type(`${type}; charset=utf-8`)
        .send(await readFile(new URL(`page/${file}`, import.meta.url))),
    );
}
