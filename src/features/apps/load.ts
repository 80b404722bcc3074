// Adds each app's agents and tools to the config, within what its entry allows.
import { isIP } from 'node:net';
import { AgentSettings } from '../../domain/agent.js';
import type { AppDescription } from '../../domain/app-protocol.js';
import { check } from '../../domain/refusal.js';
import { knownNames, messageOf } from '../../domain/text.js';
import type { Config } from '../../kernel/index.js';
import { hostOf } from '../../platform/net/proxy-settings.js';
import { LOAD_LIMIT_MS, LOAD_TIMED_OUT } from '../shared/import-module.js';
import type { Loading } from '../shared/settings.js';
import { codeTools, faultOfDeferring } from '../tools/settings.js';
import { signerOf } from '../webhooks/signature.js';
import { Supervisor } from './child/supervisor.js';
import { chooseDescription } from './descriptions.js';
import { type AppLink, linkToChild, linkToUrl } from './link.js';
import { type AppSettings, appSettings } from './settings.js';
import { type Grant, askForDescription, readDescription, toolOfApp } from './tools.js';

const SERVICE_VARIABLES = /^(PERDURE_|TEMPORAL_|AWS_|DATABASE_URL$)/;

interface Reached {
  link: AppLink;
  /** Undefined if the app has not given one yet. */
  described: unknown;
}

export async function loadApps(loading: Loading): Promise<void> {
  const { config, fault } = loading;
  const reaching = [...appSettings.of(config).apps].map(async ([name, entry]) => {
    for (const secret of entry.secrets.filter((each) => !config.secrets.declared.has(each)))
      fault(
        `apps.${name}.secrets`,
        `no secret named "${secret}" ${knownNames(config.secrets.declared.keys())}`,
      );
    const reached = await (
      entry.path ? startApp(entry.path, entry, loading) : reachApp(name, entry, loading)
    ).catch((error: unknown) => fault(`apps.${name}.${entry.path ? 'path' : 'secret'}`, messageOf(error)));
    return { name, entry, reached };
  });
  for (const { name, entry, reached } of await Promise.all(reaching)) {
    if (!reached) continue;
    if (reached.described === undefined) codeTools.of(config).awaitedApps.push(name);
    else addApp(name, entry, reached, loading);
  }
}

async function startApp(path: string, entry: AppSettings, loading: Loading): Promise<Reached> {
  const { config, log, resolve, attach, watchFiles } = loading;
  const supervisor = new Supervisor({ env: withoutCredentials(config), log });
  attach({ close: () => supervisor.close() });
  const source = { file: resolve(path), export: entry.export };
  watchFiles([source.file]);
  const link = linkToChild(supervisor, source, watchFiles);
  return { link, described: await askForDescription(link, LOAD_LIMIT_MS, LOAD_TIMED_OUT) };
}

/** An app gets the secrets that its entry lists, with each call, and none by way of its environment. */
function withoutCredentials({ secrets, models }: Config): NodeJS.ProcessEnv {
  const hidden = new Set([
    ...[...secrets.declared.values()].map(({ env }) => env),
    ...[...models.providers.values()].map(({ api_key_env }) => api_key_env),
  ]);
  return Object.fromEntries(
    Object.entries(secrets.env).filter(([name]) => !hidden.has(name) && !SERVICE_VARIABLES.test(name)),
  );
}

/** Throws only for a fault in the secret. An app that is down is waited for. */
async function reachApp(
  name: string,
  { url = '', secret = '' }: AppSettings,
  loading: Loading,
): Promise<Reached> {
  const link = linkToUrl(url, await signerOf(loading.config.secrets.with(new Map()).get(secret)));
  return { link, described: await chooseDescription({ name, url, link }, loading) };
}

function addApp(app: string, entry: AppSettings, { link, described }: Reached, loading: Loading): void {
  const { config, fault } = loading;
  let description: AppDescription;
  try {
    description = readDescription(described);
  } catch (error) {
    return fault(`apps.${app}`, messageOf(error));
  }
  const grant = { secrets: entry.secrets, tenants: entry.tenants.includes('*') ? undefined : entry.tenants };
  for (const [name, tool] of Object.entries(description.tools)) {
    const field = `apps.${app}.tools.${name}`;
    try {
      if (config.tools.specs.has(name) || config.tools.reserved.has(name))
        throw new Error('another tool has this name');
      codeTools.of(config).add(name, toolOfApp(link, name, tool, grant));
      fault(field, faultOfDeferring(tool, loading));
    } catch (error) {
      fault(field, messageOf(error));
    }
  }
  for (const [name, agent] of Object.entries(description.agents)) {
    const field = `apps.${app}.agents.${name}`;
    const checked = check(AgentSettings, agent);
    if (config.agents.has(name)) fault(field, 'another agent has this name');
    else if (!checked.ok)
      for (const error of checked.errors)
        fault(error.field ? `${field}.${error.field}` : field, error.message);
    else
      config.agents.set(
        name,
        withinEntry(checked.value, { entry, grant }, (key, why) => fault(`${field}.${key}`, why)),
      );
  }
}

function withinEntry(
  agent: AgentSettings,
  { entry, grant }: { entry: AppSettings; grant: Grant },
  fault: Loading['fault'],
): AgentSettings {
  const beyond = agent.tenants?.find((tenant) => grant.tenants?.includes(tenant) === false);
  fault('tenants', beyond && `the app’s entry in the config does not name the tenant "${beyond}"`);
  // These would let another machine's process read the service's own files, or reach its private network.
  const onlyInConfig = 'only an agent in the config, or in an app that has a `path`, may have this';
  if (entry.url) {
    fault('mode', agent.mode === 'build-unsafe' && onlyInConfig);
    fault('mounts', agent.mounts.length > 0 && onlyInConfig);
    fault('network.private', agent.network.private.length > 0 && onlyInConfig);
    for (const list of ['allow', 'fetch_only'] as const) {
      const address = agent.network[list].find(isAddress);
      fault(`network.${list}`, address && `"${address}" is an address and not a name; ${onlyInConfig}`);
    }
  }
  return { ...agent, tenants: agent.tenants ?? grant.tenants };
}

/** Listing an address, or `localhost`, opens it even if it is private. Listing a name does not. */
function isAddress(pattern: string): boolean {
  const url = `http://${pattern}`;
  const host = URL.canParse(url) ? hostOf(new URL(url)) : '';
  return host === 'localhost' || isIP(host) !== 0;
}
