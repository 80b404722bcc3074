import { constants, existsSync } from 'node:fs';
import { access, statfs } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { pino } from 'pino';
import { DEMO_PROVIDER } from '../../config/built-ins.js';
import type { Config } from '../../config/config.js';
import { loadConfig } from '../../config/load.js';
import { modelWarnings } from '../../config/model-warnings.js';
import { probeModels } from '../../config/providers.js';
import { messageOf } from '../../domain/text.js';
import type { ProbeResult } from '../../models/probe.js';
import { describeProxy } from '../../net/proxy-settings.js';
import { SandboxSettings } from '../../sandbox/settings.js';
import { openEngine } from '../../store/store.js';
import { Wakeups } from '../../store/wakeups.js';
import { findTemporal } from '../../temporal/binary.js';
import { checkTemporal } from '../../temporal/link.js';
import { describeMissing, findChromium } from '../../web/browser/find-chromium.js';
import { findAddress } from '../address.js';
import { remoteClient } from '../commands/connect.js';
import { EXIT } from '../commands/options.js';
import { withScratchWorkspaces } from '../scratch-workspaces.js';
import { note, print } from '../terminal/output.js';
import { type Finding, checkPrices, checkProbe, checkWindows } from './model-checks.js';

export interface DoctorOptions {
  config?: string;
  data: string;
  url?: string;
  callModels?: boolean;
}

/** Returns what is well, or what is worth a warning. Throws what is wrong. */
type Check = () => Promise<Finding> | Finding;

const LOW_DISK_BYTES = 2 ** 30;

async function report(title: string, check: Check): Promise<void> {
  const line = (mark: string, text: string) =>
    `${mark} ${title.padEnd(12)}${text.replaceAll('\n', `\n${' '.repeat(14)}`)}`;
  try {
    const found = await check();
    if (typeof found === 'string') print(line('✓', found));
    else print(line('!', found.warning), 'yellow');
  } catch (error) {
    print(line('✗', messageOf(error)), 'red');
    process.exitCode = EXIT.failed;
  }
}

export async function doctor({ config: path, data, url, callModels }: DoctorOptions): Promise<void> {
  const { env } = process;
  await report('Proxy', () => describeProxy(env) ?? 'none is set');
  if (url) return checkRemote(url, callModels);
  const dataDir = resolve(data);
  let config: Config | undefined;
  await report('Config', async () => {
    config = await loadConfig({ path, dataDir, env, needsCredentials: true, servesApi: true });
    const agents = [...config.file.agents].map(([name, { model }]) => `${name} on ${model}`).join(', ');
    if (config.file.agents.get('demo')?.model === 'demo/scripted')
      return { warning: 'No model is set, so there is only the scripted demo. `perdure init` sets one.' };
    return `${config.path ?? 'none'}: ${agents}${callModels ? '' : '. Add --call-models to try the models.'}`;
  });
  if (config) await reportModels(config, callModels);
  await report('Data', () => checkFolder(dataDir));
  if (env.DATABASE_URL) await report('Database', () => checkDatabase(env.DATABASE_URL ?? ''));
  await report('Temporal', async () => {
    if (!env.TEMPORAL_ADDRESS) return findTemporal({ env, progress: (line) => note(line, 'dim') });
    await checkTemporal(env);
    return `${env.TEMPORAL_ADDRESS} answers`;
  });

  const agents = [...(config?.file.agents.keys() ?? [])].flatMap(
    (name) => config?.freeze(name, {}).definition ?? [],
  );
  const tools = agents.flatMap((agent) => agent.tools);
  await report('Sandbox', async () => {
    const settings = config?.file.sandbox ?? SandboxSettings.parse({});
    const problem = await withScratchWorkspaces(settings, (workspaces) => workspaces.probe());
    if (problem && tools.some(({ workspace }) => workspace === 'runs_code')) throw new Error(problem);
    return problem
      ? { warning: `No agent runs code, and none could. ${problem}` }
      : `${settings.backend} starts`;
  });
  const settings = config && { web: config.file.web, env };
  if (settings && tools.some(({ name }) => name === 'browser'))
    await report(
      'Browser',
      () => findChromium(settings) ?? Promise.reject(new Error(describeMissing(settings))),
    );
  const address = await findAddress(dataDir);
  await report('Service', () =>
    address ? checkReady(address.url) : 'none runs on this data folder; `perdure serve` starts one',
  );
}

async function reportModels(config: Config, callModels = false): Promise<void> {
  await report('Prices', () => checkPrices(config));
  for (const warning of modelWarnings(config)) await report('Model', () => ({ warning }));
  for (const name of config.file.agents.keys()) {
    const { definition } = config.freeze(name, {});
    if (definition.model.provider !== DEMO_PROVIDER)
      await report('Window', () => checkWindows(config, definition));
  }
  for (const probe of callModels ? await probeModels(config, undefined) : [])
    await report('Call', () => checkProbe(probe));
}

async function checkFolder(dataDir: string): Promise<Finding> {
  let nearest = dataDir;
  while (!existsSync(nearest)) nearest = dirname(nearest);
  await access(nearest, constants.W_OK).catch(() =>
    Promise.reject(new Error(`${nearest} cannot be written. Give another --data.`)),
  );
  const { bavail, bsize } = await statfs(nearest);
  const room = `${dataDir}, with ${((bavail * bsize) / 2 ** 30).toFixed(1)} GB free`;
  return bavail * bsize < LOW_DISK_BYTES ? { warning: room } : room;
}

async function checkDatabase(postgresUrl: string): Promise<string> {
  await (await openEngine({ postgresUrl }, new Wakeups(), pino({ level: 'silent' }))).close();
  return 'PostgreSQL answers';
}

async function checkReady(url: string): Promise<string> {
  const reply = await fetch(`${url}/readyz`);
  if (!reply.ok)
    throw new Error(`${url} is not ready: ${((await reply.json()) as { detail?: string }).detail}`);
  return `${url} is ready`;
}

async function checkRemote(url: string, callModels = false): Promise<void> {
  const client = await remoteClient(url);
  let isAdmin = false;
  await report('Key', async () => {
    const { key, tenant, roles } = await client.identity();
    isAdmin = roles.includes('admin');
    return `"${key}" of the tenant "${tenant}" (${roles.join(', ')})`;
  });
  await report('Service', () => checkReady(client.url));
  if (!isAdmin) return;
  const system = await client.request<{
    config: { error: string | null };
    sandbox: { problem: string | null };
  }>('GET', '/v1/system');
  const unless = (fault: string | null) => () =>
    fault ? Promise.reject(new Error(fault)) : 'no fault is reported';
  await report('Config', unless(system.config.error));
  await report('Sandbox', unless(system.sandbox.problem));
  if (!callModels) return;
  const probes = await client.request<{ data: ProbeResult[] }>('POST', '/v1/providers/probe', { body: {} });
  for (const probe of probes.data) await report('Call', () => checkProbe(probe));
}
