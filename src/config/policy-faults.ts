import { delegateTool } from '../agents/tools.js';
import { type AgentDefinition, mayOffer, type ToolSpec } from '../domain/definition.js';
import { isJsonObject } from '../domain/json.js';
import { faultOfGraph, toolsOfGraph } from '../domain/policy/graph.js';
import type { Rule } from '../domain/policy/settings.js';
import type { FieldError } from '../domain/refusal.js';
import { knownNames, matchesPattern } from '../domain/text.js';
import type { Toolbox } from '../tools/toolbox.js';

/** A rule with a slip in it would guard nothing, and nobody would know. */
export function policyFaults(
  { approval, tool_graph: graph, tools }: AgentDefinition,
  toolbox: Pick<Toolbox, 'specs'>,
): FieldError[] {
  // A rule also binds sub-agents, so it may name a tool that this agent lacks.
  const allTools = [...toolbox.specs.values(), delegateTool([{ name: 'any', description: '' }])];
  const faults = (['allow', 'deny', 'ask'] as const).flatMap((kind) =>
    approval[kind].map((rule, index) => ({
      field: `approval.${kind}[${index}]`,
      message: faultOfRule(rule, allTools),
    })),
  );
  faults.push({
    field: 'tool_graph',
    message:
      graph &&
      faultOfGraph(
        graph,
        toolsOfGraph(graph).filter((name) => mayOffer(tools, name)),
      ),
  });
  return faults.flatMap(({ field, message }) => (message ? [{ field, message }] : []));
}

function faultOfRule({ tool, when = {} }: Rule, allTools: ToolSpec[]): string | undefined {
  // A server's tools are not known until a worker asks it.
  if (
    mayOffer(
      allTools.filter(({ source }) => source.type === 'pending'),
      tool,
    )
  )
    return undefined;
  const targets = allTools.filter(({ name }) => matchesPattern(tool.replace(/:.*/s, ''), name));
  if (targets.length === 0) return `no tool named "${tool}" ${knownNames(allTools.map(({ name }) => name))}`;
  const known = targets.flatMap(({ parameters: { properties } }) =>
    isJsonObject(properties) ? Object.keys(properties) : [],
  );
  const stray = Object.keys(when).find((name) => known.length > 0 && !known.includes(name));
  return stray && `"${tool}" has no argument "${stray}" ${knownNames(new Set(known))}`;
}
