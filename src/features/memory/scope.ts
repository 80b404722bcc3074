import type { AgentDefinition } from '../../domain/definition.js';
import type { JsonObject } from '../../domain/json.js';
import { END_USER, type FrozenMemory, MAX_KEY_CHARS } from '../../domain/memory.js';
import { Refusal } from '../../domain/refusal.js';
import { contextValue, fillText } from '../../domain/template.js';
import type { Space } from './entries.js';

/** Whose memory is being used. Nothing in it comes from the model. */
export interface Owner {
  tenant: string;
  scope: string;
  memory: FrozenMemory;
  /** A token's subject only reads the shared spaces, since other subjects read them too. */
  changesShared: boolean;
}

/**
 * A token's subject shares no scope with another, whatever the agent's `scope` says.
 * Throws a `Refusal` if the agent has no memory, or the context lacks its key.
 */
export function ownerOf(
  { tenant, subject = null }: { tenant: string; subject?: string | null },
  { name, memory }: AgentDefinition,
  context: JsonObject,
): Owner {
  if (!memory) throw Refusal.ofField('agent', `"${name}" has no memory; give it a \`memory\` setting`);
  const owner = { tenant, memory, changesShared: subject === null };
  if (memory.scope !== 'user' && memory.scope !== 'agent') {
    const key = fillKey(memory.scope, name, context);
    return {
      ...owner,
      scope: subject === null ? `key:${key}` : `subject:${encodeURIComponent(subject)}/${key}`,
    };
  }
  if (subject !== null) return { ...owner, scope: `user:${name}/${subject}` };
  if (memory.scope === 'agent' || (context[END_USER] ?? null) === null)
    return { ...owner, scope: `agent:${name}` };
  return { ...owner, scope: `user:${name}/${fillKey(`\${context.${END_USER}}`, name, context)}` };
}

function fillKey(template: string, agent: string, context: JsonObject): string {
  let field = 'context';
  const key = fillText(template, (placeholder) => {
    const path = placeholder.kind === 'context' ? placeholder.path : '';
    field = `context.${path}`;
    const value = contextValue(context, path);
    // A larger number has been rounded, perhaps to someone else's.
    if (Number.isSafeInteger(value) || (typeof value === 'string' && value.trim() && value.isWellFormed()))
      return value;
    throw Refusal.ofField(field, `required by the memory of "${agent}", as text or a whole number`);
  });
  if (key.length > MAX_KEY_CHARS)
    throw Refusal.ofField(field, `a key to memory may have at most ${MAX_KEY_CHARS} characters`);
  return key;
}

export const sharedScope = (name: string) => `shared:${name}`;

/** Something to recall from. A source keeps its entries in the one index, where all are ranked together. */
export interface Source {
  /** The spaces of this source that the owner may recall from. */
  spacesOf(owner: Owner): Space[];
}
