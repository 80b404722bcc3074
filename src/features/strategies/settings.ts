import { z } from 'zod';
import type { AgentSettings } from '../../domain/agent.js';
import { type AgentDefinition, type ToolSpec, isDirected, mayOffer } from '../../domain/definition.js';
import { dataIn, isJsonObject } from '../../domain/json.js';
import { Refusal, check, describeFields } from '../../domain/refusal.js';
import { Name } from '../../domain/scalars.js';
import { type Strategy, type Use, WORK_CALLS, defineStrategy } from '../../domain/strategy.js';
import { knownNames, messageOf } from '../../domain/text.js';
import { toJsonSchema } from '../../domain/tool-schema.js';
import { type Config } from '../../kernel/index.js';
import { type Loading, defineSettings, namedEntries } from '../shared/settings.js';
import { OwnWork, agentTool } from '../sub-agents/tools.js';
import { askHuman } from '../tools/built-in/conversation.js';
import { coordinator } from './coordinator.js';
import { readOptions } from './director.js';
import { pipeline } from './pipeline/pipeline.js';
import { planner } from './planner/planner.js';

// No other tool can have a dot in its name.
export const ACT = WORK_CALLS.act;
export const THINK = WORK_CALLS.think;
export const CONFIRM = 'human.confirm';
export const RESTORE = 'files.restore';

/** One call of one tool, and no model. The input is the arguments, and the output the result. */
export const call = defineStrategy({
  options: z.strictObject({ tool: z.string().min(1) }),
  uses: ({ tool }) => [{ kind: 'tool', name: tool, field: 'options.tool' }],
  async run(director) {
    const { tool } = director.options;
    const args = dataIn(director.input);
    if (!isJsonObject(args))
      return director.fail(
        'strategy_failed',
        `The input must be the arguments of ${tool}, as a JSON object.`,
      );
    return (await director.tool(tool, tool, args)).text;
  },
});

/** `tools` are those that its program may call beside the agent's own, if they are not the usual ones. */
type KnownStrategy = Strategy<unknown> & { tools?: ToolSpec[] };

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

export const strategySettings = defineSettings(
  {
    strategies: namedEntries(Name, z.string().min(1)).describe(
      'Strategies of your own, by name. Each is the path of the file that exports it',
    ),
  },
  ({ strategies: paths }) => ({
    paths,
    known: new Map<string, KnownStrategy>(Object.entries({ planner, coordinator, pipeline, call })),
  }),
);

/** Adds the operator's own strategies to the built-in ones. */
export async function loadStrategies({ config, importModule, fault }: Loading): Promise<void> {
  const { paths, known } = strategySettings.of(config);
  for (const [name, path] of paths) {
    try {
      if (known.has(name) || !isDirected({ strategy: name }))
        throw new Error('a built-in strategy has this name; choose another');
      const exported = await importModule(path);
      const checked = check(Exported, exported);
      if (!checked.ok) throw new Error(describeFields(checked.errors).join('; '));
      known.set(name, exported as Strategy<unknown>);
    } catch (error) {
      fault(`strategies.${name}`, messageOf(error));
    }
  }
}

/** Throws a `Refusal` if the strategy or its options are not valid. */
function usesOf(config: Config, agent: AgentSettings): Use[] {
  const strategies = strategySettings.of(config).known;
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

/** Throws a `Refusal` if the strategy needs a tool or a delegate that the agent lacks. */
export function requireWorkable(
  config: Config,
  agent: AgentSettings,
  has: Pick<AgentDefinition, 'tools' | 'delegates'>,
): void {
  const faults = usesOf(config, agent).flatMap(({ kind, name, field }) => {
    const list = kind === 'tool' ? 'tools' : 'delegates';
    const names = has[list].map((each) => each.name);
    return (kind === 'tool' ? mayOffer(has.tools, name) : names.includes(name))
      ? []
      : [{ field, message: `"${name}" is not among the agent's ${list} ${knownNames(names)}` }];
  });
  if (faults.length > 0) throw Refusal.ofFields(faults);
}

/** Throws a `Refusal` if strategies that name their agents lead back to this one. */
export function requireNoCycle(config: Config, agents: Map<string, AgentSettings>, name: string): void {
  const paths = new Map([[name, [name]]]);
  for (const [at, path] of paths) {
    for (const next of agentsUsedBy(config, agents.get(at))) {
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
function agentsUsedBy(config: Config, agent: AgentSettings | undefined): string[] {
  try {
    return agent ? usesOf(config, agent).flatMap(({ kind, name }) => (kind === 'agent' ? name : [])) : [];
  } catch {
    return [];
  }
}

const own = (name: string, parameters: z.ZodType) => ({
  name,
  description: '',
  parameters: toJsonSchema(parameters),
});
const quick = { requires_approval: false, timeout_ms: 600_000 };

const Confirmation = z.strictObject({
  question: z.string().optional(),
  value: z.unknown().optional(),
  approvers: z.array(Name).min(1).optional(),
});

const STRATEGY_TOOLS: ToolSpec[] = [
  agentTool(own(ACT, OwnWork), { role: 'act' }),
  agentTool(own(THINK, OwnWork), { role: 'think' }),
  {
    ...own(CONFIRM, Confirmation),
    ...quick,
    effect: 'read',
    source: { type: 'confirm' },
  },
  {
    ...own(RESTORE, z.object({ after_step: z.int().min(0) })),
    ...quick,
    effect: 'workspace',
    workspace: 'writes',
    source: { type: 'restore' },
  },
  askHuman,
];

/** The tools that a directed run's program may call, beside its agent's own. */
export function strategyToolsOf(config: Config, definition: AgentDefinition): ToolSpec[] {
  if (!isDirected(definition)) return [];
  return (strategySettings.of(config).known.get(definition.strategy)?.tools ?? STRATEGY_TOOLS)
    .filter(({ name }) => !definition.tools.some((tool) => tool.name === name))
    .map((tool) => ({ ...tool, isForStrategies: true }));
}
