import { z } from 'zod';
import { defineBuiltIn } from '../built-in.js';
import { TimeoutS, bash, runCommand } from './run-command.js';

export const shell = defineBuiltIn({
  name: 'shell',
  description:
    'Run a bash command in the workspace and return what it prints. It has no input, and whatever it leaves running is ended when it exits. Only files in the workspace are kept.',
  parameters: z.object({ command: z.string().min(1), timeout_s: TimeoutS }),
  effect: 'workspace',
  workspace: 'runs_code',
  run: ({ command, timeout_s }, call) => runCommand(call, { ...bash(command), timeoutS: timeout_s }),
});
