import { z } from 'zod';
import { defineBuiltIn } from '../built-in.js';
import { Path } from './text-file.js';

export const writeFile = defineBuiltIn({
  name: 'write_file',
  description: 'Create a text file, or replace all of one. Missing folders are made.',
  parameters: z.object({ path: Path, content: z.string() }),
  effect: 'workspace',
  workspace: 'writes',
  edit: ({ path, content }) => ({ path, apply: () => content }),
  async run({ path, content }, { workspace }) {
    const bytes = Buffer.from(content);
    await workspace.writeFile(path, bytes);
    return `Wrote ${bytes.length} bytes to ${path}.`;
  },
});
