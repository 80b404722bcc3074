// Perdure may reword what it tells a model at any release, so agents are compared by what was stated for them.
import { type AgentDefinition, type ToolSpec, isDirected } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import type { JsonObject } from '../../domain/json.js';
import { type ToolGraph, successorsOf, toolsOfGraph } from '../../domain/policy/graph.js';
import type { InstructionParts, Stated, StatedEnvironment, StatedTool } from '../../domain/stated.js';
import { readReleasedInstructions, readReleasedTool, withoutReleasedText } from './released-wording.js';
import { listedTools } from './sent.js';

/**
 * Everything in a definition that decides what its turns' requests say, without Perdure's own wording.
 * Two definitions for which it is deep-equal ask the model the same, whichever versions froze them.
 */
export function statedIn(definition: AgentDefinition): JsonObject {
  const { model, strategy, stuck_detection, memory, tools } = definition;
  const { provider, id, params, effort, context_window, max_output_tokens } = model;
  const stated = statedOf(definition);
  const recalls = stated.has_status && memory?.recalls_automatically;
  return asJson({
    ...stated,
    unlisted_tools: tools.flatMap(({ name, isUnlisted }) => (isUnlisted ? [name] : [])),
    recall: recalls ? memory : undefined,
    model: { provider, id, params, effort, context_window, max_output_tokens },
    opening: definition.opening,
    strategy,
    stuck_detection,
  });
}

/** The part of `statedIn` that a recording keeps. */
export function statedOf(definition: AgentDefinition): Stated {
  const { output_schema, delegates, description, options = {}, memory } = definition;
  const parts = withoutReleasedText(instructionPartsOf(definition));
  const tools = listedTools(definition);
  const has_status = definition.status !== 'never';
  const isToldOfFiles = has_status && definition.tools.some(({ workspace }) => workspace);
  const has = (...names: string[]) => tools.some(({ name }) => names.includes(name));
  return asJson({
    ...parts,
    tool_graph: parts.tool_graph && spellOut(parts.tool_graph),
    output_schema,
    tools: tools.map(statedTool),
    delegates: has('delegate') ? delegates : [],
    shared_notes: has('remember') ? (memory?.shared ?? []) : [],
    has_status,
    environment: isToldOfFiles ? statedEnvironment(definition.environment) : undefined,
    program: isDirected(definition) ? { description, options } : undefined,
  });
}

/** What a definition's instructions were made from. Version 0.1 froze only their text. */
export function instructionPartsOf(definition: AgentDefinition): InstructionParts {
  if (definition.stated) return definition.stated;
  const { instructions, skills, environment } = definition;
  // A strategy's `think` keeps its agent's instructions and environment, but not its `skills`.
  const isPreloaded = (name: string) => skills?.preloaded.includes(name) ?? environment.skills !== undefined;
  const { output_schema: _schema, ...parts } = readReleasedInstructions(instructions, isPreloaded);
  return parts;
}

function statedTool(tool: ToolSpec): StatedTool {
  const { name, parameters, hasOwnSchema, statedDescription } = tool;
  // A tool with neither mark is the operator's, or else was frozen by version 0.1, which marked none.
  if (!hasOwnSchema && statedDescription === undefined) return readReleasedTool(tool);
  return {
    name,
    description: statedDescription || undefined,
    parameters: hasOwnSchema ? undefined : parameters,
  };
}

function statedEnvironment({ mode, mounts, network: { allow, fetch_only } }: Environment): StatedEnvironment {
  return {
    mode,
    mounts: mounts.map(({ at, writable }) => ({ at, writable })),
    network: { allow, fetch_only },
  };
}

/** Gives every tool of the graph an entry, since one that is left out means the same as an empty one. */
function spellOut(graph: ToolGraph): ToolGraph {
  const next = toolsOfGraph(graph).map((name) => [name, successorsOf(graph, name)] as const);
  return { start: graph.start, next: Object.fromEntries(next) };
}

/** Drops the keys that are undefined, as storing a definition does. */
const asJson = <T>(value: T) => JSON.parse(JSON.stringify(value)) as T;
