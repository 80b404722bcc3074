import { Injectable } from '@nestjs/common';
import { Refusal } from '../../domain/refusal.js';
import { type Executors, ModelSteps, type Plugin, ToolSteps } from '../../kernel/index.js';
import { Store } from '../../platform/store/store.js';
import type { Feature } from '../shared/feature.js';
import { strategies } from '../strategies/feature.js';
import { CLI_STRATEGY, cliPrograms, faultsOfCliEnvironment } from './settings.js';

/** Runs a coding CLI's session as one tool step. The rest of this folder is loaded when that is first needed. */
@Injectable()
class CodingClis implements Plugin {
  readonly executors: Executors = {
    cli: {
      run: async (execution) => {
        const { Session, runSession } = await import('./run-session.js');
        return runSession(new Session(this.store, this.modelSteps, this.toolSteps, execution));
      },
    },
  };

  constructor(
    private readonly store: Store,
    private readonly modelSteps: ModelSteps,
    private readonly toolSteps: ToolSteps,
  ) {}
}

/** Claude Code and Codex, under our budget and policy. */
export const codingCli: Feature = {
  uses: [strategies],
  settings: cliPrograms,
  load: ({ config }) =>
    config.tools.addSource('cli', { traits: () => ({ isOwnWork: true }), isContained: () => true }),
  define(definition, { settings }) {
    if (settings.strategy !== CLI_STRATEGY) return definition;
    const faults = faultsOfCliEnvironment(settings);
    if (faults.length > 0) throw Refusal.ofFields(faults);
    const refuses_images = `"${definition.name}" is a coding CLI, whose task can only be text. Send the image as a file, and name its path in the task`;
    return { ...definition, refuses_images };
  },
  plugin: CodingClis,
};
