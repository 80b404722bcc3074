import { z } from 'zod';
import { dataIn, isJsonObject } from '../domain/json.js';
import { defineStrategy } from './strategy.js';

/** One call of one tool, and no model. The input is the arguments, and the output the result. */
export const call = defineStrategy({
  options: z.strictObject({ tool: z.string().min(1) }),
  uses: ({ tool }) => [{ kind: 'tool', name: tool, field: 'options.tool' }],
  async run(director) {
    const { tool } = director.options;
    const args = dataIn(director.input);
    if (!isJsonObject(args))
      return director.fail(
        'strategy_failed',
        `The input must be the arguments of ${tool}, as a JSON object.`,
      );
    return (await director.tool(tool, tool, args)).text;
  },
});
