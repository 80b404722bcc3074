import { defineTool, z } from 'perdure';

export default defineTool({
  description: 'Count the words in a text',
  parameters: z.object({ text: z.string() }),
  effect: 'read',
  run: ({ text }) => ({ words: text.match(/\S+/g)?.length ?? 0 }),
});
