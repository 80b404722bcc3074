import type { ToolSpec } from '../domain/definition.js';
import { isJsonObject } from '../domain/json.js';
import { MEMORY_TOOLS } from './tools.js';

export function usesMemory({ name, source }: ToolSpec): boolean {
  return source.type === 'code' && MEMORY_TOOLS.some((tool) => tool.name === name);
}

/** `remember` shows its `shared` argument only to a run that has such spaces, and names them. */
export function offerSharedSpaces(tool: ToolSpec, spaces: string[]): ToolSpec {
  if (!usesMemory(tool) || !isJsonObject(tool.parameters.properties)) return tool;
  const { shared, ...others } = tool.parameters.properties;
  if (!isJsonObject(shared)) return tool;
  const properties = spaces.length > 0 ? { ...others, shared: { ...shared, enum: spaces } } : others;
  return { ...tool, parameters: { ...tool.parameters, properties } };
}
