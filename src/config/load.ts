import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { demoTools } from '../demo/tools.js';
import { placeholdersIn } from '../domain/template.js';
import { type FieldError, Refusal } from '../domain/refusal.js';
import { knownNames } from '../domain/text.js';
import { Toolbox } from '../tools/toolbox.js';
import { withBuiltIns } from './built-ins.js';
import { ConfigError } from './config-error.js';
import { Config } from './config.js';
import { readConfigFile } from './read-file.js';
import { registerTools } from './register-tools.js';
import { registerServers, webhookFaults } from './remote-faults.js';
import { type AgentSettings, ConfigFile } from './schema.js';
import { Secrets } from './secrets.js';
import {
  secretFaults,
  secretsOfBuiltIn,
  secretsOfWebhooks,
  unsetSecrets,
  unsetVariable,
} from './secret-faults.js';
import { mountFaults, withHostPaths } from './host-paths.js';
import { memoryFaults } from './memory-faults.js';
import { loadHooks } from './middleware.js';
import { policyFaults } from './policy-faults.js';
import { protocolFaults, remoteAgentFaults } from './protocol-faults.js';
import { loadStrategies, requireSoundDelegates } from './strategies.js';
import { Catalogue, updatedPricesPath } from '../models/catalogue/catalogue.js';
import { ProviderSettings } from '../models/settings.js';
import { DEFAULT_PATHS, defaultConfigPath } from './path.js';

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
  /** Those that this worker serves, and so needs the credentials and mounts of. Default: all. */
  pools?: string[];
  /** For `perdure/testing`: where every model call goes, and programs in place of the coding CLIs. */
  standIns?: { modelUrl: string; codingCli?: string };
}

export async function loadConfig(options: ConfigOptions): Promise<Config> {
  const path = options.path ?? defaultConfigPath();
  if (path !== undefined && !existsSync(path)) throw new Error(`--config: there is no file ${resolve(path)}`);
  const own = path === undefined ? ConfigFile.parse({}) : await readConfigFile(path);
  const baseDir = resolve(dirname(path ?? '.'));
  const file = withHostPaths(withBuiltIns(own, options.env, options.model), baseDir);
  const { modelUrl, codingCli } = options.standIns ?? {};
  if (codingCli) file.coding_clis = { claude: codingCli, codex: codingCli };

  const modules = [...file.tools.values()].flatMap((tool) =>
    tool.type === 'module' ? [resolve(baseDir, tool.path)] : [],
  );
  const sources = [
    ...new Set(
      [
        ...(path ? [path] : DEFAULT_PATHS),
        '.env',
        updatedPricesPath(options.dataDir),
        ...modules,
        ...[...file.middleware, ...file.strategies.values()].map((each) => resolve(baseDir, each)),
      ].map((each) => resolve(each)),
    ),
  ];
  const toolbox = new Toolbox({ ...file, env: options.env });
  const toolFaults = await registerTools(toolbox, file, baseDir);
  const { hooks, faults: hookFaults } = await loadHooks(file, toolbox, baseDir);
  const { strategies, faults: strategyFaults } = await loadStrategies(file, baseDir);
  const config = new Config(
    file,
    toolbox,
    new Secrets(file, options.env),
    hooks,
    Catalogue.open(options.dataDir),
    strategies,
    path && resolve(path),
    sources,
    modelUrl ? ProviderSettings.parse({ type: 'openai', base_url: modelUrl }) : undefined,
  );
  const faults = [
    ...toolFaults,
    ...registerServers(toolbox, file, options.needsCredentials),
    ...webhookFaults(file),
    ...hookFaults,
    ...strategyFaults,
    ...modelFaults(file),
    ...secretFaults(file),
    ...remoteAgentFaults(file),
    ...memoryFaults(config, options.needsCredentials),
    ...mountFaults([...file.agents].filter(([, agent]) => serves(options, agent))),
  ];
  // Also when there is a real agent now: a demo run may still be waiting for its approval.
  for (const [name, tool] of Object.entries(demoTools(options.dataDir))) {
    if (!file.tools.has(name)) toolbox.addCode(name, tool, { listed: own.agents.size === 0 });
  }
  // An agent's faults would only repeat those of the tools and models that it names.
  if (faults.length === 0)
    faults.push(...[...file.agents.keys()].flatMap((name) => agentFaults(config, name, options)));
  if (faults.length === 0) faults.push(...protocolFaults(config));
  if (options.needsCredentials) faults.push(...unsetSecrets(config, secretsOfWebhooks(file)));
  if (options.servesApi)
    faults.push(
      ...unsetSecrets(
        config,
        [...file.triggers.values()].map(({ secret }) => secret),
      ),
    );
  if (faults.length > 0) throw new ConfigError(path ?? 'The set-up', faults);
  return config;
}

function serves({ needsCredentials, pools }: ConfigOptions, { pool }: AgentSettings): boolean {
  return needsCredentials && (pools?.includes(pool) ?? true);
}

function modelFaults({ models, providers }: ConfigFile): FieldError[] {
  return [...models]
    .filter(([, model]) => !providers.has(model.provider))
    .map(([name, { provider }]) => ({
      field: `models.${name}.provider`,
      message: `no provider named "${provider}" ${knownNames(providers.keys())}`,
    }));
}

function agentFaults(config: Config, name: string, options: ConfigOptions): FieldError[] {
  try {
    requireSoundDelegates(config.strategies, config.file.agents, name, config.file.remote_agents);
    const { definition, settings } = config.freeze(name, {});
    const { model, fallbacks, judge, tools } = definition;
    const policy = policyFaults(definition, config.tools).map(({ field, message }) => ({
      field: `agents.${name}.${field}`,
      message,
    }));
    if (policy.length > 0 || !serves(options, settings)) return policy;
    const remotes = [...config.remotesOf(settings, undefined).values()].map(({ headers }) => headers);
    const secrets = placeholdersIn([tools.map((tool) => tool.source), remotes]).flatMap((found) =>
      found.kind === 'secret' ? [found.name] : [],
    );
    return [
      ...[model, ...fallbacks, judge ?? model].flatMap(({ provider }) =>
        unsetVariable(
          config,
          `providers.${provider}.api_key_env`,
          config.connectionOf(provider)?.api_key_env,
        ),
      ),
      ...unsetSecrets(config, [
        ...secrets,
        ...tools.flatMap((tool) => secretsOfBuiltIn(config.file, tool.name)),
      ]),
    ];
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return error.errors.map(({ field, message }) => {
      const isFlag = name === 'default' && field === 'model' && options.model !== undefined;
      return { field: isFlag ? '--model' : `agents.${name}.${field}`, message };
    });
  }
}
