import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { type Tool, defineTool } from '../tools/tool.js';

export function demoTools(dataDir: string): Record<string, Tool<unknown>> {
  return {
    count_words: defineTool({
      description: 'Count the words in a text.',
      parameters: z.object({ text: z.string() }),
      effect: 'read',
      run: ({ text }) => String(text.match(/\S+/g)?.length ?? 0),
    }),
    publish: defineTool({
      description: 'Publish a note. The demo writes it to a file in the data folder.',
      parameters: z.object({ note: z.string() }),
      effect: 'external',
      async run({ note }, { runId }) {
        const folder = join(dataDir, 'published');
        await mkdir(folder, { recursive: true });
        await writeFile(join(folder, `${runId}.md`), `${note}\n`);
        return `Published as ${join(folder, `${runId}.md`)}`;
      },
    }),
  };
}
