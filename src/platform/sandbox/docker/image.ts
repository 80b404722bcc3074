import { posix } from 'node:path';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { messageOf } from '../../../domain/text.js';
import { SYSTEM_PATH } from '../isolation.js';
import { type DockerClient, DockerRefusal, isNotFound, parseOrNothing } from './client.js';

const Inspected = z.object({
  Id: z.string(),
  Config: z.object({ Env: z.array(z.string()).nullish() }).nullish(),
});
const PullFailure = z.union([
  z.object({ errorDetail: z.object({ message: z.string() }) }).transform((line) => line.errorDetail.message),
  z.object({ error: z.string() }).transform((line) => line.error),
]);

export interface Image {
  id: string;
  env: Record<string, string> & { PATH: string };
}

/** Pulls the image only if the engine lacks it. */
export async function ensureImage(client: DockerClient, name: string): Promise<Image> {
  try {
    return await inspect(client, name);
  } catch (error) {
    if (!isNotFound(error)) throw error;
  }
  await pull(client, name).catch((error: unknown) => {
    throw new Error(`the image ${name} could not be pulled: ${messageOf(error)}`, { cause: error });
  });
  return inspect(client, name);
}

async function inspect(client: DockerClient, name: string): Promise<Image> {
  const path = name.split('/').map(encodeURIComponent).join('/');
  const { Id, Config } = await client.read(Inspected, 'GET', `/images/${path}/json`);
  const variables = (Config?.Env ?? []).map((entry) => {
    const [variable = '', ...value] = entry.split('=');
    return [variable, value.join('=')] as const;
  });
  return { id: Id, env: { PATH: SYSTEM_PATH, ...Object.fromEntries(variables) } };
}

async function pull(client: DockerClient, name: string): Promise<void> {
  // Given neither a tag nor a digest, the engine would pull every tag there is.
  const fromImage = /:[^/]+$/.test(name) ? name : `${name}:latest`;
  const progress = await client.open('POST', '/images/create', { query: { fromImage } });
  // The status is sent before the work is done, so a failure comes as a line of the progress.
  let failure: string | undefined;
  for await (const line of createInterface(progress))
    failure ??= PullFailure.safeParse(parseOrNothing(line)).data;
  if (failure !== undefined) throw new Error(failure);
}

/**
 * The full path of the interpreter, or of the virtualenv's, that `setting` names in the image. A bare
 * name would not do, as code can write to a folder on its own PATH.
 */
export async function findPythonInImage(
  client: DockerClient,
  image: Image,
  setting = 'python3',
): Promise<string> {
  const candidates = setting.includes('/')
    ? [posix.resolve('/', setting, 'bin/python'), posix.resolve('/', setting)]
    : image.env.PATH.split(':').map((dir) => posix.resolve('/', dir, setting));

  // The API shows an image's files only through a container. This one is never started.
  const id = await client.create({
    Image: image.id,
    Entrypoint: [setting],
    HostConfig: { NetworkMode: 'none' },
  });
  try {
    for (const path of candidates) {
      try {
        await client.do('HEAD', `/containers/${id}/archive`, { query: { path } });
        return path;
      } catch (error) {
        // The status is not always 404: a path that leads through a file gives an internal error.
        if (!(error instanceof DockerRefusal)) throw error;
      }
    }
  } finally {
    await client.remove(id);
  }
  throw new Error(`Python was not found in the image (${setting})`);
}
