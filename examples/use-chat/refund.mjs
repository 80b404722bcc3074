import { defineTool, z } from 'perdure';

export default defineTool({
  description: 'Refund an order in full.',
  parameters: z.object({ order: z.string() }),
  effect: 'external',
  // The customer comes from the token, so neither the page nor the model can name another.
  run: ({ order }, call) => `Refunded ${order} to ${call.context.customer}.`,
});
