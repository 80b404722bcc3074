import type { AgentDefinition } from '../domain/definition.js';
import type { JsonObject } from '../domain/json.js';
import { type FrozenMemory, MAX_KEY_CHARS } from '../domain/memory.js';
import { Refusal } from '../domain/refusal.js';
import { contextValue, fillText } from '../domain/template.js';

/** Whose memory is being used. Nothing in it comes from the model. */
export interface Owner {
  tenant: string;
  scope: string;
  memory: FrozenMemory;
}

/** Throws a `Refusal` if the agent has no memory, or the context lacks its key. */
export function ownerOf(tenant: string, { name, memory }: AgentDefinition, context: JsonObject): Owner {
  if (!memory) throw Refusal.ofField('agent', `"${name}" has no memory; give it a \`memory\` setting`);
  if (memory.scope === 'agent') return { tenant, memory, scope: `agent:${name}` };
  let field = 'context';
  const key = fillText(memory.scope, (placeholder) => {
    const path = placeholder.kind === 'context' ? placeholder.path : '';
    field = `context.${path}`;
    const value = contextValue(context, path);
    // A larger number has been rounded, perhaps to someone else's.
    if (Number.isSafeInteger(value) || (typeof value === 'string' && value.trim() && value.isWellFormed()))
      return value;
    throw Refusal.ofField(field, `required by the memory of "${name}", as text or a whole number`);
  });
  if (key.length > MAX_KEY_CHARS)
    throw Refusal.ofField(field, `a key to memory may have at most ${MAX_KEY_CHARS} characters`);
  return { tenant, memory, scope: `key:${key}` };
}

export const sharedScope = (name: string) => `shared:${name}`;
