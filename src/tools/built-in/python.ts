import { z } from 'zod';
import { defineBuiltIn } from '../built-in.js';
import { TimeoutS, runCommand } from './run-command.js';

export const python = defineBuiltIn({
  name: 'python',
  description:
    'Run Python code in a fresh process in the workspace and return what it prints. Variables do not last between calls; files do. ' +
    'After `from perdure import tools, agent`, `tools.NAME(arg=…)` calls any of your tools that does not use the workspace and returns its text, ' +
    '`agent(task, name=…)` delegates, and `.map([…])` on either makes many calls at once. A failed call raises ToolError.',
  parameters: z.object({ code: z.string().min(1), timeout_s: TimeoutS }),
  effect: 'workspace',
  workspace: 'runs_code',
  async run({ code, timeout_s }, call) {
    const { enclosure } = await call.workspace.sandbox();
    return runCommand(call, {
      argv: [enclosure.python, `${enclosure.inside.runtime}/script.py`],
      input: code,
      answer: call.answerScript,
      timeoutS: timeout_s,
    });
  },
});
