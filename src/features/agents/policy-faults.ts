import { type AgentDefinition, type ToolSpec, mayOffer } from '../../domain/definition.js';
import { isJsonObject } from '../../domain/json.js';
import { faultOfGraph, toolsOfGraph } from '../../domain/policy/graph.js';
import type { Rule } from '../../domain/policy/rules.js';
import { Refusal } from '../../domain/refusal.js';
import { knownNames, matchesPattern } from '../../domain/text.js';
import type { Toolbox } from '../../kernel/index.js';
import { delegateTool } from '../sub-agents/tools.js';

/** Throws a `Refusal` if a rule has a mistake. Such a rule would guard nothing, and nobody would know. */
export function requireSoundPolicy(
  { approval, tool_graph: graph, tools }: AgentDefinition,
  toolbox: Pick<Toolbox, 'specs'>,
): void {
  // A rule also binds sub-agents, so it may name a tool that this agent lacks.
  const allTools = [...toolbox.specs.values(), delegateTool([{ name: 'any', description: '' }])];
  const faults = (['allow', 'deny', 'ask'] as const).flatMap((kind) =>
    approval[kind].map((rule, index) => ({
      field: `approval.${kind}[${index}]`,
      message: faultOfRule(rule, allTools),
    })),
  );
  if (graph) {
    const offered = toolsOfGraph(graph).filter((name) => mayOffer(tools, name));
    faults.push({ field: 'tool_graph', message: faultOfGraph(graph, offered) });
  }
  const found = faults.flatMap(({ field, message }) => (message ? [{ field, message }] : []));
  if (found.length > 0) throw Refusal.ofFields(found);
}

function faultOfRule({ tool, when = {} }: Rule, allTools: ToolSpec[]): string | undefined {
  // A server's tools are not known until a worker asks it.
  const pending = allTools.filter(({ source }) => source.type === 'pending');
  if (mayOffer(pending, tool)) return undefined;
  const targets = allTools.filter(({ name }) => matchesPattern(tool.replace(/:.*/s, ''), name));
  if (targets.length === 0) return `no tool named "${tool}" ${knownNames(allTools.map(({ name }) => name))}`;
  const known = targets.flatMap(({ parameters: { properties } }) =>
    isJsonObject(properties) ? Object.keys(properties) : [],
  );
  const stray = Object.keys(when).find((name) => known.length > 0 && !known.includes(name));
  return stray && `"${tool}" has no argument "${stray}" ${knownNames(new Set(known))}`;
}
