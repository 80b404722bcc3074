import { posix } from 'node:path';
import type { Containers } from './containers.js';
import { EngineRefusal } from './engine.js';
import type { Image } from './image.js';

/**
 * The full path of the interpreter, or of the virtualenv's, that `setting` names in the image. A bare
 * name would not do, as code can write to a folder on its own PATH.
 */
export async function findPythonInImage(
  containers: Containers,
  image: Image,
  setting = 'python3',
): Promise<string> {
  const candidates = setting.includes('/')
    ? [posix.resolve('/', setting, 'bin/python'), posix.resolve('/', setting)]
    : image.env.PATH.split(':').map((dir) => posix.resolve('/', dir, setting));

  // The API shows an image's files only through a container. This one is never started.
  const id = await containers.create({
    Image: image.id,
    Entrypoint: [setting],
    HostConfig: { NetworkMode: 'none' },
  });
  try {
    for (const path of candidates) {
      try {
        await containers.engine.do('HEAD', `/containers/${id}/archive`, { query: { path } });
        return path;
      } catch (error) {
        // Not always 404: a path that leads through a file is an internal error.
        if (!(error instanceof EngineRefusal)) throw error;
      }
    }
  } finally {
    await containers.remove(id);
  }
  throw new Error(`Python was not found in the image (${setting})`);
}
