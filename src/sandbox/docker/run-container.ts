import { cutMiddle, messageOf } from '../../domain/text.js';
import type { Enclosure } from '../isolation.js';
import type { Containers } from './containers.js';
import { splitFrames } from './frames.js';
import { sharedPause } from './pause.js';

type Running = Required<Pick<Enclosure, 'input' | 'output' | 'ended' | 'kill' | 'whilePaused'>>;

const ALL_STREAMS = { stream: 'true', stdin: 'true', stdout: 'true', stderr: 'true' };

/** A container that lives exactly as long as our connection to its streams. */
export async function runContainer(containers: Containers, config: object): Promise<Running> {
  const { engine } = containers;
  const id = await containers.create(config);
  // Attached before it starts: there is no log from which to read what we missed.
  const socket = await engine
    .hijack(`/containers/${id}/attach`, ALL_STREAMS)
    .catch(async (error: unknown) => {
      await containers.remove(id).catch(() => undefined);
      const reason = (await refusalToStart(containers, config).catch(() => undefined)) ?? error;
      throw new Error(`the container's streams could not be attached (${messageOf(reason)})`, {
        cause: error,
      });
    });

  let errors = '';
  const note = (text: string) => (errors = cutMiddle(errors + text, 4000));
  const output = socket.pipe(
    splitFrames((data) => note(data.toString())),
    { end: false },
  );
  const kill = () => void socket.destroy();
  socket.on('error', kill).once('end', kill);
  const removed = new Promise((resolve) => socket.once('close', resolve)).then(() => {
    output.end();
    return containers.remove(id);
  });
  const ended = removed.then(
    () => errors,
    (error: unknown) => note(`\nIts container could not be removed: ${messageOf(error)}`),
  );

  try {
    await engine.do('POST', `/containers/${id}/start`);
  } catch (error) {
    kill();
    await ended;
    throw error;
  }

  const whilePaused = sharedPause(async (isPaused) => {
    try {
      await engine.do('POST', `/containers/${id}/${isPaused ? 'pause' : 'unpause'}`);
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
async function refusalToStart(containers: Containers, config: object): Promise<unknown> {
  const id = await containers.create(config);
  const refusal = await containers.engine
    .do('POST', `/containers/${id}/start`)
    .catch((error: unknown) => error);
  await containers.remove(id).catch(() => undefined);
  return refusal;
}
