import type { ToolSpec } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import type { FieldError } from '../../domain/refusal.js';
import { durationMs } from '../../domain/scalars.js';
import { NO_PARAMETERS } from '../../tools/arguments.js';
import { defineStrategy } from '../strategy.js';
import { CliOptions } from './settings.js';

export const CLI_STRATEGY = 'cli';

/** One stretch of the CLI's work. Its model calls and tool calls are steps within this one. */
export const SESSION_TOOL: ToolSpec = {
  name: 'cli.session',
  description: '',
  parameters: NO_PARAMETERS,
  effect: 'workspace',
  workspace: 'runs_code',
  requires_approval: false,
  timeout_ms: durationMs('24h'),
  source: { type: 'cli' },
};

/** The output of a session that ended before the task did. */
export const UNFINISHED = false;

export const cli = defineStrategy({
  options: CliOptions,
  uses: (options) => (options.cli === 'codex' ? [{ kind: 'tool', name: 'shell', field: 'tools' }] : []),
  async run(director) {
    for (let count = 1; ; count++) {
      const { text, output } = await director.tool(`session ${count}`, SESSION_TOOL.name, {});
      if (output !== UNFINISHED) return text;
    }
  },
});

/** A session is started again after a crash, which is safe only if its commands can change nothing outside. */
export function faultsOfCliEnvironment({
  mode,
  network,
  mounts,
}: Pick<Environment, 'mode' | 'network' | 'mounts'>): FieldError[] {
  const why = 'a coding CLI is restarted after a crash, so it may change nothing but its workspace';
  return [
    mode === 'build-unsafe' && { field: 'mode', message: `${why}; use "build" or "plan"` },
    network.allow.length > 0 && {
      field: 'network.allow',
      message: `${why}; use network.fetch_only, or a tool`,
    },
    mounts.some(({ writable }) => writable) && { field: 'mounts', message: `${why}; make them read-only` },
  ].filter((fault) => fault !== false);
}
