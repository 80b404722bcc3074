import { join } from 'node:path';
import { Semaphore } from 'async-mutex';
import { Piscina } from 'piscina';
import { messageOf } from '../../../domain/text.js';
import { PACKAGE_DIR } from '../../../platform/service/process.js';

const TIME_LIMIT_MS = 30_000;
const HEAP_LIMIT_MB = 512;
/** A turn may fetch hundreds of pages at once, and each worker has a heap of its own. */
const MAX_WORKERS = 4;
const WORKER = { filename: join(PACKAGE_DIR, 'dist/src/features/web/fetch/markdown.js'), name: 'toMarkdown' };

const pool = new Piscina({
  minThreads: 0,
  maxThreads: MAX_WORKERS,
  resourceLimits: { maxOldGenerationSizeMb: HEAP_LIMIT_MB },
  recordTiming: false,
  env: {},
  execArgv: [],
});
// An error that comes after the deadline would otherwise end the process.
pool.on('error', () => undefined);
/** Pages queue here and not in the pool, so that their wait does not count against the time limit. */
const slots = new Semaphore(MAX_WORKERS);

/** Turns HTML into Markdown off the event loop: a page can be written to keep a parser busy for hours. */
export function convert(html: string, url: URL, signal: AbortSignal, limitMs = TIME_LIMIT_MS) {
  return slots.runExclusive(async () => {
    const deadline = AbortSignal.timeout(limitMs);
    try {
      const options = { ...WORKER, signal: AbortSignal.any([signal, deadline]) };
      return (await pool.run({ html, url: url.href }, options)) as string;
    } catch (error) {
      signal.throwIfAborted();
      const why = deadline.aborted ? `it took more than the limit of ${limitMs / 1000} s` : messageOf(error);
      throw new Error(
        `${url.href} could not be turned into Markdown: ${why}. The browser tool may be able to read it.`,
      );
    }
  });
}
