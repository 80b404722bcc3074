import { messageOf } from '../../../domain/text.js';
import { ParserThreads } from '../../../platform/programs/threads.js';

const TIME_LIMIT_MS = 30_000;

const threads = new ParserThreads<{ html: string; url: string }, string>({
  file: 'dist/src/features/web/fetch/markdown.js',
  name: 'toMarkdown',
  // A turn may fetch hundreds of pages at once.
  maxThreads: 4,
  heapMb: 512,
});

/** Turns HTML into Markdown off the event loop. */
export async function convert(html: string, url: URL, signal: AbortSignal, limitMs = TIME_LIMIT_MS) {
  try {
    return await threads.run({ html, url: url.href }, signal, limitMs);
  } catch (error) {
    signal.throwIfAborted();
    throw new Error(
      `${url.href} could not be turned into Markdown: ${messageOf(error)}. The browser tool may be able to read it.`,
    );
  }
}
