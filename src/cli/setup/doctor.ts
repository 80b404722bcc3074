import { constants, existsSync } from 'node:fs';
import { access, statfs } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { pino } from 'pino';
import { findAddress } from '../../app/address.js';
import type { LoadedConfig } from '../../app/config/config.js';
import { loadConfig } from '../../app/config/load.js';
import { modelWarnings } from '../../app/config/model-warnings.js';
import type { AgentDefinition } from '../../domain/definition.js';
import { messageOf } from '../../domain/text.js';
import { DEMO_PROVIDER } from '../../features/demo/feature.js';
import { chromiumOf, describeMissing } from '../../features/web/browser/find-chromium.js';
import { type Config, planCall } from '../../kernel/index.js';
import type { Models } from '../../platform/models/directory.js';
import { type ProbeResult, probeModels } from '../../platform/models/listing.js';
import { cureForSmallWindow, fitsWindow } from '../../platform/models/local-window.js';
import { describeProxy } from '../../platform/net/proxy-settings.js';
import { SandboxSettings } from '../../platform/sandbox/settings.js';
import { openEngine } from '../../platform/store/store.js';
import { Wakeups } from '../../platform/store/wakeups.js';
import { findTemporal } from '../../platform/temporal/binary.js';
import { checkTemporal } from '../../platform/temporal/link.js';
import { count, duration, usd } from '../../sdk/client/format.js';
import { remoteClient } from '../connect.js';
import { EXIT } from '../options.js';
import { withScratchWorkspaces } from '../scratch-workspaces.js';
import { note, print } from '../terminal/output.js';

const DAY_MS = 24 * 3_600_000;
/** New models come out about this often. */
const STALE_AFTER_DAYS = 30;
/** Ollama must load a model before it can say, which takes a while for a large one. */
const WINDOW_TIMEOUT_MS = 120_000;

export interface DoctorOptions {
  config?: string;
  data: string;
  url?: string;
  callModels?: boolean;
}

/** A check returns good news or a warning, and throws if something is wrong. */
type Finding = string | { warning: string };

const LOW_DISK_BYTES = 2 ** 30;

async function report(title: string, check: () => Promise<Finding> | Finding): Promise<void> {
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
  let config: LoadedConfig | undefined;
  await report('Config', async () => {
    config = await loadConfig({ path, dataDir, env, needsCredentials: true, servesApi: true });
    config.close();
    if (config.problems.length > 0) return { warning: config.problems.join('\n') };
    const agents = [...config.agents].map(([name, { model }]) => `${name} on ${model}`).join(', ');
    if (config.agents.get('demo')?.model === 'demo/scripted')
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

  const agents = [...(config?.agents.keys() ?? [])].flatMap(
    (name) => config?.define(name, {}).definition ?? [],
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
  const loaded = config;
  if (loaded && tools.some(({ name }) => name === 'browser'))
    await report('Browser', () => chromiumOf(loaded) ?? Promise.reject(new Error(describeMissing(loaded))));
  const address = await findAddress(dataDir);
  await report('Service', () =>
    address ? checkReady(address.url) : 'none runs on this data folder; `perdure serve` starts one',
  );
}

async function reportModels(config: Config, callModels = false): Promise<void> {
  await report('Prices', () => checkPrices(config.models));
  for (const warning of modelWarnings(config)) await report('Model', () => ({ warning }));
  for (const name of config.agents.keys()) {
    const { definition } = config.define(name, {});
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

export function checkPrices({ catalogue }: Pick<Models, 'catalogue'>, now = Date.now()): Finding {
  const days = Math.max(0, Math.floor((now - Date.parse(catalogue.date)) / DAY_MS));
  const age = `from ${catalogue.date}, ${count(days, 'day')} old`;
  return days > STALE_AFTER_DAYS ? { warning: `${age}. \`perdure models update\` fetches the newest.` } : age;
}

/** Checks that an agent's first request, with a short task, fits the window of its model and fallbacks. */
async function checkWindows(config: Config, agent: AgentDefinition): Promise<Finding> {
  const lines: string[] = [];
  let isDoubtful = false;
  for (const model of [agent.model, ...agent.fallbacks]) {
    const served = await config.models
      .provider(model.provider)
      .servedWindow?.(model.id, AbortSignal.timeout(WINDOW_TIMEOUT_MS));
    const window = served ?? model.context_window;
    const history = { transcript: [{ role: 'user' as const, text: 'Say hello.', isTask: true }] };
    const call = planCall(agent, { ...model, context_window: null }, history, {}, []);
    const tokens = Math.ceil(call.likelyInputTokens);
    const needs = `${agent.name} starts with about ${count(tokens, 'token')}, not counting skills or servers' tools`;
    const has = `${model.name} has ${window === null ? 'an unknown window' : `a window of ${window.toLocaleString('en')}`}`;
    const settings = config.models.connectionOf(model.provider);
    const cure =
      (served && settings && cureForSmallWindow(settings)) || 'Give it fewer tools, or another model.';
    if (window !== null && !fitsWindow(tokens, model.max_output_tokens, window))
      throw new Error(`${needs}, and ${has}. ${cure}`);
    // With less than half of the window free, the run would need a summary every few turns.
    const isTight = window !== null && tokens > window / 2;
    isDoubtful ||= isTight;
    lines.push(`${needs}; ${has}${isTight ? `, which leaves little room for work. ${cure}` : ''}`);
  }
  return isDoubtful ? { warning: lines.join('\n') } : lines.join('\n');
}

function checkProbe({ model, ms, cost_usd, error }: ProbeResult): Finding {
  if (error) throw new Error(`${model}: ${error.code}: ${error.message}`);
  return `${model} answered in ${duration(ms)}${cost_usd === null ? '' : `, for ${usd(cost_usd)}`}`;
}
