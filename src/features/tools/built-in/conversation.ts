// The tools that work on the conversation itself: its person, its earlier results and its thread's state.
import { z } from 'zod';
import type { ToolSpec } from '../../../domain/definition.js';
import { JsonObject } from '../../../domain/json.js';
import { sliceText } from '../../../domain/text.js';
import { toJsonSchema } from '../../../domain/tool-schema.js';
import { findWholeResult, patchFromStep, stateOf } from '../../../kernel/index.js';
import { Store } from '../../../platform/store/store.js';
import { defineBuiltIn } from '../../shared/built-in.js';

/** This tool runs nothing: the call becomes an approval of the kind `question`, whose answer is its result. */
export const askHuman: ToolSpec = {
  name: 'ask_human',
  description: 'Ask a person. It may take hours, so ask only if you must.',
  parameters: toJsonSchema(z.object({ question: z.string().min(1) })),
  hasOwnSchema: true,
  effect: 'read',
  requires_approval: true,
  timeout_ms: 0,
  source: { type: 'human' },
};

export const readResult = defineBuiltIn({
  name: 'read_result',
  description: 'Read more of a result that was cut.',
  parameters: z.object({
    id: z.string(),
    offset: z.int().min(0).default(0),
    length: z.int().min(2).max(50_000).default(20_000),
  }),
  effect: 'read',
  isContained: true,
  inject: Store,
  async run({ id, offset, length }, { runId }, store) {
    const whole = await findWholeResult(store, runId, id);
    if (whole === undefined) throw new Error(`There is no result "${id}".`);
    if (offset >= whole.length) throw new Error(`The result has only ${whole.length} characters.`);
    const { text, end } = sliceText(whole, offset, length);
    return `${text}\n[Characters ${offset} to ${end} of ${whole.length}${end < whole.length ? `; go on with offset ${end}` : ''}]`;
  },
});

export const threadState = defineBuiltIn({
  name: 'thread_state',
  description: 'Read or merge-patch the JSON state that the caller shares.',
  parameters: z.object({
    action: z.enum(['read', 'update']),
    patch: JsonObject.default({}),
  }),
  effect: 'workspace',
  effect_by_action: { read: 'read' },
  isContained: true,
  inject: Store,
  async run({ action, patch }, { origin }, store) {
    return action === 'update'
      ? patchFromStep(store, origin, patch)
      : (await stateOf(store.db, origin.threadId)).state;
  },
});
