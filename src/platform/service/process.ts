import { createRequire } from 'node:module';
import { dirname } from 'node:path';

export const VERSION = (createRequire(import.meta.url)('perdure/package.json') as { version: string })
  .version;

export type ProcessRole = 'all' | 'api' | 'worker';

/** How this process was started. It is a class so that Nest can inject it by its type. */
export abstract class ThisProcess {
  abstract readonly role: ProcessRole;
  abstract readonly dataDir: string;
  abstract readonly env: NodeJS.ProcessEnv;
  /** Aborts when the service is told to stop. */
  abstract readonly stopping: AbortSignal;
  /** Where it serves the API, once it does. */
  url?: string;
}

/** Where this package is installed. Worker threads load their built files from there. */
export const PACKAGE_DIR = dirname(createRequire(import.meta.url).resolve('perdure/package.json'));
