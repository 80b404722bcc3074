import { identifyClaude } from '../blocks/claude.js';

/** Converse is one API, but each model refuses a request that has a part which it lacks. */
export interface Traits {
  caches: boolean;
  /** Whether a cache point may follow a tool result. */
  cachesResults: boolean;
  /** A status and images in a tool result. */
  takesRichResults: boolean;
  mixesTextWithTools: boolean;
  takesSchema: boolean;
}

/** An id that names no model, such as an application inference profile's, is sent only what all take. */
export function traitsOf(modelId: string): Traits {
  const claude = identifyClaude(modelId);
  const version = claude?.version ?? 0;
  const isNova = /amazon\.nova-(2-)?(micro|lite|pro|premier)/.test(modelId);
  return {
    caches: isNova || version >= 3.7 || (version === 3.5 && claude?.family === 'haiku'),
    cachesResults: !isNova,
    takesRichResults: isNova || claude !== undefined,
    mixesTextWithTools: !/\b(meta|mistral)\./.test(modelId),
    takesSchema: version === 4.5 || version === 4.6,
  };
}
