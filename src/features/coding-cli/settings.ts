import { z } from 'zod';
import type { ToolSpec } from '../../domain/definition.js';
import type { Environment } from '../../domain/environment.js';
import type { FieldError } from '../../domain/refusal.js';
import { Duration, durationMs } from '../../domain/scalars.js';
import { defineStrategy } from '../../domain/strategy.js';
import { NO_PARAMETERS } from '../../domain/tool-schema.js';
import { defineSettings, optionalSection } from '../shared/settings.js';
import { strategySettings } from '../strategies/settings.js';

export const CliName = z.enum(['claude', 'codex']);
export type CliName = z.infer<typeof CliName>;

/** Where each program is, if not on PATH. It is no option of an agent, as tenants can write those. */
const CliPrograms = z.partialRecord(CliName, z.string().min(1));

export const CliOptions = z.strictObject({
  cli: CliName,
  /** How long the CLI stays up while its run waits for a person or for money. */
  keep_alive: Duration.default('10m'),
});
export type CliOptions = z.infer<typeof CliOptions>;

export const CLI_STRATEGY = 'cli';

/** One stretch of the CLI's work. Its model calls and tool calls are steps within this one. */
const SESSION_TOOL: ToolSpec = {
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

const cli = defineStrategy({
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
export function faultsOfCliEnvironment(
  settings: Pick<Environment, 'mode' | 'network' | 'mounts'>,
): FieldError[] {
  const { mode, network, mounts } = settings;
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

export const cliPrograms = defineSettings(
  {
    coding_clis: optionalSection(CliPrograms).describe(
      'The paths of the programs `claude` and `codex`, for agents with the strategy `cli`',
    ),
  },
  ({ coding_clis }, { config, resolve }) => {
    strategySettings.of(config).known.set(CLI_STRATEGY, { ...cli, tools: [SESSION_TOOL] });
    return new Map(Object.entries(coding_clis).map(([name, path]) => [name, resolve(path)]));
  },
);
