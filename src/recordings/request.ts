import type { AgentDefinition, ModelSpec } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import type { OfferedTool } from '../domain/prompt.js';
import { listedTools } from '../runs/sent.js';

// The parts of a request that a recording keeps, and that today's are compared with. No address or header is among them.

/** With the whole of each schema, of which a model may be shown less. */
export function offeredBy(definition: AgentDefinition): OfferedTool[] {
  return listedTools(definition).map(({ name, description, parameters }) => ({
    name,
    description,
    parameters,
  }));
}

export function settingsOfModel({ provider, id, params, effort }: ModelSpec): JsonObject {
  return { provider, id, params, effort: effort ?? null };
}
