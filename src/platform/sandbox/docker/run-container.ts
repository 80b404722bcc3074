import { Transform } from 'node:stream';
import { cutMiddle, messageOf } from '../../../domain/text.js';
import type { Supervisor } from '../isolation.js';
import type { DockerClient } from './client.js';

/** A container that lives exactly as long as our connection to its streams. */
export async function runContainer(client: DockerClient, config: object): Promise<Supervisor> {
  const id = await client.create(config);
  // We attach before the container starts, as there is no log from which to read what we missed.
  const socket = await client.attach(id).catch(async (cause: unknown) => {
    await client.remove(id).catch(() => undefined);
    const reason = (await refusalToStart(client, config).catch(() => undefined)) ?? cause;
    throw new Error(`the container's streams could not be attached (${messageOf(reason)})`, { cause });
  });

  let errors = '';
  const note = (text: string) => (errors = cutMiddle(errors + text, 4000));
  const output = splitFrames((data) => note(data.toString()));
  socket.pipe(output, { end: false });
  const kill = () => void socket.destroy();
  socket.on('error', kill).once('end', kill);
  const removed = new Promise((resolve) => socket.once('close', resolve)).then(() => {
    output.end();
    return client.remove(id);
  });
  const ended = removed.then(
    () => errors,
    (error: unknown) => note(`\nIts container could not be removed: ${messageOf(error)}`),
  );

  try {
    await client.do('POST', `/containers/${id}/start`);
  } catch (error) {
    kill();
    await ended;
    throw error;
  }

  const whilePaused = sharedPause(async (isPaused) => {
    try {
      await client.do('POST', `/containers/${id}/${isPaused ? 'pause' : 'unpause'}`);
    } catch {
      // Most likely it has ended. If not, ending it keeps its code still as well as a pause would.
      kill();
      await (isPaused ? removed : ended);
    }
  });
  return { input: socket, output, ended, kill, whilePaused };
}

/**
 * Podman sets a container up as it is attached. A refused attach has no reason, but a refused start does.
 * It takes a second container, since the engine may already have removed the first.
 */
async function refusalToStart(client: DockerClient, config: object): Promise<unknown> {
  const id = await client.create(config);
  const refusal = await client.do('POST', `/containers/${id}/start`).catch((error: unknown) => error);
  await client.remove(id).catch(() => undefined);
  return refusal;
}

/** Work that overlaps shares one pause, which lasts until the last of it is done. */
function sharedPause(setPaused: (isPaused: boolean) => Promise<void>): Supervisor['whilePaused'] {
  let holders = 0;
  let lastChange = Promise.resolve();
  const change = (isPaused: boolean) => {
    const apply = () => setPaused(isPaused);
    return (lastChange = lastChange.then(apply, apply));
  };
  return async (work) => {
    try {
      await (holders++ === 0 ? change(true) : lastChange);
      return await work();
    } finally {
      if (--holders === 0) await change(false);
    }
  };
}

const HEADER_BYTES = 8;
const STDOUT = 1;

/**
 * Takes apart the stream of an attached container, and passes on its standard output. A frame is a
 * byte that names the stream, three unused, four of length, and the data.
 */
export function splitFrames(onErrorOutput: (data: Buffer) => void): Transform {
  let header = Buffer.alloc(0);
  let stream = STDOUT;
  let remaining = 0;
  return new Transform({
    transform(chunk: Buffer, _, done) {
      while (chunk.length > 0) {
        const part = chunk.subarray(0, remaining || HEADER_BYTES - header.length);
        chunk = chunk.subarray(part.length);
        if (remaining > 0) {
          remaining -= part.length;
          if (stream === STDOUT) this.push(part);
          else onErrorOutput(part);
        } else if ((header = Buffer.concat([header, part])).length === HEADER_BYTES) {
          stream = header.readUInt8(0);
          remaining = header.readUInt32BE(4);
          header = Buffer.alloc(0);
        }
      }
      done();
    },
  });
}
