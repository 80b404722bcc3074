import { resolve } from 'node:path';
import { z } from 'zod';
import { type AgentDefinition, isDirected, mayOffer } from '../domain/definition.js';
import { type FieldError, Refusal, check, describeFields } from '../domain/refusal.js';
import { knownNames, messageOf } from '../domain/text.js';
import { CLI_STRATEGY, faultsOfCliEnvironment } from '../strategies/cli/strategy.js';
import { BUILT_IN_STRATEGIES } from '../strategies/index.js';
import { type Strategy, type Use, readOptions } from '../strategies/strategy.js';
import { importExport } from '../tools/load-module.js';
import type { AgentSettings, ConfigFile } from './schema.js';

type Strategies = Map<string, Strategy<unknown>>;

const Method = z.custom((method) => typeof method === 'function', 'expected a function');
const Exported = z.strictObject({
  options: z
    .custom(
      (schema) => typeof schema === 'object' && schema !== null && '_zod' in schema,
      'expected a Zod schema',
    )
    .optional(),
  uses: Method.optional(),
  run: Method,
});

export async function loadStrategies(
  file: ConfigFile,
  baseDir: string,
): Promise<{ strategies: Strategies; faults: FieldError[] }> {
  const strategies: Strategies = new Map(Object.entries(BUILT_IN_STRATEGIES));
  const faults: FieldError[] = [];
  for (const [name, path] of file.strategies) {
    try {
      if (strategies.has(name) || !isDirected({ strategy: name }))
        throw new Error('a built-in strategy has this name; choose another');
      const exported = await importExport(resolve(baseDir, path), 'default');
      const checked = check(Exported, exported);
      if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
      strategies.set(name, exported as Strategy<unknown>);
    } catch (error) {
      faults.push({ field: `strategies.${name}`, message: messageOf(error) });
    }
  }
  return { strategies, faults };
}

/** Throws a `Refusal` if the strategy or its options are not valid. */
function usesOf(strategies: Strategies, agent: AgentSettings): Use[] {
  if (!isDirected(agent)) {
    if (agent.options) throw Refusal.ofField('options', `the strategy "${agent.strategy}" takes none`);
    return [];
  }
  const strategy = strategies.get(agent.strategy);
  if (!strategy) {
    const known = knownNames(['react', 'single', ...strategies.keys()]);
    throw Refusal.ofField('strategy', `no strategy named "${agent.strategy}" ${known}`);
  }
  const options = readOptions(strategy, agent.options);
  return strategy.uses?.(options, agent.delegates) ?? [];
}

/** Better at load, or at submission, than halfway through a run. */
export function requireWorkable(
  strategies: Strategies,
  agent: AgentSettings,
  has: Pick<AgentDefinition, 'tools' | 'delegates'>,
): void {
  const faults = usesOf(strategies, agent).flatMap(({ kind, name, field }) => {
    const list = kind === 'tool' ? 'tools' : 'delegates';
    const names = has[list].map((each) => each.name);
    return (kind === 'tool' ? mayOffer(has.tools, name) : names.includes(name))
      ? []
      : [{ field, message: `"${name}" is not among the agent's ${list} ${knownNames(names)}` }];
  });
  if (agent.strategy === CLI_STRATEGY) faults.push(...faultsOfCliEnvironment(agent));
  if (faults.length > 0) throw Refusal.ofFields(faults);
}

/** Throws a `Refusal` if a delegate does not exist, or if strategies that name their agents lead back to this one. */
export function requireSoundDelegates(
  strategies: Strategies,
  agents: Map<string, AgentSettings>,
  name: string,
  remotes: Map<string, unknown>,
): void {
  const missing = agents
    .get(name)
    ?.delegates.find((delegate) => !agents.has(delegate) && !remotes.has(delegate));
  if (missing)
    throw Refusal.ofField(
      'delegates',
      `no agent named "${missing}" ${knownNames([...agents.keys(), ...remotes.keys()])}`,
    );

  const paths = new Map([[name, [name]]]);
  for (const [at, path] of paths) {
    for (const next of agentsUsedBy(strategies, agents.get(at))) {
      if (next === name)
        throw Refusal.ofField(
          'options',
          `these agents would start each other without end: ${[...path, name].join(' → ')}`,
        );
      if (!paths.has(next)) paths.set(next, [...path, next]);
    }
  }
}

/** Another agent's faults are reported with that agent. */
function agentsUsedBy(strategies: Strategies, agent: AgentSettings | undefined): string[] {
  try {
    return agent ? usesOf(strategies, agent).flatMap(({ kind, name }) => (kind === 'agent' ? name : [])) : [];
  } catch {
    return [];
  }
}
