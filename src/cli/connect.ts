import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { type Command, type CommandOptions, Option } from 'commander';
import { findAddress } from '../app/address.js';
import { defaultConfigPath } from '../app/config/file.js';
import { decodeFile } from '../domain/decode.js';
import { Perdure } from '../sdk/client/index.js';
import { type Launched, launchService } from './launch.js';
import { note } from './terminal/output.js';
import { configOption, dataOption } from './options.js';

export interface Target {
  url?: string;
  data: string;
  config?: string;
  /** The option that gave `config`, if it is not `--config`. */
  configFlag?: string;
  model?: string;
  detach?: boolean;
  /** Whether the command may create the data folder. */
  mayCreate?: boolean;
}

export interface Connection {
  client: Perdure;
  /** Whether the service was started for this command, and stops with it. */
  isEmbedded: boolean;
}

/** A command that talks to a service. `config` names the config of a service that it has to start. */
export function connecting(
  parent: Command,
  name: string,
  { config = configOption(), ...settings }: CommandOptions & { config?: Option } = {},
): Command {
  const group = 'Which service:';
  return parent
    .command(name, settings)
    .addOption(
      new Option('--url <url>', 'its address, with its key in PERDURE_API_KEY')
        .env('PERDURE_URL')
        .helpGroup(group),
    )
    .addOption(dataOption().helpGroup(group))
    .addOption(config.helpGroup(group));
}

/** Connects to the service at `--url`, or to the one on the data folder, which it starts if need be. */
export async function withService<T>(
  target: Target,
  work: (connection: Connection) => Promise<T>,
): Promise<T> {
  if (target.url) return work({ client: await remoteClient(target.url), isEmbedded: false });
  const dataDir = resolve(target.data);
  if (!target.mayCreate && !existsSync(dataDir))
    throw new Error(
      `There is no data folder at ${dataDir}. Give --data, or the service's address as --url or PERDURE_URL.`,
    );

  let own: Launched | undefined;
  const locate = async () => ((await findAddress(dataDir)) ?? (own = await embed(target, dataDir))).url;
  try {
    const first = await locate();
    if (!own && target.config)
      note(
        `${target.configFlag ?? '--config'} is not used: a service already runs on ${target.data}.`,
        'yellow',
      );
    let current = Promise.resolve(first);
    // Another command's service stops with that command, and this one then carries on in its own.
    const send: typeof fetch = async (url, init) => {
      const asked = current;
      const route = (url as string).slice(first.length);
      return fetch((await asked) + route, init).catch(async (error: unknown) => {
        if (init?.signal?.aborted) throw error;
        if (current === asked) current = locate();
        if ((await current) === (await asked)) throw error;
        if (init?.method !== 'GET' && causeOf(error) !== 'ECONNREFUSED') throw error;
        return fetch((await current) + route, init);
      });
    };
    const key = process.env.PERDURE_API_KEY?.trim() || (await keyIn(dataDir));
    return await work({
      client: new Perdure({ url: first, key, fetch: send }),
      isEmbedded: Boolean(own) && !target.detach,
    });
  } finally {
    if (own && target.detach)
      note(`A service now runs in the background. To stop it: kill ${own.pid}`, 'dim');
    else await own?.stop();
  }
}

function embed({ config, model, data, detach }: Target, dataDir: string): Promise<Launched> {
  note(`No service runs on ${data}, so one is started${detach ? '' : ' for this command'}…`, 'dim');
  // With no config, this is what makes the agent "default".
  const makesAgent = model && !config && !defaultConfigPath();
  const args = [...(config ? ['--config', config] : []), ...(makesAgent ? ['--model', model] : [])];
  return launchService({
    dataDir,
    args,
    env: process.env,
    outlivesParent: detach,
    onProgress: (line) => note(line, 'dim'),
  });
}

function keyIn(dataDir: string): Promise<string> {
  const file = join(dataDir, 'api-key');
  return readFile(file).then(
    (bytes) => decodeFile(bytes, file).trim(),
    () => Promise.reject(new Error(`${dataDir} holds no key. Set PERDURE_API_KEY to the service's.`)),
  );
}

export async function remoteClient(url: string): Promise<Perdure> {
  if (!/^https?:\/\/./i.test(url))
    throw new Error(`--url: expected an address such as http://127.0.0.1:7860, and not "${url}".`);
  const key = process.env.PERDURE_API_KEY?.trim();
  if (!key) throw new Error(`Set PERDURE_API_KEY to a key of ${url}.`);
  // Loaded late, so that commands to a local service start quickly.
  (await import('../platform/net/dispatcher.js')).proxyGlobalFetch();
  const send: typeof fetch = (...args) =>
    fetch(...args).catch((error: unknown) => {
      throw new Error(`Cannot reach ${url}: ${causeOf(error)}`, { cause: error });
    });
  return new Perdure({ url, key, fetch: send });
}

/** fetch says only "fetch failed". */
function causeOf(error: unknown): string {
  const { cause = error } = error as Error;
  return (cause as NodeJS.ErrnoException).code ?? (cause as Error).message;
}

export async function chooseAgent(client: Perdure, named: string | undefined): Promise<string> {
  if (named) return named;
  const agents = (await client.agents()).filter(({ source }) => source === 'config').map(({ name }) => name);
  const [only, ...others] = agents.includes('default') ? ['default'] : agents;
  if (only === undefined || others.length > 0)
    throw new Error(`Choose an agent with --agent (known: ${agents.join(', ')}).`);
  return only;
}
