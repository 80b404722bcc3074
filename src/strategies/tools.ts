import { z } from 'zod';
import { OwnWork, agentTool } from '../agents/tools.js';
import type { AgentDefinition, ToolSpec } from '../domain/definition.js';
import { Name } from '../domain/scalars.js';
import { toJsonSchema } from '../tools/arguments.js';
import { askHuman } from '../tools/built-in/ask-human.js';
import { CLI_STRATEGY, SESSION_TOOL } from './cli/strategy.js';

// No other tool can have a dot in its name.
export const [ACT, THINK, CONFIRM, RESTORE] = [
  'agent.act',
  'agent.think',
  'human.confirm',
  'files.restore',
] as const;

const own = (name: string, parameters: z.ZodType) => ({
  name,
  description: '',
  parameters: toJsonSchema(parameters),
});
const quick = { requires_approval: false, timeout_ms: 600_000 };

const STRATEGY_TOOLS: ToolSpec[] = [
  agentTool(own(ACT, OwnWork), { role: 'act' }),
  agentTool(own(THINK, OwnWork), { role: 'think' }),
  {
    ...own(
      CONFIRM,
      z.strictObject({
        question: z.string().optional(),
        value: z.unknown().optional(),
        approvers: z.array(Name).min(1).optional(),
      }),
    ),
    ...{ ...quick, effect: 'read', source: { type: 'confirm' } },
  },
  {
    ...own(RESTORE, z.object({ after_step: z.int().min(0) })),
    ...{ ...quick, effect: 'workspace', workspace: 'writes', source: { type: 'restore' } },
  },
  askHuman,
];

export function withStrategyTools({
  tools,
  strategy,
}: Pick<AgentDefinition, 'tools' | 'strategy'>): ToolSpec[] {
  const offered = strategy === CLI_STRATEGY ? [SESSION_TOOL] : STRATEGY_TOOLS;
  const added = offered.filter(({ name }) => !tools.some((tool) => tool.name === name));
  return [...tools, ...added.map((tool) => ({ ...tool, isForStrategies: true }))];
}
