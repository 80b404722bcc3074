import { z } from 'zod';
import type { ToolSpec } from '../../domain/definition.js';
import { toJsonSchema } from '../arguments.js';

/** It runs nothing: the call becomes an approval of the kind `question`, and the answer is its result. */
export const askHuman: ToolSpec = {
  name: 'ask_human',
  description:
    'Ask a person a question and wait for the answer. It may take hours, so ask only when you cannot go on without it.',
  parameters: toJsonSchema(z.object({ question: z.string().min(1) })),
  hasOwnSchema: true,
  effect: 'read',
  requires_approval: true,
  timeout_ms: 0,
  source: { type: 'human' },
};
