import { z } from 'zod';
import { sliceText } from '../../domain/text.js';
import { findWholeResult } from '../../runs/read/steps.js';
import { defineBuiltIn } from '../built-in.js';

export const readResult = defineBuiltIn({
  name: 'read_result',
  description: 'Read part of an earlier tool result that was cut for its length.',
  parameters: z.object({
    id: z.string().describe('As the cut result gave it'),
    offset: z.int().min(0).default(0).describe('In characters'),
    length: z.int().min(2).max(50_000).default(20_000),
  }),
  effect: 'read',
  async run({ id, offset, length }, { services, runId }) {
    const whole = await findWholeResult(services.store, runId, id);
    if (whole === undefined) throw new Error(`There is no result "${id}".`);
    if (offset >= whole.length) throw new Error(`The result has only ${whole.length} characters.`);
    const { text, end } = sliceText(whole, offset, length);
    return `${text}\n[Characters ${offset} to ${end} of ${whole.length}${end < whole.length ? `; go on with offset ${end}` : ''}]`;
  },
});
