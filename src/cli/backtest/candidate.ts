// Reads a config file that is not deployed, and takes from it what a backtest can try.
import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { readYaml } from '../../app/config/file.js';
import { loadConfig } from '../../app/config/load.js';
import { ConfigFile, readConfigFile } from '../../app/config/schema.js';
import type { AgentInfo, AgentSettings } from '../../domain/agent.js';
import { Effort, type ToolSpec } from '../../domain/definition.js';
import type { Candidate } from '../../domain/rehearsal.js';
import { matchesPattern } from '../../domain/text.js';
import type { AppSettings } from '../../features/apps/settings.js';
import { hashOfRequest } from '../../features/backtests/warnings.js';
import { codeTools } from '../../features/tools/settings.js';

const TRIED_SECTIONS = ['agents', 'models', 'tools', 'allowances', 'apps'];

type WithApps = ConfigFile & { apps: Map<string, AppSettings> };

/** All that a file offers to try. */
export interface CandidateFile extends Pick<ConfigFile, 'agents' | 'models' | 'allowances'> {
  /** The operator's own, from the section `tools` and from apps at a path. */
  tools: ToolSpec[];
  /** The sections of the file for which the service's own apply. */
  untried: string[];
}

/** The file may name tools, models and agents that only the service has. It needs no credentials, and contacts nothing. */
export async function readCandidateFile(path: string, dataDir: string): Promise<CandidateFile> {
  if (!existsSync(path)) throw new Error(`--config: there is no file ${resolve(path)}`);
  const { agents, models, allowances, tools, apps, secrets, providers } = (await readConfigFile(
    path,
  )) as WithApps;
  const localApps = new Map([...apps].filter(([, app]) => app.path));
  const hasAgents = agents.size + localApps.size > 0;
  if (!hasAgents && models.size + allowances.size + tools.size === 0)
    throw new Error(`${path} has no agents, models, tools or allowances, so there is nothing in it to try.`);
  const untried = [
    ...Object.keys((await readYaml(path)) as object).filter((name) => !TRIED_SECTIONS.includes(name)),
    ...[...apps.keys()].filter((name) => !localApps.has(name)).map((name) => `apps.${name}`),
  ];

  // Providers and secrets are there so that tools can name them, and apps are kept from reading them.
  const pickParts = () => ({ ...ConfigFile.parse({}), agents, tools, apps: localApps, secrets, providers });
  const config = await loadConfig({ path, dataDir, env: process.env, needsCredentials: false, pickParts });
  try {
    const isOwn = ({ name }: ToolSpec) => tools.has(name) || codeTools.of(config).ownTool(name) !== undefined;
    // The loader gives a file with no agents a default one or the demo's, which are not the user's.
    const own = [...config.tools.specs.values()].filter((spec) =>
      hasAgents ? isOwn(spec) : tools.has(spec.name),
    );
    return {
      agents: hasAgents ? config.agents : new Map<string, AgentSettings>(),
      models,
      allowances,
      tools: own,
      untried,
    };
  } finally {
    config.close();
  }
}

export interface Wanted {
  /** The agent that is tried. Default: all of them. */
  agent: string | undefined;
  /** Models that the request itself names. */
  models: (string | undefined)[];
  /** The service's agents. One that the file lacks may still use the file's tools, models and agents. */
  deployed: AgentInfo[];
}

/** The agents that are tried and those that they reach, with their models and tools. It holds no address or secret. */
export function candidateOf(file: CandidateFile, { agent, models, deployed }: Wanted): Candidate {
  const reached = new Set(
    agent === undefined ? [...file.agents.keys(), ...deployed.map(({ name }) => name)] : [agent],
  );
  const candidate: Candidate = {
    agents: {},
    models: {},
    tools: {},
    allowances: Object.fromEntries(file.allowances),
  };
  const modelNames = new Set(models);
  const addTools = (patterns: string[]) => {
    for (const { name, description, parameters, effect, requires_approval, source } of file.tools) {
      if (!patterns.some((pattern) => matchesPattern(pattern, name))) continue;
      const request_hash = hashOfRequest(source);
      candidate.tools[name] = { description, parameters, effect, requires_approval, request_hash };
      if (source.type === 'agent' && source.agent) reached.add(source.agent);
    }
  };
  addTools([...file.allowances.values()].flatMap(({ tools }) => Object.keys(tools)));
  // The loop also visits the names that it adds to the set.
  for (const name of reached) {
    const own = file.agents.get(name);
    // The service knows a mount by where it appears, so this machine's paths stay here.
    if (own)
      candidate.agents[name] = { ...own, mounts: own.mounts.map((mount) => ({ ...mount, host: mount.at })) };
    const uses = own ? usesOfOwn(own) : usesOfDeployed(deployed.find((each) => each.name === name));
    for (const each of uses.agents) reached.add(each);
    for (const each of uses.models) modelNames.add(each);
    addTools(uses.tools);
  }
  for (const [name, model] of file.models) {
    const spellings = [name, `${model.provider}/${model.id}`];
    const withEfforts = spellings.flatMap((each) => [
      each,
      ...Effort.options.map((effort) => `${each}:${effort}`),
    ]);
    if (withEfforts.some((each) => modelNames.has(each))) candidate.models[name] = model;
  }
  return candidate;
}

/** The names that an agent's settings mention. Those of tools may be patterns. */
interface Uses {
  agents: string[];
  models: (string | undefined)[];
  tools: string[];
}

function usesOfOwn({ delegates, model, fallback, approval, tools, skills, options }: AgentSettings): Uses {
  return {
    agents: delegates,
    models: [model, ...fallback, approval.judge, ...textsIn(options)],
    tools: [...tools, ...skills.tools],
  };
}

function usesOfDeployed(info: AgentInfo | undefined): Uses {
  if (!info) return { agents: [], models: [], tools: [] };
  const base = info.definition?.base;
  return {
    agents: [...info.delegates, ...(typeof base === 'string' ? [base] : [])],
    models: [info.model],
    tools: info.tools,
  };
}

/** A strategy's options have no fixed shape, and any text in them may name a model. */
function textsIn(value: unknown): string[] {
  if (typeof value === 'string') return [value];
  return typeof value === 'object' && value !== null ? Object.values(value).flatMap(textsIn) : [];
}
