import { createInterface } from 'node:readline';
import { z } from 'zod';
import { messageOf } from '../../domain/text.js';
import { SYSTEM_PATH } from '../host-python.js';
import { type Engine, isRefusal, parseOrNothing } from './engine.js';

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
export async function ensureImage(engine: Engine, name: string): Promise<Image> {
  try {
    return await inspect(engine, name);
  } catch (error) {
    if (!isRefusal(error, 404)) throw error;
  }
  await pull(engine, name).catch((error: unknown) => {
    throw new Error(`the image ${name} could not be pulled: ${messageOf(error)}`, { cause: error });
  });
  return inspect(engine, name);
}

async function inspect(engine: Engine, name: string): Promise<Image> {
  const path = name.split('/').map(encodeURIComponent).join('/');
  const { Id, Config } = await engine.read(Inspected, 'GET', `/images/${path}/json`);
  const variables = (Config?.Env ?? []).map((entry) => {
    const [variable = '', ...value] = entry.split('=');
    return [variable, value.join('=')] as const;
  });
  return { id: Id, env: { PATH: SYSTEM_PATH, ...Object.fromEntries(variables) } };
}

async function pull(engine: Engine, name: string): Promise<void> {
  // Given neither a tag nor a digest, the engine would pull every tag there is.
  const fromImage = /:[^/]+$/.test(name) ? name : `${name}:latest`;
  const progress = await engine.open('POST', '/images/create', { query: { fromImage } });
  // The status is sent before the work is done, so a failure comes as a line of the progress.
  let failure: string | undefined;
  for await (const line of createInterface(progress))
    failure ??= PullFailure.safeParse(parseOrNothing(line)).data;
  if (failure !== undefined) throw new Error(failure);
}
