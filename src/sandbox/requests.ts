import type { Duplex } from 'node:stream';

const MAX_REQUEST_CHARS = 8 * 1024 * 1024;

/** Answers one line from the command. `signal` aborts if the command ends first. If it throws, the command is killed. */
export type Answerer = (line: string, signal: AbortSignal) => Promise<object>;

/** One line in, one line out, until the command closes its end. It sends nothing while it waits. */
export async function serveRequests(
  channel: Duplex,
  answer: (line: string) => Promise<object>,
): Promise<void> {
  let line = '';
  for await (const chunk of channel.setEncoding('utf8') as AsyncIterable<string>) {
    if (line.length <= MAX_REQUEST_CHARS) line += chunk;
    if (!chunk.endsWith('\n')) continue;
    const reply =
      line.length > MAX_REQUEST_CHARS
        ? { error: 'The arguments may take at most 8 MiB as JSON.' }
        : await answer(line);
    line = '';
    channel.write(`${JSON.stringify(reply)}\n`);
  }
}
