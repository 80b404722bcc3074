import { z } from 'zod';
import type { AgentDefinition, Effect, ToolSpec } from './definition.js';
import { Duration } from './scalars.js';
import { knownNames } from './text.js';
import type { Environment } from './environment.js';
import type { JsonObject } from './json.js';

export const ApprovalSettings = z.strictObject({
  policy: z.enum(['auto', 'gated']).default('gated'),
  timeout: Duration.optional(),
});
export type ApprovalSettings = z.infer<typeof ApprovalSettings>;

export type Verdict =
  { kind: 'allow' | 'ask'; tool: ToolSpec; effect: Effect } | { kind: 'deny'; reason: string };

const GATED_EFFECTS: Record<ApprovalSettings['policy'], Effect[]> = {
  auto: [],
  gated: ['idempotent', 'external'],
};

/** The agent's environment, under the mode that its run has now. */
export type Authority = Pick<AgentDefinition, 'tools' | 'approval' | 'environment'>;

/** The one place that decides whether a call may run. */
export function judgeCall(agent: Authority, call: { name: string; arguments: JsonObject }): Verdict {
  const tool = agent.tools.find(({ name }) => name === call.name);
  if (!tool) {
    const names = agent.tools.map(({ name }) => name);
    return { kind: 'deny', reason: `There is no tool named "${call.name}" ${knownNames(names)}.` };
  }
  if (agent.environment.mode === 'plan' && tool.workspace === 'writes') {
    return {
      kind: 'deny',
      reason: `Not run: in plan mode the workspace is read-only, so ${tool.name} cannot be used.`,
    };
  }
  const effect = effectOf(tool, call.arguments, agent.environment);
  const isGated = tool.requires_approval || GATED_EFFECTS[agent.approval.policy].includes(effect);
  return { kind: isGated ? 'ask' : 'allow', tool, effect };
}

function effectOf(tool: ToolSpec, args: JsonObject, { mode, mounts, network }: Environment): Effect {
  const reachesOut =
    mode === 'build-unsafe' ||
    network.allow.length > 0 ||
    (mode !== 'plan' && mounts.some(({ writable }) => writable));
  if (tool.workspace === 'runs_code' && reachesOut) return 'external';
  return (
    Object.entries(tool.effect_by_action ?? {}).find(([action]) => action === args.action)?.[1] ?? tool.effect
  );
}
