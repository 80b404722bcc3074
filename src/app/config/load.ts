import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { dirname, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import type { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import { modelsIn } from '../../domain/definition.js';
import { type FieldError, Refusal } from '../../domain/refusal.js';
import { secretsIn } from '../../domain/template.js';
import { knownNames, messageOf } from '../../domain/text.js';
import { unsetVariable } from '../../features/shared/faults.js';
import { LOAD_LIMIT_MS, LOAD_TIMED_OUT, importExport } from '../../features/shared/import-module.js';
import type { Loading } from '../../features/shared/settings.js';
import { Catalogue, updatedPricesPath } from '../../platform/models/catalogue/catalogue.js';
import { Models } from '../../platform/models/directory.js';
import { describeMissingSdk } from '../../platform/models/providers.js';
import { ProviderSettings } from '../../platform/models/settings.js';
import { Secrets } from '../../platform/secrets/secrets.js';
import type { Log } from '../../platform/service/log.js';
import { describeUninstalled } from '../../platform/service/optional-packages.js';
import { FEATURES } from '../features.js';
import { checkAllowances } from './allowances.js';
import { LoadedConfig } from './config.js';
import { addDefaultAgent, allProviders } from './defaults.js';
import { ConfigError, DEFAULT_PATHS, defaultConfigPath } from './file.js';
import { ConfigFile, SETTINGS, TOOL_TYPES, readConfigFile } from './schema.js';
import { type StandIns, putStandIns } from './stand-ins.js';

export interface ConfigOptions {
  /** If it is not given, `perdure.yaml` is read where there is one. */
  path?: string;
  model?: string;
  dataDir: string;
  env: NodeJS.ProcessEnv;
  /** False for a process that calls no model and no tool, and so holds no credentials. */
  needsCredentials: boolean;
  /** Such a process checks the signatures of triggers, and so needs their secrets. */
  servesApi?: boolean;
  /** The pools that this worker serves. It needs the credentials and mounts of their agents. Default: all. */
  pools?: string[];
  /** Default: none. */
  log?: Log;
  standIns?: StandIns;
  /** Picks the parts of a file that are to be laid over a service's config. That service checks what agents name. */
  pickParts?: (file: ConfigFile) => ConfigFile;
}

/** Reads the config, and throws a `ConfigError` with everything that is wrong. Call `close` on it when done. */
export async function loadConfig(options: ConfigOptions): Promise<LoadedConfig> {
  const tried = new Set<string>();
  try {
    return await loadOnce(options, (part) => Boolean(tried.add(part)));
  } catch (error) {
    if (tried.size === 0) throw withProblems(error);
    const bare = await loadOnce(options, () => false).catch(() => Promise.reject(withProblems(error)));
    // They are sorted so that the outcome does not depend on which app answered first.
    return addSoundParts(bare, [...tried].sort(), options);
  }
}

/** An app that could not be reached may be why a name is not known. */
function withProblems(error: unknown): Error {
  if (error instanceof ConfigError) error.message = [error.message, ...error.problems].join('\n  ');
  return error as Error;
}

/** Takes in the parts one at a time, and reports each that would give the config a fault. */
async function addSoundParts(
  bare: LoadedConfig,
  parts: string[],
  options: ConfigOptions,
): Promise<LoadedConfig> {
  let config = bare;
  const [sound, problems] = [new Set<string>(), [] as string[]];
  for (const next of parts) {
    try {
      const larger = await loadOnce(options, (part) => part === next || sound.has(part));
      config.close();
      config = larger;
      sound.add(next);
    } catch (error) {
      problems.push(`The change to ${next} is not in use, since with it ${messageOf(error)}`);
    }
  }
  config.problems.push(...problems);
  return config;
}

async function loadOnce(options: ConfigOptions, mayTry: Loading['mayTry']): Promise<LoadedConfig> {
  const { env, dataDir, standIns } = options;
  const path = options.path ?? defaultConfigPath();
  if (path !== undefined && !existsSync(path)) throw new Error(`--config: there is no file ${resolve(path)}`);
  const whole = path === undefined ? ConfigFile.parse({}) : await readConfigFile(path);
  const file = options.pickParts?.(whole) ?? whole;
  if (standIns) putStandIns(file, standIns);
  const secrets = new Secrets(file.secrets, env);
  const standIn = standIns && ProviderSettings.parse({ type: 'openai', base_url: standIns.modelUrl });
  const models = new Models(
    file.models,
    allProviders(file.providers, env),
    Catalogue.open(dataDir),
    secrets,
    standIn,
  );
  const config = new LoadedConfig(file, path && resolve(path), secrets, models);
  for (const source of [...(path ? [path] : DEFAULT_PATHS), '.env', updatedPricesPath(dataDir)])
    config.sources.add(resolve(source));
  try {
    const faults = await loadFeatures(config, { ...options, path }, mayTry);
    if (faults.length > 0)
      throw Object.assign(new ConfigError(path ?? 'The set-up', faults), {
        sources: config.sources,
        problems: config.problems,
      });
    for (const attachment of config.attachments) await attachment.onLoaded?.();
    return config;
  } catch (error) {
    config.close();
    throw error;
  }
}

/** Lets each feature load its part, and returns all that is wrong. */
async function loadFeatures(
  config: LoadedConfig,
  options: ConfigOptions,
  mayTry: Loading['mayTry'],
): Promise<FieldError[]> {
  const { path, env, dataDir, log = pino({ level: 'silent' }) } = options;
  const { file } = config;
  const faults: FieldError[] = [];
  const neededSecrets: string[] = [];
  const hasOwnAgents = file.agents.size > 0 || FEATURES.some((feature) => feature.definesAgents?.(file));
  const defaultTools = addDefaultAgent(file.agents, env, { modelFlag: options.model, hasOwnAgents });
  const loading: Loading = {
    config,
    dataDir,
    log,
    mayTry,
    hasOwnAgents,
    isWorker: options.needsCredentials,
    servesApi: options.servesApi ?? false,
    builtIns: FEATURES.flatMap(({ tools = [] }) => tools),
    resolve: (each) => resolve(dirname(path ?? '.'), each.replace(/^~(?=\/|$)/, homedir)),
    watchFiles: (paths) => paths.forEach((each) => config.sources.add(each)),
    attach: (attachment) => void config.attachments.push(attachment),
    report: (problem) => void config.problems.push(problem),
    importModule(each, exportName = 'default') {
      config.sources.add(loading.resolve(each));
      return importInTime(loading.resolve(each), exportName);
    },
    fault: (field, message) => void (message && faults.push({ field, message })),
    needSecrets: (names) => void neededSecrets.push(...names),
    offerByDefault: (name) => void defaultTools.push(name),
  };

  for (const settings of SETTINGS) config.sections.set(settings, await settings.load(file, loading));
  await addTools(file, loading);
  for (const feature of FEATURES) await feature.load?.(loading);
  loadCore(file, loading, options);
  if (options.pickParts) return faults;
  checkAllowances(config, loading.fault);
  // An agent's faults would only repeat those of the tools and models that it names.
  if (faults.length === 0) for (const name of config.agents.keys()) checkAgent(name, loading, options);
  if (faults.length === 0) for (const feature of FEATURES) feature.check?.(loading);
  for (const name of neededSecrets) {
    const source = file.secrets.get(name);
    // A secret that a tenant's vault may hold is only missed when it is used.
    if (!source?.vault) loading.fault(`secrets.${name}.env`, unsetVariable(config, source?.env));
  }
  return faults;
}

/** Gives each entry under `tools` to the feature of its type. */
async function addTools(file: ConfigFile, loading: Loading): Promise<void> {
  const { specs, reserved } = loading.config.tools;
  for (const [name, entry] of file.tools) {
    const type = TOOL_TYPES.find(({ schema }) => (schema.shape.type as z.ZodLiteral).value === entry.type);
    if (specs.has(name) || reserved.has(name)) {
      loading.fault(`tools.${name}`, 'a built-in tool has this name; choose another');
      continue;
    }
    try {
      await type?.add(name, entry, loading);
    } catch (error) {
      loading.fault(`tools.${name}.${type?.blames}`, messageOf(error));
    }
  }
}

/** Makes the paths of mounts and Python absolute, and checks the keys that belong to no feature. */
function loadCore(
  { agents, models, sandbox }: ConfigFile,
  { config, resolve, fault }: Loading,
  options: ConfigOptions,
): void {
  const { providers } = config.models;
  for (const [name, { provider }] of models)
    if (!providers.has(provider))
      fault(`models.${name}.provider`, `no provider named "${provider}" ${knownNames(providers.keys())}`);
  for (const [name, agent] of agents) {
    agent.mounts = agent.mounts.map((mount) => ({ ...mount, host: resolve(mount.host) }));
    for (const [index, { host }] of serves(options, agent) ? agent.mounts.entries() : [])
      if (!existsSync(host)) fault(`agents.${name}.mounts[${index}].host`, `there is no ${host}`);
  }
  // A bare name such as "python3.12" is for PATH, and under Docker any path is the image's.
  const { python, backend } = sandbox;
  if (python && backend !== 'docker' && (python.includes('/') || existsSync(resolve(python))))
    sandbox.python = resolve(python);
}

function serves({ needsCredentials, pools }: ConfigOptions, { pool }: AgentSettings): boolean {
  return needsCredentials && (pools?.includes(pool) ?? true);
}

function checkAgent(name: string, { config, fault, needSecrets }: Loading, options: ConfigOptions): void {
  try {
    for (const feature of FEATURES) feature.checkAgent?.(config, name);
    const agent = config.define(name, {});
    if (!serves(options, agent.settings)) return;
    for (const { provider } of modelsIn(agent.definition)) {
      const connection = config.models.connectionOf(provider);
      fault(`providers.${provider}`, describeMissingSdk(connection));
      fault(`providers.${provider}.api_key_env`, unsetVariable(config, connection?.api_key_env));
    }
    for (const feature of FEATURES)
      fault(`agents.${name}.tools`, describeUninstalled(feature.packagesOf?.(agent)));
    needSecrets(secretsIn(agent.definition.tools.map(({ source }) => source)));
    needSecrets(FEATURES.flatMap((feature) => feature.secretsOf?.(config, agent) ?? []));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    for (const { field, message } of error.errors) {
      const isFlag = name === 'default' && field === 'model' && options.model !== undefined;
      fault(isFlag ? '--model' : `agents.${name}.${field}`, message);
    }
  }
}

/** A module that blocks the event loop cannot be stopped, but one that waits for ever can be given up on. */
async function importInTime(file: string, exportName: string): Promise<unknown> {
  const done = new AbortController();
  const timeOut = () => Promise.reject(new Error(LOAD_TIMED_OUT));
  const late = sleep(LOAD_LIMIT_MS, undefined, { signal: done.signal }).then(timeOut);
  return Promise.race([importExport(file, exportName, { moduleCache: false }), late]).finally(() =>
    done.abort(),
  );
}
