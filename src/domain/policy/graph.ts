import { z } from 'zod';

/** The order in which tools may be called. Tools that the graph does not name can be called at any time. */
export const ToolGraph = z.strictObject({
  start: z.array(z.string()).min(1).describe('The tools that may be called first'),
  next: z
    .record(z.string(), z.array(z.string()))
    .default({})
    .describe('For each tool, the tools that may follow it'),
});
export type ToolGraph = z.infer<typeof ToolGraph>;

export function toolsOfGraph({ start, next }: ToolGraph): string[] {
  return [...new Set([...start, ...Object.keys(next), ...Object.values(next).flat()])];
}

/** The graph's tools that may follow `previous`, which is null at the start. */
export function successorsOf(graph: ToolGraph, previous: string | null): string[] {
  if (previous === null) return graph.start;
  return Object.hasOwn(graph.next, previous) ? (graph.next[previous] ?? []) : [];
}

export function faultOfGraph(graph: ToolGraph, agentTools: string[]): string | undefined {
  const unknown = toolsOfGraph(graph).find((name) => !agentTools.includes(name));
  if (unknown) return `"${unknown}" is not among the agent's tools`;
  const reachable = new Set(graph.start);
  for (const name of reachable) for (const next of successorsOf(graph, name)) reachable.add(next);
  const stranded = toolsOfGraph(graph).find((name) => !reachable.has(name));
  return stranded && `"${stranded}" can never be reached from "start"`;
}

export function describeGraph(graph: ToolGraph): string {
  const rules = toolsOfGraph(graph).map(
    (name) => `After ${name} succeeds: ${successorsOf(graph, name).join(', ') || 'none of these'}.`,
  );
  return [`Some tools must be used in order. First: ${graph.start.join(', ')}.`, ...rules].join(' ');
}
