import { z } from 'zod';
import type { AgentDefinition, Effect, ToolSpec } from './definition.js';
import { Duration } from './scalars.js';
import { knownNames } from './text.js';

export const ApprovalSettings = z.strictObject({
  policy: z.enum(['auto', 'gated']).default('gated'),
  timeout: Duration.optional(),
});
export type ApprovalSettings = z.infer<typeof ApprovalSettings>;

export type Verdict = { kind: 'allow' | 'ask'; tool: ToolSpec } | { kind: 'deny'; reason: string };

const GATED_EFFECTS: Record<ApprovalSettings['policy'], Effect[]> = {
  auto: [],
  gated: ['idempotent', 'external'],
};

/** The one place that decides whether a call may run. */
export function judgeCall(agent: Pick<AgentDefinition, 'tools' | 'approval'>, toolName: string): Verdict {
  const tool = agent.tools.find(({ name }) => name === toolName);
  if (!tool) {
    const names = agent.tools.map(({ name }) => name);
    return { kind: 'deny', reason: `There is no tool named "${toolName}" ${knownNames(names)}.` };
  }
  const isGated = tool.requires_approval || GATED_EFFECTS[agent.approval.policy].includes(tool.effect);
  return { kind: isGated ? 'ask' : 'allow', tool };
}
