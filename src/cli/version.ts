import { createRequire } from 'node:module';

export const VERSION = (createRequire(import.meta.url)('perdure/package.json') as { version: string })
  .version;
