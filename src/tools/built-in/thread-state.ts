import { z } from 'zod';
import { JsonObject } from '../../domain/json.js';
import { patchFromStep, stateOf } from '../../threads/state.js';
import { defineBuiltIn } from '../built-in.js';

export const threadState = defineBuiltIn({
  name: 'thread_state',
  description:
    'Read or update the thread’s state: a small JSON object that the caller shares, and that lasts when earlier turns are summarised. Returns the whole state.',
  parameters: z.object({
    action: z.enum(['read', 'update']),
    patch: JsonObject.default({}).describe('For update: merged into the state. A null removes its key'),
  }),
  effect: 'workspace',
  effect_by_action: { read: 'read' },
  async run({ action, patch }, { services: { store }, origin }) {
    return action === 'update'
      ? patchFromStep(store, origin, patch)
      : (await stateOf(store.db, origin.threadId)).state;
  },
});
