import { once } from 'node:events';
import { createRequire } from 'node:module';
import { Worker } from 'node:worker_threads';
import { messageOf } from '../../domain/text.js';

const TIME_LIMIT_MS = 30_000;
const HEAP_LIMIT_MB = 512;
/** A turn may fetch hundreds of pages at once, and each worker has a heap of its own. */
const MAX_WORKERS = 4;

/** jiti finds the module whether it has been compiled or not. */
const WORKER = `
  const { parentPort, workerData: { jiti, from, html, url } } = require('node:worker_threads');
  require(jiti).createJiti(from, { fsCache: false }).import('./markdown.js')
    .then(({ toMarkdown }) => parentPort.postMessage(toMarkdown(html, url)));
`;

let running = 0;
const waiting: (() => void)[] = [];

/** HTML to Markdown, off the event loop: a page can be written to keep a parser busy for hours. */
export async function convert(
  html: string,
  url: URL,
  signal: AbortSignal,
  limitMs = TIME_LIMIT_MS,
): Promise<string> {
  if (running < MAX_WORKERS) running++;
  else await new Promise<void>((resolve) => waiting.push(resolve));
  try {
    signal.throwIfAborted();
    return await inWorker(html, url, signal, limitMs);
  } finally {
    const next = waiting.shift();
    if (next) next();
    else running--;
  }
}

async function inWorker(html: string, url: URL, signal: AbortSignal, limitMs: number): Promise<string> {
  const from = import.meta.url;
  const worker = new Worker(WORKER, {
    eval: true,
    workerData: { jiti: createRequire(from).resolve('jiti'), from, html, url: url.href },
    env: {},
    execArgv: [],
    resourceLimits: { maxOldGenerationSizeMb: HEAP_LIMIT_MB },
  });
  const deadline = AbortSignal.timeout(limitMs);
  try {
    const [markdown] = (await once(worker, 'message', { signal: AbortSignal.any([signal, deadline]) })) as [
      string,
    ];
    return markdown;
  } catch (error) {
    signal.throwIfAborted();
    const cause = deadline.aborted ? `it took more than the limit of ${limitMs / 1000} s` : messageOf(error);
    throw new Error(
      `${url.href} could not be turned into Markdown: ${cause}. The browser tool may be able to read it.`,
    );
  } finally {
    // An error that comes after the deadline would otherwise end the process.
    await worker.on('error', () => undefined).terminate();
  }
}
