import { z } from 'zod';
import { REDACTED, type Redact } from '../../domain/redaction.js';
import type { Snapshot } from '../../workspace/snapshot.js';
import { defineBuiltIn } from '../built-in.js';
import { Path, readBytes } from './text-file.js';

export const writeFile = defineBuiltIn({
  name: 'write_file',
  description: 'Create a text file, or replace all of one. Missing folders are made.',
  parameters: z.object({ path: Path, content: z.string() }),
  effect: 'workspace',
  workspace: 'writes',
  edit: ({ path, content }) => ({ path, apply: () => content }),
  async run({ path, content }, { workspace, redact }) {
    if (content.includes(REDACTED)) await requireNoSecretLost(await workspace.files(), path, redact);
    const bytes = Buffer.from(content);
    await workspace.writeFile(path, bytes);
    return `Wrote ${bytes.length} bytes to ${path}.`;
  },
});

/** A model that reads a file and writes it back has only seen the marks where its secrets were. */
async function requireNoSecretLost(files: Snapshot, path: string, redact: Redact): Promise<void> {
  if ((await files.resolve(path.toWellFormed())).entry?.kind !== 'file') return;
  const text = (await readBytes(files, path)).toString();
  if (redact(text) !== text)
    throw new Error(
      `Not written: ${REDACTED} would take the place of a secret in "${path}". Change only the lines that need it, with edit_file or a command.`,
    );
}
