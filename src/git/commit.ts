import { z } from 'zod';
import { runCommand } from '../tools/built-in/run-command.js';
import { Path } from '../tools/built-in/text-file.js';
import { defineBuiltIn } from '../tools/built-in.js';

const COMMIT = 'git add -A && git commit --file=-';

export const gitCommit = defineBuiltIn({
  name: 'git_commit',
  description: 'Commit every change in a repository of the workspace.',
  parameters: z.object({
    path: Path.default('.').describe('The repository’s folder'),
    message: z.string().regex(/\S/),
  }),
  effect: 'workspace',
  // The repository's hooks and filters run, so it is code like any other.
  workspace: 'runs_code',
  async run({ path, message }, call) {
    const { names } = await (await call.workspace.files()).folder(path);
    return runCommand(call, {
      argv: ['bash', '-c', COMMIT],
      cwd: names.join('/'),
      input: message,
    });
  },
});
